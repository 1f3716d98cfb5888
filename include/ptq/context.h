/* A context holds the threads, the callbacks and the last error. One thread at a time may use it;
 * separate contexts are independent. */
#ifndef PTQ_CONTEXT_H
#define PTQ_CONTEXT_H

#include <ptq/linkage.h>
#include <ptq/status.h>

#include <stdbool.h>
#include <stddef.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_context ptq_context;

/* The library's version, as "MAJOR.MINOR.PATCH". */
const char *ptq_version(void);

/* NULL when memory runs out. */
ptq_context *ptq_context_create(void);

/* Ends its threads. Configs, reports and text outlive it. NULL is fine. */
void ptq_context_free(ptq_context *context);

/* The message of the last call that failed: one line of UTF-8 without control characters. It holds
 * until the next call with this context, and is empty before any failure. */
const char *ptq_context_error(const ptq_context *context);

/* 0, the default, is one thread for each CPU that the process may use. Results do not depend on
 * it. */
ptq_status ptq_context_set_threads(ptq_context *context, size_t threads);

/* Caps the kernels at an instruction set: "scalar", "avx2", "avxvnni", "avx512", "avx512vnni" or
 * "neon", in any case. NULL, the default, lifts the cap. Kernels that the CPU lacks are never used.
 */
ptq_status ptq_context_set_isa(ptq_context *context, const char *isa);

/* Tells how far a stage of a job is; `done` is 0 at its start and `total` at its end. Returning
 * false stops the job with PTQ_ERR_CANCELLED. */
typedef bool (*ptq_progress_callback)(void *user, const char *stage, size_t done, size_t total);

/* Callbacks run on the thread that called the job, and must not use the context. NULL removes
 * it. */
void ptq_context_set_progress(ptq_context *context, ptq_progress_callback callback, void *user);

/* Returns true to stop the job with PTQ_ERR_CANCELLED. */
typedef bool (*ptq_cancel_callback)(void *user);

/* Asked up to 50 times a second while a job works, also between its reports of progress. So it may
 * read a flag that a signal handler or another thread sets. NULL removes it. */
void ptq_context_set_cancel(ptq_context *context, ptq_cancel_callback callback, void *user);

/* Higher is worse. Later versions may add levels. */
typedef enum ptq_log_level {
    PTQ_LOG_WARNING = 30,
    PTQ_LOG_SEVERE = 40 /* the result is probably unusable */
} ptq_log_level;

/* `message` is one line of UTF-8 without control characters, and holds during the call. */
typedef void (*ptq_log_callback)(void *user, ptq_log_level level, const char *message);

/* Receives every job's warnings, those that a report holds too. NULL removes it. */
void ptq_context_set_log(ptq_context *context, ptq_log_callback callback, void *user);

/* Frees text that the library returned through a `char **`. NULL is fine. */
void ptq_text_free(char *text);

PTQ_END_PUBLIC

#endif
