/* The commands, and what they share while one runs. */
#ifndef PTQ_CLI_COMMANDS_H
#define PTQ_CLI_COMMANDS_H

#include "arguments.h"
#include "terminal.h"

#include <ptq/ptq.h>

/* Higher is worse. */
typedef enum cli_exit { EXIT_DONE, EXIT_MISSED, EXIT_BAD_INPUT, EXIT_SYSTEM_FAILED } cli_exit;

cli_exit cli_execute(ptq_context *context, const cli_arguments *arguments);

#define TRY(call)                        \
    do {                                 \
        const ptq_status tried = (call); \
        if (tried != PTQ_OK)             \
            return tried;                \
    } while (0)

typedef struct cli_invocation {
    ptq_context *context;
    const cli_arguments *arguments;
    ptq_job_options options;
    cli_progress progress;
    bool quiet;
    bool reports; /* the command is run or check */
    bool alone;   /* it has one job, which no folder, matrix or list of targets gave */
} cli_invocation;

cli_exit cli_exit_for(ptq_status status);

/* Clears the progress, and shows the context's error after a failure. */
cli_exit cli_conclude(cli_invocation *call, ptq_status status);

/* And not a model. */
bool cli_is_config(const cli_invocation *call, const char *path);

/* Applies the flags that stand for keys, then --set: to the config or, if that is NULL, the batch.
 * It goes on after a wrong one, so that the paths of the reports are known. */
ptq_status cli_apply_settings(const cli_invocation *call, ptq_config *config, ptq_batch *batch);

/* The file comes first, then the settings. Free the config whatever the status. */
ptq_status cli_configure(const cli_invocation *call, const char *path, ptq_config **config);

/* The command run or check. */
cli_exit cli_run_jobs(cli_invocation *call);

#endif
