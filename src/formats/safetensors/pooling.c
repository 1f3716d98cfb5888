#include "formats/safetensors/pooling.h"

#include "base/files/mapping.h"
#include "base/utf8.h"
#include "formats/safetensors/settings.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

typedef struct reader {
    ptq_model *model;
    ptq_decoder *decoder;
    ptq_answers *answers;
    json_t *modules, *settings;
} reader;

static const char *yes_and_no[] = {"yes", "no"};

static const struct {
    const char *name, *older_key;
    ptq_pooling_type type; /* none for those that llama.cpp lacks */
} modes[] = {
    {"mean", "pooling_mode_mean_tokens", PTQ_POOLS_MEAN},
    {"cls", "pooling_mode_cls_token", PTQ_POOLS_FIRST},
    {"lasttoken", "pooling_mode_lasttoken", PTQ_POOLS_LAST},
    {"max", .older_key = "pooling_mode_max_tokens"},
    {"mean_sqrt_len_tokens", .older_key = "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", .older_key = "pooling_mode_weightedmean_tokens"},
};

static ptq_status refuse(const char *key, const char *value, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "%s %s is not supported; export the model to ONNX, and quantize that", key,
                    value);
}

static ptq_status read_mode(const json_t *settings, ptq_pooling *pooling, ptq_error *err)
{
    const json_t *given = ptq_json_get(settings, "pooling_mode");
    const char *name =
        json_string_value(json_array_size(given) == 1 ? json_array_get(given, 0) : given);

    for (size_t i = 0; !given && i < PTQ_COUNT(modes); i++) {
        if (!ptq_json_is_truthy(json_object_get(settings, modes[i].older_key)))
            continue;
        if (name)
            return refuse("pooling_mode", "with several modes", err);
        name = modes[i].name;
    }
    if (given && !name)
        return refuse("pooling_mode", "with several modes", err);
    if (json_is_false(json_object_get(settings, "include_prompt")))
        return refuse("include_prompt", "false", err);
    name = name ? name : "mean";
    for (size_t i = 0; i < PTQ_COUNT(modes); i++)
        if (strcmp(name, modes[i].name) == 0)
            pooling->type = modes[i].type;
    return pooling->type ? PTQ_OK : refuse("pooling_mode", name, err);
}

static ptq_status read_answers(const reader *r, ptq_error *err)
{
    const json_t *no = ptq_json_get(r->settings, "false_token_id");
    ptq_decoder *d = r->decoder;

    *r->answers = (ptq_answers){ptq_json_count(ptq_json_get(r->settings, "true_token_id")),
                                ptq_json_count(no)};
    if (r->answers->yes >= d->vocabulary || (no && r->answers->no >= d->vocabulary))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "true_token_id or false_token_id is none of the model's %zu tokens; "
                        "download the file again",
                        d->vocabulary);
    d->pooling = (ptq_pooling){PTQ_POOLS_TO_RANK, .labels = 2, yes_and_no, d->pooling.folder};
    return PTQ_OK;
}

static ptq_status read_settings(reader *r, const char *folder, bool pools, ptq_error *err)
{
    ptq_pooling *pooling = &r->decoder->pooling;
    const char *name = ptq_arena_printf(&r->model->arena, "%s/config.json", folder);

    if (!*folder || *folder == '.' || strchr(folder, '/'))
        return ptq_fail(
            err, PTQ_ERR_MODEL,
            PTQ_MODULES_FILE ": the path '%s' is no folder beside it; save the model anew", folder);
    PTQ_TRY_MEMORY(pooling->folder = ptq_arena_printf(&r->model->arena, "%s", folder), err);
    PTQ_TRY_MEMORY(name, err);
    PTQ_TRY(ptq_json_load(r->model->path, name, true, &r->settings, err));
    PTQ_TRY(ptq_folder_add_file(r->model, name, err));
    PTQ_TRY_AT(pools ? read_mode(r->settings, pooling, err) : read_answers(r, err), err, "%s",
               name);
    return PTQ_OK;
}

/* Releases have moved the classes from package to package, so only their own names count. */
static ptq_status read_module(reader *r, size_t index, ptq_error *err)
{
    const json_t *module = json_array_get(r->modules, index);
    const char *type = ptq_json_get_text(module, "type", "without a type");
    const char *name = strrchr(type, '.') ? strrchr(type, '.') + 1 : type;
    const bool pools = strcmp(name, "Pooling") == 0;

    if (index == 0 && strcmp(name, "Transformer") == 0)
        return PTQ_OK;
    if (index == 1 &&
        (pools || (strcmp(name, "LogitScore") == 0 && !r->decoder->family->is_encoder)))
        return read_settings(r, ptq_json_get_text(module, "path", ""), pools, err);
    if (strcmp(name, "Normalize") != 0 || !ptq_decoder_embeds(r->decoder))
        return refuse(PTQ_MODULES_FILE ": the module", name, err);
    r->decoder->pooling.normalizes = true;
    return PTQ_OK;
}

static ptq_status read_modules(reader *r, ptq_error *err)
{
    json_error_t why;
    ptq_bytes file;

    PTQ_TRY(ptq_folder_map(r->model->path, PTQ_MODULES_FILE, false, &file, err));
    if (!file.data)
        return PTQ_OK;

    const ptq_status status =
        ptq_json_decode(ptq_after_byte_order_mark(file), 0, &r->modules, &why, err);
    ptq_file_unmap(&file);
    PTQ_TRY(status);
    if (!json_is_array(r->modules))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        PTQ_MODULES_FILE ": it is no list in JSON; download it again");
    PTQ_TRY(ptq_folder_add_file(r->model, PTQ_MODULES_FILE, err));
    for (size_t i = 0; i < json_array_size(r->modules); i++)
        PTQ_TRY(read_module(r, i, err));
    return PTQ_OK;
}

static ptq_status read_labels(const json_t *config, ptq_decoder *d, ptq_arena *arena,
                              ptq_error *err)
{
    enum { MOST_LABELS = 1 << 20 };
    const json_t *names = ptq_json_get(config, "id2label"),
                 *number = ptq_json_get(config, "num_labels");
    const size_t count = number ? ptq_json_count(number) : names ? json_object_size(names) : 2;

    if (!count || count > MOST_LABELS)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its number of labels is impossible; download the file again");
    if (!d->family->is_encoder) {
        d->pooling = (ptq_pooling){PTQ_POOLS_TO_RANK, .labels = 2, yes_and_no};
        return count == 1 ? PTQ_OK : ptq_settings_refuse("num_labels", "other than 1", err);
    }
    d->pooling = (ptq_pooling){PTQ_POOLS_TO_RANK, .has_pooler = true, .labels = count};
    PTQ_NEW(d->pooling.label_names, arena, count, err);
    for (size_t i = 0; i < count; i++) {
        char key[24];

        snprintf(key, sizeof key, "%zu", i);
        PTQ_TRY_MEMORY(d->pooling.label_names[i] =
                           ptq_arena_printf(arena, "%s", ptq_json_get_text(names, key, key)),
                       err);
    }
    return PTQ_OK;
}

static ptq_status read_class(const json_t *config, ptq_decoder *d, ptq_arena *arena, ptq_error *err)
{
    const char *name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));

    if (name && fnmatch("*ForSequenceClassification", name, 0) == 0)
        return read_labels(config, d, arena, err);
    if (name && strcmp(name, d->family->class_name) != 0)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the architecture %s is not supported without a " PTQ_MODULES_FILE
                        " that pools its tokens; for an embedder, give the whole folder as "
                        "sentence-transformers saves it; for any other use, export it to ONNX",
                        name);
    if (d->family->is_encoder) /* as sentence-transformers assumes */
        d->pooling.type = PTQ_POOLS_MEAN;
    return PTQ_OK;
}

ptq_status ptq_pooling_read(ptq_model *model, const json_t *config, ptq_decoder *decoder,
                            ptq_answers *answers, ptq_error *err)
{
    reader r = {model, decoder, .answers = answers};

    *answers = (ptq_answers){SIZE_MAX, SIZE_MAX};
    if (!ptq_family_has(decoder->family, PTQ_CLASSIFIER))
        return PTQ_OK;

    const ptq_status status = read_modules(&r, err);
    json_decref(r.modules);
    json_decref(r.settings);
    PTQ_TRY(status);
    if (!decoder->pooling.type)
        PTQ_TRY_AT(read_class(config, decoder, &model->arena, err), err, "config.json");
    decoder->tied &= !decoder->pooling.type;
    return PTQ_OK;
}

ptq_status ptq_answers_read(ptq_model *model, const ptq_tensor_set *set, ptq_answers answers,
                            ptq_decoder *decoder, ptq_module *classifier, ptq_error *err)
{
    const bool has_own = answers.yes == SIZE_MAX;
    const size_t rows[] = {has_own ? 0 : answers.yes, answers.no};
    const char *name = has_own ? classifier->name : ptq_family_name(decoder->family, PTQ_HEAD);
    const ptq_named_tensor *stored = ptq_tensor_set_take(set, name, ".weight");
    const ptq_shape shape = {2,
                             {has_own ? 1 : (int64_t)decoder->vocabulary, (int64_t)decoder->width}};
    ptq_tensor head;

    PTQ_TRY(ptq_tensor_set_take_floats(set, stored || has_own ? name : decoder->modules.items->name,
                                       ".weight", shape, &head, err));
    if (stored)
        PTQ_PUSH(decoder->carried, &model->arena, err, stored);
    classifier->is_derived = true;
    classifier->weights = (ptq_tensor){.type = head.type, .shape = ptq_module_shape(classifier)};
    PTQ_TRY(ptq_tensor_alloc(&classifier->weights, &model->arena, err));

    const size_t size = decoder->width * ptq_dtype_size(head.type);
    for (size_t i = 0; i < PTQ_COUNT(rows) && rows[i] != SIZE_MAX; i++)
        memcpy((char *)classifier->weights.data + i * size,
               (const char *)head.data + rows[i] * size, size);
    return PTQ_OK;
}
