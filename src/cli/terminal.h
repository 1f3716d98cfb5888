/* Messages and progress on standard error, and the signals that cancel a job. */
#ifndef PTQ_CLI_TERMINAL_H
#define PTQ_CLI_TERMINAL_H

#include <ptq/estimator.h>

#include <stdio.h>

/* Prints text from the command line with its control characters escaped. */
void cli_print_escaped(FILE *stream, const char *text);

/* One line, after the program's name. */
void cli_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef enum cli_progress_style {
    PROGRESS_HIDDEN,
    PROGRESS_LINES,
    PROGRESS_BAR
} cli_progress_style;

typedef struct cli_progress {
    cli_progress_style style;
    ptq_estimator *estimator;
    double started, shown; /* in seconds: when the command began, and last showed anything */
    size_t job, jobs;      /* in a batch: which of how many is running, from 1 */
    char stage[64];        /* empty between stages */
    size_t done, total, polls;
    bool step_is_shown, bar_visible;
} cli_progress;

/* Shows the context's progress, and cancels its jobs on SIGINT, SIGTERM and SIGHUP. */
void cli_progress_attach(cli_progress *progress, ptq_context *context, bool quiet);
void cli_progress_free(cli_progress *progress);

/* Call it before printing anything else. */
void cli_progress_clear(cli_progress *progress);

/* The signal that asked us to stop, or 0. */
int cli_stop_signal(void);

#endif
