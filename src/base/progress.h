/* How long work tells its caller where it is, and learns that it should stop. */
#ifndef PTQ_BASE_PROGRESS_H
#define PTQ_BASE_PROGRESS_H

#include "base/pool.h"

typedef struct ptq_progress {
    /* Called on the thread that started the work; returns false to cancel it. May be NULL. */
    bool (*report)(void *user, const char *stage, size_t done, size_t total);
    void *user;
} ptq_progress;

/* Reports one step, for work that is no loop of tasks. Fails where that cancels it. */
ptq_status ptq_progress_report(const ptq_progress *progress, const char *stage, size_t done,
                               size_t total, ptq_error *err);

/* ptq_pool_run, reporting as `stage`. `progress` may be NULL. */
ptq_status ptq_progress_run(const ptq_progress *progress, const char *stage, ptq_pool *pool,
                            size_t count, ptq_task task, void *context, ptq_error *err);

#endif
