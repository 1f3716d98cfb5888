#include "batch/job_keys.h"

#include "base/files/output.h"
#include "config/fingerprint.h"
#include "data/folder.h"
#include "formats/gguf/origin.h"
#include "formats/model.h"

#include <string.h>

static bool is_among(const ptq_key *key, const char *const *names)
{
    for (; *names; names++)
        if (strcmp(key->name, *names) == 0 || ptq_key_in_section(key, *names))
            return true;
    return false;
}

/* What effort and interface change in the statistics, the job itself adds to their key. */
static const char *const not_in_statistics[] = {"output",
                                                "c_array",
                                                "cpu",
                                                "effort",
                                                "weights",
                                                "activations",
                                                "interface",
                                                "budget",
                                                "saturation",
                                                "memory_mib",
                                                "calibration.method",
                                                "calibration.percentile",
                                                "rules",
                                                "check",
                                                "report",
                                                NULL};

/* Any other report may make the job measure more. */
static const char *const not_in_result[] = {"report.json", "report.junit", "report.markdown", NULL};

/* An output may hold it. */
static ptq_status add_checkpoint_name(const char *folder, ptq_digest *digest, ptq_error *err)
{
    ptq_arena scratch = {0};
    const char *name = ptq_checkpoint_name(folder, &scratch);
    const bool found = name;

    ptq_digest_add_text(digest, name);
    ptq_arena_free(&scratch);
    return found ? PTQ_OK : ptq_no_memory(err);
}

static ptq_status add_files_of_model(const ptq_options *options, ptq_contents *contents,
                                     ptq_digest *digest, ptq_error *err)
{
    ptq_model *model;

    if (ptq_is_folder(options->model))
        return PTQ_OK;
    PTQ_TRY(ptq_model_read(options->model, options->calibration.signature, &model, err));
    ptq_status status = ptq_model_is_decoder(model)
                            ? ptq_fail(err, PTQ_ERR_MODEL, "it draws on the files around it")
                            : PTQ_OK;
    for (size_t i = 0; i < model->data_paths.count && status == PTQ_OK; i++)
        status = ptq_contents_add(contents, model->data_paths.items[i], digest, err);
    ptq_model_free(model);
    return status;
}

/* An input counts by its content. Of an output only the name does, which a model may hold. */
static ptq_status digest_setting(const ptq_key *key, const ptq_options *options,
                                 ptq_contents *contents, ptq_digest *digest, ptq_error *err)
{
    const char *path = ptq_key_path(key, options);

    if (!path || key->kind == PTQ_KEY_LABELS)
        ptq_key_digest(key, options, digest);
    if (!path)
        return PTQ_OK;
    if (!ptq_key_is_written(key))
        return ptq_contents_add(contents, path, digest, err);
    ptq_digest_add_text(digest, ptq_path_name(path));
    return PTQ_OK;
}

ptq_status ptq_job_keys_make(const ptq_options *options, ptq_digest engine, ptq_contents *contents,
                             ptq_job_keys *keys, ptq_error *err)
{
    ptq_digest places = {0};

    PTQ_TRY(add_files_of_model(options, contents, &engine, err));
    keys->statistics = keys->result = engine;
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        ptq_digest value = {0};

        if (!ptq_key_allowed(key, false) || is_among(key, not_in_result))
            continue;
        PTQ_TRY(digest_setting(key, options, contents, &value, err));
        if (!is_among(key, not_in_statistics))
            ptq_digest_add(&keys->statistics, &value, sizeof value);
        ptq_digest_add(&keys->result, &value, sizeof value);
        ptq_digest_add_text(&places, ptq_key_path(key, options));
    }
    if (ptq_is_folder(options->model))
        PTQ_TRY(add_checkpoint_name(options->model, &keys->result, err));
    /* A file of labels may name the samples' file. */
    const char *checked = options->check.data ? options->check.data : options->calibration.data;
    if (options->check.labels && checked)
        ptq_digest_add_text(&keys->result, ptq_path_name(checked));

    ptq_digest_add_text(&places, options->source);
    for (size_t i = 0; i < options->rules.count; i++)
        ptq_digest_add_text(&places, options->rules.items[i].place);
    keys->placed_result = keys->result;
    ptq_digest_add(&keys->placed_result, &places, sizeof places);
    return PTQ_OK;
}

static bool mentions(const ptq_buffer *bytes, const char *text)
{
    return text && memmem(bytes->data, bytes->size, text, strlen(text));
}

bool ptq_mentions_places(const ptq_buffer *bytes, const ptq_options *options)
{
    bool found = mentions(bytes, options->source);

    for (const ptq_key *key = ptq_keys; key->name; key++)
        found |= mentions(bytes, ptq_key_path(key, options));
    for (size_t i = 0; i < options->rules.count; i++)
        found |= mentions(bytes, options->rules.items[i].place);
    return found;
}
