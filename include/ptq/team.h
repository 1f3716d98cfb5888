/* One job on several machines. Every member of a team calls ptq_run with the same config. They
 * divide the layers' solves and the sensitivity runs into parts, and pass the results to each other
 * through two callbacks. The file has the bytes that one machine would write. */
#ifndef PTQ_TEAM_H
#define PTQ_TEAM_H

#include <ptq/context.h>

PTQ_BEGIN_PUBLIC

typedef enum ptq_claim_answer {
    /* The caller is to do the part: nobody has claimed it, or who did is gone. Always safe. */
    PTQ_CLAIM_GRANTED,
    PTQ_CLAIM_BUSY, /* another member is at it, and the caller will ask again */
    PTQ_CLAIM_DONE  /* the callback has copied the `size` published bytes to `result` */
} ptq_claim_answer;

/* `key` is 32 characters that stand for a part and all that it depends on. Each runs on the thread
 * that called the job, and must not use the context. */
typedef ptq_claim_answer (*ptq_claim_callback)(void *user, const char *key, void *result,
                                               size_t size);
typedef void (*ptq_publish_callback)(void *user, const char *key, const void *result, size_t size);

/* Makes the context's jobs `member` of `members`, counted from 0. Only member 0 writes the output
 * and the reports. For the others a job is a dry run, which may be cancelled once member 0 has
 * ended. 0 of 1, the default, needs no callbacks. */
ptq_status ptq_context_set_team(ptq_context *context, size_t member, size_t members,
                                ptq_claim_callback claim, ptq_publish_callback publish, void *user);

PTQ_END_PUBLIC

#endif
