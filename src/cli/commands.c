#include "commands.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

cli_exit cli_exit_for(ptq_status status)
{
    if (status == PTQ_OK)
        return EXIT_DONE;
    return status == PTQ_ERR_MEMORY || status == PTQ_ERR_IO || status == PTQ_ERR_CANCELLED
               ? EXIT_SYSTEM_FAILED
               : EXIT_BAD_INPUT;
}

cli_exit cli_conclude(cli_invocation *call, ptq_status status)
{
    cli_progress_clear(&call->progress);
    if (status != PTQ_OK)
        cli_complain("%s", ptq_context_error(call->context));
    return cli_exit_for(status);
}

/* A summary shows its own warnings; without one, the severe ones still get through. */
static void on_log(void *user, ptq_log_level level, const char *message)
{
    cli_invocation *call = user;
    const bool summarized = !call->quiet && (call->alone || call->arguments->flags[FLAG_VERBOSE]);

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

bool cli_is_config(const cli_invocation *call, const char *path)
{
    const char *const *flags = call->arguments->flags;
    const bool calibrates = call->arguments->command == COMMAND_CALIBRATE;
    struct stat facts;

    if (!(call->reports || calibrates) || ends_with(path, ".onnx") || ends_with(path, ".tflite") ||
        ends_with(path, ".gguf"))
        return false;
    if (calibrates)
        return stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode);
    return !flags[FLAG_OUTPUT] || ends_with(path, ".yaml") || ends_with(path, ".yml") ||
           ends_with(path, ".json");
}

ptq_status cli_apply_settings(const cli_invocation *call, ptq_config *config, ptq_batch *batch)
{
    const cli_arguments *arguments = call->arguments;
    const cli_setting flags[] = {
        {"target", arguments->flags[FLAG_TARGET]},
        {"weights.type", arguments->flags[FLAG_TYPE]},
        {"budget.size", arguments->flags[FLAG_SIZE]},
        {"output", arguments->flags[FLAG_OUTPUT]},
        {arguments->command == COMMAND_CHECK ? "check.data" : "calibration.data",
         arguments->flags[FLAG_DATA]},
        {"report.junit", arguments->flags[FLAG_JUNIT]},
        {"report.markdown", arguments->flags[FLAG_MARKDOWN]},
    };
    ptq_status failure = PTQ_OK;

    for (const cli_setting *flag = flags; flag < flags + sizeof flags / sizeof *flags; flag++) {
        if (!flag->value)
            continue;
        const ptq_status status =
            config ? ptq_config_set(call->context, config, flag->key, flag->value)
                   : ptq_batch_set(call->context, batch, flag->key, flag->value);
        failure = status ? status : failure;
    }
    for (size_t i = 0; i < arguments->setting_count; i++) {
        const cli_setting setting = arguments->settings[i];
        const ptq_status status =
            config ? ptq_config_set_yaml(call->context, config, setting.key, setting.value)
                   : ptq_batch_set_yaml(call->context, batch, setting.key, setting.value);

        failure = status ? status : failure;
    }
    return failure;
}

ptq_status cli_configure(const cli_invocation *call, const char *path, ptq_config **config)
{
    TRY(ptq_config_create(call->context, config));
    TRY(cli_is_config(call, path) ? ptq_config_load(call->context, *config, path)
                                  : ptq_config_set(call->context, *config, "model", path));
    return cli_apply_settings(call, *config, NULL);
}

static ptq_status use_model(const cli_invocation *call, const ptq_config *config, char **text)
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

static cli_exit run_on_model(cli_invocation *call)
{
    ptq_config *config = NULL;
    char *text = NULL;
    ptq_status status = cli_configure(call, call->arguments->files[0], &config);

    if (status == PTQ_OK)
        status = use_model(call, config, &text);

    const cli_exit outcome = cli_conclude(call, status);
    if (text)
        fputs(text, stdout);
    ptq_text_free(text);
    ptq_config_free(config);
    return outcome;
}

static cli_exit run_command(cli_invocation *call)
{
    const cli_arguments *arguments = call->arguments;

    if (arguments->command == COMMAND_MERGE)
        return cli_conclude(call, ptq_merge(call->context, &call->options, arguments->files,
                                            arguments->file_count, arguments->flags[FLAG_OUTPUT]));
    return call->reports ? cli_run_jobs(call) : run_on_model(call);
}

cli_exit cli_execute(ptq_context *context, const cli_arguments *arguments)
{
    const char *isa = getenv("PTQ_ISA");
    cli_invocation call = {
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
        return cli_conclude(&call, status);

    if (arguments->flags[FLAG_DRY_RUN])
        call.options.flags |= PTQ_JOB_DRY_RUN;
    cli_progress_attach(&call.progress, context, call.quiet || arguments->flags[FLAG_JSON]);
    ptq_context_set_log(context, on_log, &call);

    const cli_exit outcome = run_command(&call);
    cli_progress_free(&call.progress);
    return outcome;
}
