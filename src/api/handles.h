/* What the public handles hold, and how a public call ends. */
#ifndef PTQ_API_HANDLES_H
#define PTQ_API_HANDLES_H

#include <ptq/ptq.h>

#include "base/buffer.h"
#include "base/files/memory_file.h"
#include "config/options.h"
#include "exec/program.h"
#include "report/report.h"

struct ptq_context {
    ptq_engine engine; /* its pool starts with the first job that needs one */
    ptq_log_callback log;
    void *log_user;
    ptq_cancel cancel;
    ptq_user_metric *metric; /* from malloc; may be NULL */
    ptq_error err;           /* of the call in progress */
    ptq_buffer message;      /* the last failure's, escaped */
};

struct ptq_config {
    ptq_options options;
    ptq_memory_file model, output; /* where they were given as bytes */
};

struct ptq_specs {
    struct ptq_model *model;
    ptq_spec *inputs, *outputs;
};

/* Returns from a public function unless it has a context and its other arguments are there. */
#define PTQ_NEED(context, arguments)                                                     \
    do {                                                                                 \
        if (!(context))                                                                  \
            return PTQ_ERR_USAGE;                                                        \
        if (!(arguments)) {                                                              \
            ptq_error_set(&(context)->err, "%s: a required argument is NULL", __func__); \
            return ptq_api_end((context), PTQ_ERR_USAGE);                                \
        }                                                                                \
    } while (0)

/* Gives `status` back, keeping the message of a failure. */
ptq_status ptq_api_end(ptq_context *context, ptq_status status);

/* The same, handing `made` over as `text`, or freeing it after a failure. */
ptq_status ptq_api_end_with_text(ptq_context *context, ptq_status status, ptq_buffer *made,
                                 char **text);

ptq_status ptq_api_read_options(const ptq_job_options *options, bool *dry_run, ptq_error *err);
ptq_status ptq_api_require_model(const ptq_config *config, ptq_error *err);

/* The config's options for a call that takes one target. They point into `arena` too. */
ptq_status ptq_api_own_options(const ptq_config *config, ptq_arena *arena, ptq_options *own,
                               ptq_error *err);

/* Also lets the call be cancelled, until it ends. */
ptq_status ptq_api_start_threads(ptq_context *context);
ptq_status ptq_api_log(ptq_context *context, const ptq_warning *warnings, size_t count);

#endif
