#ifndef PTQ_CLI_COMMANDS_H
#define PTQ_CLI_COMMANDS_H

#include "arguments.h"

#include <ptq/ptq.h>

/* Higher is worse. */
typedef enum cli_exit { EXIT_DONE, EXIT_MISSED, EXIT_BAD_INPUT, EXIT_SYSTEM_FAILED } cli_exit;

cli_exit cli_execute(ptq_context *context, const cli_arguments *arguments);

#endif
