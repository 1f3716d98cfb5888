#include "base/files/mapping.h"
#include "formats/safetensors/checkpoint.h"
#include "formats/safetensors/config.h"
#include "formats/safetensors/container.h"

#include <stdio.h>
#include <string.h>

#define SINGLE_FILE "model.safetensors"

typedef struct reader {
    ptq_model *model;
    json_t *config, *index;
    ptq_tensor_set tensors;
    ptq_decoder *decoder;
} reader;

/* Makes it one of the model's files, which no output may replace. */
static ptq_status add_file(ptq_model *model, const char *name, ptq_error *err)
{
    const char *path = ptq_arena_printf(&model->arena, "%s/%s", model->path, name);

    PTQ_TRY_MEMORY(path, err);
    PTQ_PUSH(model->data_paths, &model->arena, err, path);
    PTQ_PUSH(model->files, &model->arena, err, (ptq_bytes){0});
    return ptq_folder_map(model->path, name, true, &model->files.items[model->files.count - 1],
                          err);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* transformers adds or drops one "model." where that gives a name of the model's. */
static const char *usual_name(const char *name, ptq_arena *arena)
{
    if (starts_with(name, "model.model.") || starts_with(name, "model.lm_head."))
        return name + strlen("model.");
    if (starts_with(name, "embed_tokens.") || starts_with(name, "layers.") ||
        starts_with(name, "norm."))
        return ptq_arena_printf(arena, "model.%s", name);
    return name;
}

static ptq_status add_tensors(reader *r, ptq_bytes file, ptq_error *err)
{
    ptq_arena *arena = &r->model->arena;
    ptq_tensor_set stored = {0};

    PTQ_TRY(ptq_safetensors_read(file, &stored, arena, err));
    for (size_t i = 0; i < stored.all.count; i++) {
        ptq_named_tensor entry = *stored.all.items[i];

        PTQ_TRY_MEMORY(entry.name = usual_name(entry.name, arena), err);
        PTQ_TRY(ptq_tensor_set_add(&r->tensors, entry, arena, err));
    }
    return PTQ_OK;
}

static ptq_status read_shard(reader *r, const char *name, ptq_error *err)
{
    ptq_model *model = r->model;

    PTQ_TRY(add_file(model, name, err));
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
static void settle_tie(const reader *r)
{
    const ptq_named_tensor *head = ptq_tensor_set_take(&r->tensors, "lm_head", ".weight");
    const ptq_tensor *table = &r->decoder->modules.items[0].weights;

    if (ptq_tensor_set_take(&r->tensors, "lm_head", ".weight_scale"))
        r->decoder->tied = false;
    if (!head || !r->decoder->tied || head->tensor.data == table->data)
        return;
    r->decoder->tied = head->tensor.type == table->type &&
                       ptq_shape_equal(&head->tensor.shape, &table->shape) &&
                       memcmp(head->tensor.data, table->data, ptq_tensor_bytes(table)) == 0;
    ptq_tensor_release(&head->tensor);
    ptq_tensor_release(table);
}

/* A tied checkpoint may keep its one matrix under the head's name. */
static ptq_status read_floats(const reader *r, ptq_module *module, ptq_error *err)
{
    const ptq_tensor_set *set = &r->tensors;
    const bool absent = !ptq_tensor_set_take(set, module->name, ".weight");
    const bool under_head = absent && module->role == PTQ_EMBEDDING && r->decoder->tied &&
                            ptq_tensor_set_take(set, "lm_head", ".weight");

    if (absent && module->role == PTQ_HEAD)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "tensor 'lm_head.weight' is missing; if the head has the embedding's "
                        "weights, set tie_word_embeddings to true in config.json");
    return ptq_tensor_set_take_floats(set, under_head ? "lm_head" : module->name, ".weight",
                                      ptq_module_shape(module), &module->weights, err);
}

/* A hybrid's gate and up are the halves of one tensor. */
static ptq_status read_shared_mlp(const reader *r, ptq_module *module, ptq_error *err)
{
    const bool is_half = module->role != PTQ_DOWN;
    ptq_shape shape = ptq_module_shape(module);
    char name[96];

    snprintf(name, sizeof name, "model.layers.%zu.shared_mlp.%s_linear", module->block,
             is_half ? "input" : "output");
    shape.dims[0] *= is_half ? 2 : 1;
    PTQ_TRY(ptq_tensor_set_take_floats(&r->tensors, name, ".weight", shape, &module->weights, err));
    module->weights.shape = ptq_module_shape(module);
    if (module->role == PTQ_UP)
        module->weights.data = (char *)module->weights.data + ptq_tensor_bytes(&module->weights);
    return PTQ_OK;
}

static ptq_status read_module(const reader *r, ptq_module *module, ptq_error *err)
{
    const json_t *settings = ptq_json_get(r->config, "quantization_config");
    const ptq_module *embedding = &r->decoder->modules.items[0];

    if (r->decoder->family->is_hybrid && module->role >= PTQ_GATE && module->role <= PTQ_DOWN)
        return read_shared_mlp(r, module, err);
    if (module->role == PTQ_HEAD)
        settle_tie(r);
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
    if (!ptq_config_has_bias(r->config, r->decoder, module->role))
        return PTQ_OK;
    return ptq_tensor_set_take_floats(&r->tensors, module->name, ".bias",
                                      (ptq_shape){1, {(int64_t)module->rows}}, &module->bias, err);
}

/* Older checkpoints hold these tables, which follow from the config. */
static void pass_over_frequencies(const ptq_tensor_set *set)
{
    for (size_t i = 0; i < set->all.count; i++)
        set->all.items[i]->taken |= strstr(set->all.items[i]->name, "rotary_emb.inv_freq") != NULL;
}

static ptq_status read_folder(reader *r, ptq_error *err)
{
    ptq_model *model = r->model;

    PTQ_NEW(r->decoder, &model->arena, 1, err);
    PTQ_TRY(ptq_json_load(model->path, "config.json", true, &r->config, err));
    PTQ_TRY(add_file(model, "config.json", err));
    PTQ_TRY_AT(ptq_config_read_decoder(r->config, r->decoder, &model->arena, err), err,
               "config.json");

    const json_t *settings = ptq_json_get(r->config, "quantization_config");
    if (settings)
        PTQ_TRY_AT(ptq_compressed_accept(settings, err), err, "config.json");
    PTQ_TRY(read_shards(r, err));
    PTQ_TRY(ptq_decoder_list_modules(r->decoder, r->tensors.all.count, &model->arena, err));
    for (size_t i = 0; i < r->decoder->modules.count; i++)
        PTQ_TRY(read_module(r, &r->decoder->modules.items[i], err));
    pass_over_frequencies(&r->tensors);
    PTQ_TRY(ptq_tensor_set_refuse_rest(&r->tensors, err));

    model->description = ptq_arena_printf(&model->arena, "%s, %s with %zu blocks",
                                          settings ? "compressed-tensors" : "safetensors",
                                          r->decoder->family->model_type, r->decoder->blocks);
    PTQ_TRY_MEMORY(model->description, err);
    return ptq_decoder_build(r->decoder, model, err);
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
