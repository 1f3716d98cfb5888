/* `quantize run` and `quantize check`, for one job or many. */
#include "commands.h"
#include "metric.h"

#include <string.h>

static ptq_style style_of(const cli_invocation *call)
{
    if (call->arguments->flags[FLAG_VERBOSE])
        return PTQ_STYLE_DETAILS;
    return call->alone && !call->quiet ? PTQ_STYLE_TEXT : PTQ_STYLE_LINE;
}

/* A quiet job that misses a requirement still says why. */
static cli_exit show_report(cli_invocation *call, const char *name, const ptq_report *report)
{
    const bool passed = ptq_report_passed(report);
    FILE *stream = call->quiet ? stderr : stdout;
    char *text;
    const cli_exit rendered =
        cli_conclude(call, ptq_report_render(call->context, report, style_of(call), &text));

    if (rendered != EXIT_DONE)
        return rendered;
    if (!call->quiet || !passed) {
        fputs(call->quiet ? "quantize: " : "", stream);
        if (!call->alone) {
            cli_print_escaped(stream, name);
            fputs(": ", stream);
        }
        fputs(text, stream);
    }
    ptq_text_free(text);
    return passed ? EXIT_DONE : EXIT_MISSED;
}

static cli_exit show_outcome(cli_invocation *call, const ptq_batch *batch, size_t index)
{
    const char *name = ptq_batch_name(batch, index), *error = ptq_batch_error(batch, index);

    if (!error)
        return show_report(call, name, ptq_batch_report(batch, index));
    cli_progress_clear(&call->progress);
    cli_complain("%s", error);
    if (!call->alone && !call->quiet) {
        cli_print_escaped(stdout, name);
        printf(": ERROR, %s\n", error);
    }
    return cli_exit_for(ptq_batch_status(batch, index));
}

/* The jobs that have not run get the context's error, and every failed job's reports say why. */
static void give_up(const cli_invocation *call, ptq_batch *batch, ptq_status status)
{
    for (size_t i = 0; i < ptq_batch_count(batch); i++)
        if (!ptq_batch_error(batch, i) && !ptq_batch_report(batch, i))
            ptq_batch_fail(call->context, batch, i, status, ptq_context_error(call->context));
    ptq_batch_finish(call->context, batch, &call->options);
}

/* With no batch around it, a job writes its own JUnit and Markdown files. */
static cli_exit run_alone(cli_invocation *call, ptq_batch *batch)
{
    const char *path = call->arguments->files[0];
    ptq_config *config = NULL;
    ptq_report *report = NULL;
    const ptq_status configured = cli_configure(call, path, &config);
    const ptq_status status = configured != PTQ_OK
                                  ? configured
                                  : (call->arguments->command == COMMAND_RUN ? ptq_run : ptq_check)(
                                        call->context, config, &call->options, &report);
    const cli_exit outcome =
        status == PTQ_OK ? show_report(call, path, report) : cli_conclude(call, status);

    /* No job began, so the batch writes the error into the reports. */
    if (configured != PTQ_OK)
        give_up(call, batch, configured);
    ptq_report_free(report);
    ptq_config_free(config);
    return outcome;
}

/* And no folder or matrix, though it may have several targets. */
static bool is_one_config(const cli_invocation *call)
{
    ptq_config *config = NULL;
    const bool is_one = call->arguments->file_count == 1 &&
                        cli_configure(call, call->arguments->files[0], &config) == PTQ_OK;

    ptq_config_free(config);
    return is_one;
}

static ptq_status set_up(const cli_invocation *call, ptq_batch *batch)
{
    const cli_arguments *arguments = call->arguments;

    if (!arguments->flags[FLAG_NO_CACHE] && (arguments->flags[FLAG_CACHE] || !is_one_config(call)))
        TRY(ptq_batch_set_cache(call->context, batch, arguments->flags[FLAG_CACHE],
                                (uint64_t)arguments->cache_mib << 20));
    return ptq_batch_prepare(call->context, batch);
}

static ptq_status show_table(const cli_invocation *call, const ptq_batch *batch)
{
    char *table;

    if (call->alone || call->quiet)
        return PTQ_OK;
    TRY(ptq_batch_render(call->context, batch, PTQ_STYLE_TEXT, &table));
    printf("\n%s", table);
    ptq_text_free(table);
    return PTQ_OK;
}

static cli_exit worse(cli_exit a, cli_exit b)
{
    return a > b ? a : b;
}

/* Prints a line as each job ends, so that a long batch shows its results as it goes. */
static cli_exit run_batch(cli_invocation *call, ptq_batch *batch, ptq_status settled)
{
    ptq_status status = settled == PTQ_OK ? set_up(call, batch) : settled;
    cli_exit worst = cli_conclude(call, status);

    if (status != PTQ_OK) {
        give_up(call, batch, status);
        return worst;
    }
    for (size_t i = 0; i < ptq_batch_count(batch) && status == PTQ_OK; i++) {
        call->progress.job = i + 1;
        call->progress.jobs = ptq_batch_count(batch);
        status = ptq_batch_run_job(call->context, batch, &call->options, i);
        worst = worse(worst,
                      status == PTQ_OK ? show_outcome(call, batch, i) : cli_conclude(call, status));
        fflush(stdout);
    }
    worst = worse(worst, cli_conclude(call, show_table(call, batch)));
    if (status == PTQ_OK)
        return worse(worst,
                     cli_conclude(call, ptq_batch_finish(call->context, batch, &call->options)));
    give_up(call, batch, status);
    return worst;
}

static ptq_status add_files(const cli_invocation *call, ptq_batch **batch)
{
    const cli_arguments *arguments = call->arguments;

    TRY(ptq_batch_create(
        call->context, arguments->command == COMMAND_RUN ? PTQ_BATCH_RUN : PTQ_BATCH_CHECK, batch));
    for (size_t i = 0; i < arguments->file_count; i++)
        TRY((cli_is_config(call, arguments->files[i]) ? ptq_batch_add : ptq_batch_add_model)(
            call->context, *batch, arguments->files[i]));
    return PTQ_OK;
}

static cli_exit run_added(cli_invocation *call, ptq_batch *batch)
{
    const cli_arguments *arguments = call->arguments;
    /* First, since the targets decide how many jobs there are. */
    const ptq_status settled = cli_apply_settings(call, NULL, batch);

    call->alone =
        ptq_batch_count(batch) == 1 && strcmp(ptq_batch_name(batch, 0), arguments->files[0]) == 0;
    if (call->alone && ptq_batch_error(batch, 0)) {
        give_up(call, batch, ptq_batch_status(batch, 0));
        return show_outcome(call, batch, 0);
    }
    /* A job by itself is often timed or debugged, so it is cached only on request. */
    return call->alone && !arguments->flags[FLAG_CACHE] ? run_alone(call, batch)
                                                        : run_batch(call, batch, settled);
}

static cli_exit run_files(cli_invocation *call)
{
    ptq_batch *batch = NULL;
    const ptq_status status = add_files(call, &batch);
    const cli_exit outcome = status == PTQ_OK ? run_added(call, batch) : cli_conclude(call, status);

    ptq_batch_free(batch);
    return outcome;
}

cli_exit cli_run_jobs(cli_invocation *call)
{
    const char *const *flags = call->arguments->flags;
    cli_metric metric = {flags[FLAG_METRIC], .shows_errors = flags[FLAG_VERBOSE],
                         .progress = &call->progress};
    const ptq_status status = metric.command ? cli_metric_attach(&metric, call->context) : PTQ_OK;
    const cli_exit outcome = status == PTQ_OK ? run_files(call) : cli_exit_for(status);

    cli_metric_free(&metric);
    return outcome;
}
