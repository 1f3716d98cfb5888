/* Refusing a job that would write over one of its own files. */
#include "config/keys.h"
#include "job/job.h"
#include "job/state.h"

static const char *input_at(const ptq_options *options, const char *path)
{
    const char *const inputs[] = {
        options->model,      options->calibration.data,  options->calibration.statistics,
        options->check.data, options->check.labels_path, options->check.baseline.report,
        options->source};

    for (size_t i = 0; i < PTQ_COUNT(inputs); i++)
        if (inputs[i] && ptq_path_same(inputs[i], path))
            return inputs[i];
    return NULL;
}

static const char *introduce(const ptq_options *options, const char *input)
{
    return input == options->model ? "the model " : "";
}

static bool is_written_to(const ptq_options *options, const ptq_key *key, const char *path)
{
    const char *own = ptq_key_is_written(key) ? ptq_key_path(key, options) : NULL;

    return own && ptq_path_same(path, own);
}

static ptq_status check_written_path(const ptq_options *options, const ptq_key *written,
                                     ptq_error *err)
{
    const char *path = ptq_key_path(written, options), *input = input_at(options, path);

    if (input)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: writing the output or the report would overwrite %s%s; choose "
                        "another path",
                        ptq_config_name(options), introduce(options, input), input);
    for (const ptq_key *key = ptq_keys; key < written; key++)
        if (is_written_to(options, key, path))
            return ptq_fail(err, PTQ_ERR_CONFIG, "%s: %s is the %s too; choose another path",
                            ptq_config_name(options), written->name, key->name);
    return PTQ_OK;
}

ptq_status ptq_job_check_paths(const ptq_options *options, ptq_error *err)
{
    PTQ_TRY(ptq_options_require_paths(options, err));
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_is_written(key) && ptq_key_path(key, options))
            PTQ_TRY(check_written_path(options, key, err));
    return PTQ_OK;
}

ptq_status ptq_job_check_rejected_path(const ptq_options *options, const ptq_model *model,
                                       const char *path, ptq_arena *arena, ptq_error *err)
{
    const char *taken = input_at(options, path);
    ptq_options rejected = *options;

    rejected.output = path;
    for (const ptq_key *key = ptq_keys; !taken && key->name; key++)
        taken = is_written_to(options, key, path) ? ptq_key_path(key, options) : NULL;
    if (!taken)
        return ptq_job_spare_external_data(&rejected, model, arena, err);
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "a requirement was missed, and the rejected file would overwrite %s%s; choose "
                    "another output",
                    introduce(options, taken), taken);
}

ptq_status ptq_job_spare_external_data(const ptq_options *options, const ptq_model *model,
                                       ptq_arena *arena, ptq_error *err)
{
    const char *own_data = ptq_arena_printf(arena, "%s.data", options->output);
    const char *const written[] = {options->output,       own_data,
                                   options->report.json,  options->report.html,
                                   options->report.junit, options->report.markdown};

    PTQ_TRY_MEMORY(own_data, err);
    for (size_t i = 0; i < model->data_paths.count; i++)
        for (size_t j = 0; j < PTQ_COUNT(written); j++)
            if (written[j] && ptq_path_same(model->data_paths.items[i], written[j]))
                return ptq_fail(
                    err, PTQ_ERR_CONFIG,
                    "%s: writing %s would overwrite the model's external data; choose another path",
                    ptq_config_name(options), written[j]);
    return PTQ_OK;
}
