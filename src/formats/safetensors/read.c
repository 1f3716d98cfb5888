#include "base/files/mapping.h"
#include "formats/decoder/derived.h"
#include "formats/safetensors/checkpoint.h"
#include "formats/safetensors/config.h"
#include "formats/safetensors/container.h"
#include "formats/safetensors/joined.h"
#include "formats/safetensors/kv_cache.h"
#include "formats/safetensors/pooling.h"

#include <fnmatch.h>
#include <string.h>

#define SINGLE_FILE "model.safetensors"

typedef struct reader {
    ptq_model *model;
    json_t *config, *index;
    ptq_tensor_set tensors;
    ptq_decoder *decoder;
    ptq_answers answers;
} reader;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *after(const char *text, const char *start)
{
    return starts_with(text, start) ? text + strlen(start) : text;
}

/* The first BERT checkpoints have other names for a norm's weight and bias. */
static const char *with_usual_ending(const char *name, ptq_arena *arena)
{
    const bool is_weight = fnmatch("*LayerNorm.gamma", name, 0) == 0;

    if (!is_weight && fnmatch("*LayerNorm.beta", name, 0) != 0)
        return name;
    return ptq_arena_printf(arena, "%.*s.%s", (int)(strrchr(name, '.') - name), name,
                            is_weight ? "weight" : "bias");
}

/* transformers adds or drops the model's prefix where that gives a name of the model's. */
static const char *usual_name(const reader *r, const char *name, ptq_arena *arena)
{
    const ptq_decoder_family *family = r->decoder->family;
    const char *prefix = ptq_family_prefix(family), *head = ptq_family_name(family, PTQ_HEAD);

    if (ptq_config_text_model(r->config) || starts_with(name, "model.language_model."))
        name = after(after(name, "model."), "language_model.");
    for (int repeat = 0; repeat < 2 && starts_with(name, prefix) && name[strlen(prefix)] == '.';
         repeat++)
        name += strlen(prefix) + 1;
    if (starts_with(name, "lm_head."))
        return ptq_arena_printf(arena, "%s%s", head, after(name, "lm_head"));
    return ptq_decoder_full_name(r->decoder, with_usual_ending(name, arena), arena);
}

/* Older checkpoints hold tables that follow from the config. transformers has no use for a block
 * that predicts a second token either. */
static bool is_passed_over(const reader *r, const char *name)
{
    static const char *const tables[] = {"*rotary_emb.inv_freq",
                                         "*.masked_bias",
                                         "*.attention.bias",
                                         "*[0-9].attn.bias",
                                         "*embeddings.position_ids",
                                         "*embeddings.token_type_ids",
                                         "mtp.*"};

    for (size_t i = 0; i < PTQ_COUNT(tables); i++)
        if (fnmatch(tables[i], name, 0) == 0)
            return true;
    return ptq_config_text_model(r->config) && !strstr(name, "language_model.") &&
           !strstr(name, "lm_head.");
}

static ptq_status add_tensors(reader *r, ptq_bytes file, ptq_error *err)
{
    ptq_arena *arena = &r->model->arena;
    ptq_tensor_set stored = {0};

    PTQ_TRY(ptq_safetensors_read(file, &stored, arena, err));
    for (size_t i = 0; i < stored.all.count; i++) {
        ptq_named_tensor entry = *stored.all.items[i];

        if (is_passed_over(r, entry.name))
            continue;
        PTQ_TRY_MEMORY(entry.name = usual_name(r, entry.name, arena), err);
        PTQ_TRY(ptq_tensor_set_add(&r->tensors, entry, arena, err));
    }
    return PTQ_OK;
}

static ptq_status read_shard(reader *r, const char *name, ptq_error *err)
{
    ptq_model *model = r->model;

    PTQ_TRY(ptq_folder_add_file(model, name, err));
    PTQ_TRY_AT(add_tensors(r, model->files.items[model->files.count - 1], err), err, "%s", name);
    return PTQ_OK;
}

static ptq_status read_shards(reader *r, ptq_error *err)
{
    ptq_names seen = {0};
    const char *tensor;
    json_t *shard;
    ptq_bytes single;

    /* As in transformers, the single file comes before an index that was left behind. */
    PTQ_TRY(ptq_folder_map(r->model->path, SINGLE_FILE, false, &single, err));
    if (!single.data)
        PTQ_TRY(ptq_json_load(r->model->path, SINGLE_FILE ".index.json", false, &r->index, err));
    ptq_file_unmap(&single);
    if (!r->index)
        return read_shard(r, SINGLE_FILE, err);
    json_object_foreach(json_object_get(r->index, "weight_map"), tensor, shard)
    {
        const char *name = json_string_value(shard);

        if (!name || strchr(name, '/'))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            SINGLE_FILE ".index.json: tensor '%s' is not in a file of this folder",
                            tensor);
        if (ptq_names_get(&seen, name))
            continue;
        PTQ_TRY(ptq_names_set(&seen, &r->model->arena, name, shard, err));
        PTQ_TRY(read_shard(r, name, err));
    }
    return PTQ_OK;
}

/* Some tied checkpoints hold the head all the same. One that differs is the head's own. */
static void settle_tie(const reader *r, const char *name)
{
    const ptq_named_tensor *head = ptq_tensor_set_take(&r->tensors, name, ".weight");
    const ptq_tensor *table = &r->decoder->modules.items[0].weights;

    if (ptq_tensor_set_take(&r->tensors, name, ".weight_scale"))
        r->decoder->tied = false;
    if (!head || !r->decoder->tied || head->tensor.data == table->data)
        return;
    r->decoder->tied = head->tensor.type == table->type &&
                       ptq_shape_equal(&head->tensor.shape, &table->shape) &&
                       memcmp(head->tensor.data, table->data, ptq_tensor_bytes(table)) == 0;
    ptq_tensor_release(&head->tensor);
    ptq_tensor_release(table);
}

static ptq_status read_transposed(const reader *r, ptq_module *module, ptq_error *err)
{
    const ptq_shape shape = {2, {(int64_t)module->columns, (int64_t)module->rows}};

    PTQ_TRY(ptq_tensor_set_take_floats(&r->tensors, module->name, ".weight", shape,
                                       &module->weights, err));
    return ptq_model_transpose(r->model, &module->weights, (ptq_every){0, 1}, &module->weights,
                               err);
}

static ptq_status read_later_positions(const reader *r, ptq_module *module, ptq_error *err)
{
    const size_t skipped = r->decoder->skipped_positions;
    const ptq_shape shape = {2, {(int64_t)(skipped + module->rows), (int64_t)module->columns}};
    ptq_tensor *table = &module->weights;

    PTQ_TRY(ptq_tensor_set_take_floats(&r->tensors, module->name, ".weight", shape, table, err));
    PTQ_PUSH(r->decoder->carried, &r->model->arena, err,
             ptq_tensor_set_take(&r->tensors, module->name, ".weight"));
    table->shape = ptq_module_shape(module);
    table->data = (char *)table->data + skipped * module->columns * ptq_dtype_size(table->type);
    module->is_derived = true;
    return PTQ_OK;
}

/* A tied checkpoint may keep its one matrix under the head's name. */
static ptq_status read_floats(const reader *r, ptq_module *module, ptq_error *err)
{
    const ptq_tensor_set *set = &r->tensors;
    const ptq_decoder_family *family = r->decoder->family;
    const char *head = ptq_family_name(family, PTQ_HEAD);
    const bool absent = !ptq_tensor_set_take(set, module->name, ".weight");
    const bool under_head = absent && module->role == PTQ_EMBEDDING && r->decoder->tied &&
                            ptq_tensor_set_take(set, head, ".weight");

    if (absent && module->role == PTQ_HEAD)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "tensor '%s.weight' is missing; if the head has the embedding's "
                        "weights, set tie_word_embeddings to true in config.json",
                        head);
    if (module->role == PTQ_POSITIONS && r->decoder->skipped_positions)
        return read_later_positions(r, module, err);
    if (family->stores_transposes && module->columns && ptq_role_is_in_block(module->role))
        return read_transposed(r, module, err);
    return ptq_tensor_set_take_floats(set, under_head ? head : module->name,
                                      ptq_module_suffix(module), ptq_module_shape(module),
                                      &module->weights, err);
}

static ptq_status read_module(const reader *r, ptq_module *module, ptq_error *err)
{
    const json_t *settings = ptq_json_get(r->config, "quantization_config");
    const ptq_module *embedding = &r->decoder->modules.items[0];

    if (ptq_module_is_joined(r->decoder, &r->tensors, module))
        return module->weights.type
                   ? PTQ_OK
                   : ptq_joined_read(r->model, r->decoder, &r->tensors, module, err);
    if (module->role == PTQ_CLASSIFIER && !r->decoder->family->is_encoder)
        return ptq_answers_read(r->model, &r->tensors, r->answers, r->decoder, module, err);
    if (module->role == PTQ_HEAD)
        settle_tie(r, module->name);
    if (module->role == PTQ_HEAD && r->decoder->tied) {
        module->weights = embedding->weights;
        module->quantized = embedding->quantized;
        return PTQ_OK;
    }
    if (settings && module->columns)
        PTQ_TRY_AT(ptq_compressed_read(settings, &r->tensors, module, err), err, "%s",
                   module->name);
    if (!module->quantized.rows)
        PTQ_TRY(read_floats(r, module, err));
    if (!ptq_config_has_bias(r->config, r->decoder, module))
        return PTQ_OK;
    return ptq_tensor_set_take_floats(&r->tensors, module->name, ".bias",
                                      (ptq_shape){1, {(int64_t)module->rows}}, &module->bias, err);
}

/* An embedder or a reranker may still have the heads that it was first trained with. */
static ptq_status carry_unused_heads(const reader *r, ptq_error *err)
{
    for (size_t i = 0; r->decoder->pooling.type && i < r->tensors.all.count; i++) {
        ptq_named_tensor *named = r->tensors.all.items[i];

        if (named->taken || !(ptq_name_is_of_a_head(r->decoder->family, named->name) ||
                              strstr(named->name, "pooler.dense.")))
            continue;
        named->taken = true;
        PTQ_PUSH(r->decoder->carried, &r->model->arena, err, named);
    }
    return PTQ_OK;
}

static ptq_status read_folder(reader *r, ptq_error *err)
{
    ptq_model *model = r->model;

    PTQ_NEW(r->decoder, &model->arena, 1, err);
    PTQ_TRY(ptq_json_load(model->path, "config.json", true, &r->config, err));
    PTQ_TRY(ptq_folder_add_file(model, "config.json", err));
    PTQ_TRY_AT(ptq_config_read_decoder(r->config, r->decoder, &model->arena, err), err,
               "config.json");
    PTQ_TRY(ptq_pooling_read(model, r->config, r->decoder, &r->answers, err));

    json_t *settings = ptq_json_get(r->config, "quantization_config");
    if (settings)
        PTQ_TRY_AT(ptq_compressed_accept(settings, err), err, "config.json");
    PTQ_TRY(read_shards(r, err));
    PTQ_TRY(ptq_decoder_list_modules(r->decoder, r->tensors.all.count, &model->arena, err));
    for (size_t i = 0; i < r->decoder->modules.count; i++)
        PTQ_TRY(read_module(r, &r->decoder->modules.items[i], err));
    PTQ_TRY(ptq_decoder_build(r->decoder, model, err));
    PTQ_TRY(ptq_kv_cache_read(model, &r->tensors, err));
    PTQ_TRY(carry_unused_heads(r, err));
    if (r->decoder->borrowing_blocks) /* the first checkpoints have these for such blocks too */
        ptq_tensor_set_pass_over(&r->tensors, "*.self_attn.[kv]_*.weight");
    PTQ_TRY(ptq_tensor_set_refuse_rest(&r->tensors, err));

    model->description = ptq_arena_printf(
        &model->arena, "%s, %s with %zu blocks%s",
        ptq_json_get_text(settings, "quant_method", "safetensors"), r->decoder->family->model_type,
        r->decoder->blocks,
        ptq_config_text_model(r->config) ? ", the text model of a multimodal one" : "");
    PTQ_TRY_MEMORY(model->description, err);
    if (ptq_config_text_model(r->config))
        model->left_out = "only the text model is quantized, so the output takes no images";
    return PTQ_OK;
}

ptq_status ptq_checkpoint_read(ptq_model *model, ptq_error *err)
{
    reader r = {.model = model};
    const ptq_status status = read_folder(&r, err);

    json_decref(r.config);
    json_decref(r.index);
    for (size_t i = 0; i < model->files.count; i++)
        ptq_file_release(model->files.items[i]);
    return status;
}
