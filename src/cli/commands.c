#include "commands.h"

#include "terminal.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TRY(call)                        \
    do {                                 \
        const ptq_status tried = (call); \
        if (tried != PTQ_OK)             \
            return tried;                \
    } while (0)

typedef struct invocation {
    ptq_context *context;
    const cli_arguments *arguments;
    ptq_job_options options;
    cli_progress progress;
    bool quiet;
    bool reports; /* the command is run or check */
} invocation;

static cli_exit exit_for(ptq_status status)
{
    if (status == PTQ_OK)
        return EXIT_DONE;
    return status == PTQ_ERR_MEMORY || status == PTQ_ERR_IO || status == PTQ_ERR_CANCELLED
               ? EXIT_SYSTEM_FAILED
               : EXIT_BAD_INPUT;
}

static cli_exit conclude(invocation *call, ptq_status status)
{
    cli_progress_clear(&call->progress);
    if (status != PTQ_OK)
        cli_complain("%s", ptq_context_error(call->context));
    return exit_for(status);
}

/* A summary shows its own warnings; without one, the severe ones still get through. */
static void on_log(void *user, ptq_log_level level, const char *message)
{
    invocation *call = user;
    const bool summarized = !call->quiet && call->arguments->file_count == 1;

    if (level < PTQ_LOG_WARNING || (call->reports && summarized) ||
        (call->reports && call->quiet && level < PTQ_LOG_SEVERE))
        return;
    cli_progress_clear(&call->progress);
    cli_complain("%s: %s", level < PTQ_LOG_SEVERE ? "warning" : "WARNING", message);
}

static bool ends_with(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');

    return dot && strcasecmp(dot, extension) == 0;
}

static bool is_config(const invocation *call, const char *path)
{
    const char *const *flags = call->arguments->flags;
    const bool calibrates = call->arguments->command == COMMAND_CALIBRATE;

    if (!(call->reports || calibrates) || ends_with(path, ".onnx") || ends_with(path, ".tflite"))
        return false;
    return calibrates || !flags[FLAG_OUTPUT] || ends_with(path, ".yaml") ||
           ends_with(path, ".yml") || ends_with(path, ".json");
}

static ptq_status set_from_flag(const invocation *call, ptq_config *config, const char *key,
                                cli_flag flag)
{
    const char *value = call->arguments->flags[flag];

    return value ? ptq_config_set(call->context, config, key, value) : PTQ_OK;
}

/* The file comes first, then the flags, then --set. */
static ptq_status configure(const invocation *call, const char *path, ptq_config **config)
{
    const cli_arguments *arguments = call->arguments;
    const char *data_key = arguments->command == COMMAND_CHECK ? "check.data" : "calibration.data";

    TRY(ptq_config_create(call->context, config));
    TRY(is_config(call, path) ? ptq_config_load(call->context, *config, path)
                              : ptq_config_set(call->context, *config, "model", path));
    TRY(set_from_flag(call, *config, "target", FLAG_TARGET));
    TRY(set_from_flag(call, *config, "output", FLAG_OUTPUT));
    TRY(set_from_flag(call, *config, data_key, FLAG_DATA));
    for (size_t i = 0; i < arguments->setting_count; i++)
        TRY(ptq_config_set_yaml(call->context, *config, arguments->settings[i].key,
                                arguments->settings[i].value));
    return PTQ_OK;
}

/* Runs or checks one config, and gives its report as text. */
static cli_exit run_job(invocation *call, const char *path, ptq_style style, char **text)
{
    ptq_config *config = NULL;
    ptq_report *report = NULL;
    ptq_status status = configure(call, path, &config);

    if (status == PTQ_OK)
        status = (call->arguments->command == COMMAND_RUN ? ptq_run : ptq_check)(
            call->context, config, &call->options, &report);
    if (status == PTQ_OK)
        status = ptq_report_render(call->context, report, style, text);

    const bool missed = status == PTQ_OK && !ptq_report_passed(report);
    const cli_exit outcome = conclude(call, status);
    if (missed && call->quiet)
        fprintf(stderr, "quantize: %s", *text);
    ptq_report_free(report);
    ptq_config_free(config);
    return missed ? EXIT_MISSED : outcome;
}

static cli_exit run_single(invocation *call)
{
    char *text = NULL;
    const cli_exit outcome = run_job(call, call->arguments->files[0],
                                     call->quiet ? PTQ_STYLE_LINE : PTQ_STYLE_TEXT, &text);

    if (text && !call->quiet)
        fputs(text, stdout);
    ptq_text_free(text);
    return outcome;
}

/* Prints a line as each job ends, so that a long batch shows its results as it goes. */
static cli_exit run_several(invocation *call)
{
    const cli_arguments *arguments = call->arguments;
    size_t tally[EXIT_SYSTEM_FAILED + 1] = {0};
    cli_exit worst = EXIT_DONE;

    for (size_t i = 0; i < arguments->file_count && !cli_stop_signal(); i++) {
        char *line = NULL;
        const cli_exit outcome = run_job(call, arguments->files[i], PTQ_STYLE_LINE, &line);

        tally[outcome]++;
        worst = outcome > worst ? outcome : worst;
        if (!call->quiet) {
            cli_print_escaped(stdout, arguments->files[i]);
            if (line)
                printf(": %s", line);
            else
                printf(": ERROR, %s\n", ptq_context_error(call->context));
            fflush(stdout);
        }
        ptq_text_free(line);
    }
    if (!call->quiet)
        printf("\n%zu jobs: %zu passed, %zu missed a requirement, %zu failed\n",
               arguments->file_count, tally[EXIT_DONE], tally[EXIT_MISSED],
               tally[EXIT_BAD_INPUT] + tally[EXIT_SYSTEM_FAILED]);
    return worst;
}

static ptq_status use_model(const invocation *call, const ptq_config *config, char **text)
{
    const char *const *flags = call->arguments->flags;
    const ptq_style style = flags[FLAG_JSON] ? PTQ_STYLE_JSON : PTQ_STYLE_TEXT;

    switch (call->arguments->command) {
    case COMMAND_INIT:
        return ptq_starter_config(call->context, config, text);
    case COMMAND_INSPECT:
        return ptq_inspect(call->context, config, style, text);
    case COMMAND_BENCH:
        return ptq_bench(call->context, config, flags[FLAG_DATA], style, text);
    case COMMAND_CALIBRATE:
        return ptq_calibrate(call->context, config, &call->options, call->arguments->shard,
                             call->arguments->shards, flags[FLAG_OUTPUT]);
    default:
        return ptq_infer(call->context, config, &call->options, flags[FLAG_DATA],
                         flags[FLAG_OUTPUT]);
    }
}

static cli_exit run_on_model(invocation *call)
{
    ptq_config *config = NULL;
    char *text = NULL;
    ptq_status status = configure(call, call->arguments->files[0], &config);

    if (status == PTQ_OK)
        status = use_model(call, config, &text);

    const cli_exit outcome = conclude(call, status);
    if (text)
        fputs(text, stdout);
    ptq_text_free(text);
    ptq_config_free(config);
    return outcome;
}

cli_exit cli_execute(ptq_context *context, const cli_arguments *arguments)
{
    const char *isa = getenv("PTQ_ISA");
    invocation call = {
        .context = context,
        .arguments = arguments,
        .options = PTQ_JOB_OPTIONS_INIT,
        .quiet = arguments->flags[FLAG_QUIET],
        .reports = arguments->command == COMMAND_RUN || arguments->command == COMMAND_CHECK,
    };

    if (isa && *isa && ptq_context_set_isa(context, isa) != PTQ_OK) {
        cli_complain("PTQ_ISA: %s", ptq_context_error(context));
        return EXIT_BAD_INPUT;
    }
    const ptq_status status = ptq_context_set_threads(context, arguments->threads);
    if (status != PTQ_OK)
        return conclude(&call, status);

    if (arguments->flags[FLAG_DRY_RUN])
        call.options.flags |= PTQ_JOB_DRY_RUN;
    cli_progress_attach(&call.progress, context, call.quiet || arguments->flags[FLAG_JSON]);
    ptq_context_set_log(context, on_log, &call);
    if (arguments->command == COMMAND_MERGE)
        return conclude(&call, ptq_merge(context, &call.options, arguments->files,
                                         arguments->file_count, arguments->flags[FLAG_OUTPUT]));
    if (!call.reports)
        return run_on_model(&call);
    return arguments->file_count > 1 ? run_several(&call) : run_single(&call);
}
