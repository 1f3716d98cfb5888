/* --metric: a program that reads a file of outputs, and prints a number. */
#ifndef PTQ_CLI_METRIC_H
#define PTQ_CLI_METRIC_H

#include "terminal.h"

#include <ptq/metric.h>

typedef struct cli_metric {
    const char *command;
    char *text;   /* holds the words */
    char **words; /* with room for the file and a NULL */
    size_t count;
    bool shows_errors; /* the program's standard error is ours */
    cli_progress *progress;
} cli_metric;

/* Makes the `command` the context's metric, or says why it cannot. Free it whatever the status. */
ptq_status cli_metric_attach(cli_metric *metric, ptq_context *context);
void cli_metric_free(cli_metric *metric);

#endif
