#include "base/files/mapping.h"
#include "base/files/output.h"
#include "base/json.h"
#include "formats/safetensors/checkpoint.h"
#include "formats/safetensors/config.h"
#include "formats/safetensors/container.h"
#include "formats/safetensors/kv_cache.h"
#include "formats/safetensors/pooling.h"
#include "formats/safetensors/settings.h"
#include "tensor/convert.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CONFIG_FILE "config.json"
#define WEIGHTS_FILE "model.safetensors"

/* What goes along unchanged, where the model has it. */
static const char *const companions[] = {
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "tokenizer_config.json",
    "vocab.txt",
    "sentencepiece.bpe.model",
    PTQ_MODULES_FILE,
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
};

static bool is_ours(const char *name)
{
    static const char *const others[] = {".",          "..",        CONFIG_FILE,
                                         WEIGHTS_FILE, "1_Pooling", "1_LogitScore"};

    for (size_t i = 0; i < PTQ_COUNT(companions); i++)
        if (strcmp(name, companions[i]) == 0 ||
            (i < PTQ_COUNT(others) && strcmp(name, others[i]) == 0))
            return true;
    return false;
}

ptq_status ptq_checkpoint_accepts(const ptq_model *model, ptq_error *err)
{
    const ptq_decoder_family *family = ((const ptq_decoder *)model->source)->family;

    if ((!family->joined.down || family->joined.is_optional) && !family->stores_transposes)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "compressed-tensors holds only Linear modules, and %s's %s is none; give an "
                    "output that ends in .gguf",
                    family->model_type, family->joined.down ? family->joined.gate_up : "Conv1D");
}

ptq_status ptq_checkpoint_may_replace(const char *path, ptq_error *err)
{
    DIR *folder = opendir(path);
    ptq_status status = PTQ_OK;

    if (!folder && errno == ENOENT)
        return PTQ_OK;
    if (!folder && errno == ENOMEM)
        return ptq_no_memory(err);
    if (!folder)
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "%s: compressed-tensors is written as a folder, and this is none: %s; "
                        "choose another path",
                        path, strerror(errno));
    for (const struct dirent *entry = readdir(folder); entry && !status; entry = readdir(folder))
        if (!is_ours(entry->d_name))
            status = ptq_fail(err, PTQ_ERR_USAGE,
                              "%s: the output replaces the whole folder, which holds '%s'; move "
                              "that away, or choose another path",
                              path, entry->d_name);
    closedir(folder);
    return status;
}

typedef struct writer {
    const char *source, *folder;
    ptq_arena *arena;
    ptq_decoder decoder;
    ptq_tensor_list tensors;
    bool rounds_cache;
} writer;

static ptq_status write_file(const writer *w, const char *name, ptq_bytes content, ptq_error *err)
{
    const char *path = ptq_arena_printf(w->arena, "%s/%s", w->folder, name);
    ptq_sink sink;

    PTQ_TRY_MEMORY(path, err);
    PTQ_TRY(ptq_sink_open(&sink, path, err));
    ptq_sink_write(&sink, content.data, content.size);
    return ptq_sink_close(&sink, err);
}

static ptq_status copy_companion(const writer *w, const char *name, ptq_error *err)
{
    ptq_bytes file;

    PTQ_TRY(ptq_folder_map(w->source, name, false, &file, err));

    const ptq_status status = file.data ? write_file(w, name, file, err) : PTQ_OK;
    ptq_file_unmap(&file);
    return status;
}

static ptq_status make_folder(const char *path, ptq_error *err)
{
    if (mkdir(path, 0777) == 0)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_IO, "cannot make the folder: %s; check the space on the disk",
                    strerror(errno));
}

static ptq_status copy_pooling(const writer *w, const char *folder, ptq_error *err)
{
    const char *path = ptq_arena_printf(w->arena, "%s/%s", w->folder, folder);
    const char *name = ptq_arena_printf(w->arena, "%s/" CONFIG_FILE, folder);

    PTQ_TRY_MEMORY(path && name, err);
    PTQ_TRY(make_folder(path, err));
    return copy_companion(w, name, err);
}

static bool has_4_bit_floats(const ptq_decoder *decoder)
{
    for (size_t i = 0; i < decoder->modules.count; i++) {
        const ptq_storage *storage = decoder->modules.items[i].quantized.storage;

        if (storage && ptq_storage_is_fp4(storage))
            return true;
    }
    return false;
}

static ptq_status write_config_from(const writer *w, json_t *config, ptq_error *err)
{
    json_t *settings;

    PTQ_TRY(ptq_compressed_describe(&w->decoder, w->rounds_cache, &settings, err));
    json_object_del(config, "quantization_config");
    if (settings && json_object_set_new(config, "quantization_config", settings) != 0)
        return ptq_no_memory(err);
    /* A runtime that goes by this key alone would pass over a head with weights of its own. */
    if (!w->decoder.tied && !w->decoder.pooling.type &&
        ptq_settings_flag((ptq_settings){config, w->decoder.family}, "tie_word_embeddings") &&
        json_object_set_new(config, "tie_word_embeddings", json_false()) != 0)
        return ptq_no_memory(err);
    /* compressed-tensors unpacks those to bfloat16, whatever type the rest of the model has. */
    if (has_4_bit_floats(&w->decoder)) {
        json_object_del(config, "torch_dtype");
        if (json_object_set_new(config, "dtype", json_string("bfloat16")) != 0)
            return ptq_no_memory(err);
    }

    ptq_buffer text = {0};
    ptq_json_encode(config, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15), &text);

    const ptq_bytes bytes = {(const uint8_t *)text.data, text.size};
    const ptq_status status =
        text.failed ? ptq_no_memory(err) : write_file(w, CONFIG_FILE, bytes, err);
    ptq_buffer_free(&text);
    return status;
}

static ptq_status write_config(const writer *w, ptq_error *err)
{
    json_t *config;
    ptq_bytes file;

    PTQ_TRY(ptq_folder_map(w->source, CONFIG_FILE, true, &file, err));

    ptq_status status = ptq_json_parse(file, 0, &config, err);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s/" CONFIG_FILE, w->source);
    status = ptq_config_unwrap(&config, &w->decoder, err);
    if (status == PTQ_OK)
        status = write_config_from(w, config, err);
    json_decref(config);
    return status;
}

static ptq_status add(writer *w, const ptq_module *module, const char *suffix,
                      const ptq_tensor *tensor, ptq_error *err)
{
    if (!tensor->type)
        return PTQ_OK;

    const char *name = ptq_arena_printf(w->arena, "%s%s", module->name, suffix);
    PTQ_TRY_MEMORY(name, err);
    PTQ_PUSH(w->tensors, w->arena, err, (ptq_named_tensor){name, .tensor = *tensor});
    return PTQ_OK;
}

static ptq_status add_number(writer *w, const ptq_module *module, const char *suffix,
                             ptq_dtype type, double number, ptq_error *err)
{
    ptq_tensor tensor = {.type = type, .shape = {1, {1}}};

    PTQ_TRY(ptq_tensor_alloc(&tensor, w->arena, err));
    ptq_element_set_real(tensor.data, type, 0, number);
    return add(w, module, suffix, &tensor, err);
}

/* A global scale divides, and the grid's levels are doubled. */
static ptq_status add_fixed_scales(writer *w, const ptq_module *module, ptq_error *err)
{
    const ptq_qmatrix *matrix = &module->quantized;
    const ptq_input_rounding *input = &matrix->input;

    if (matrix->scales.type == PTQ_F8E4M3)
        PTQ_TRY(add_number(w, module, ".weight_global_scale", PTQ_F32,
                           0.5 / matrix->grid.matrix_scale, err));
    if (input->asymmetric)
        PTQ_TRY(add_number(w, module, ".input_zero_point", PTQ_I8, input->zero, err));
    if (input->scale == 0)
        return PTQ_OK;
    return input->dynamic
               ? add_number(w, module, ".input_global_scale", PTQ_F32, 1 / input->scale, err)
               : add_number(w, module, ".input_scale", PTQ_F32, input->scale, err);
}

static ptq_status add_module(writer *w, const ptq_module *module, ptq_error *err)
{
    const ptq_qmatrix *matrix = &module->quantized;
    const ptq_shape shape = ptq_module_shape(module);
    ptq_tensor dims = {.type = PTQ_I64, .shape = {1, {2}}};

    PTQ_TRY(add(w, module, ptq_module_suffix(module), &module->weights, err));
    PTQ_TRY(add(w, module, ".bias", &module->bias, err));
    PTQ_TRY(add(w, module, ".weight_scale", &matrix->scales, err));
    PTQ_TRY(add(w, module, ".weight_zero_point", &matrix->zeros, err));
    PTQ_TRY(add_fixed_scales(w, module, err));
    if (matrix->codes.type != PTQ_I32)
        return add(w, module, matrix->codes.type == PTQ_U8 ? ".weight_packed" : ".weight",
                   &matrix->codes, err);
    PTQ_TRY_MEMORY(dims.data = ptq_arena_copy(w->arena, shape.dims, ptq_tensor_bytes(&dims)), err);
    PTQ_TRY(add(w, module, ".weight_shape", &dims, err));
    return add(w, module, ".weight_packed", &matrix->codes, err);
}

/* A transform leaves float32, and runtimes would round that to the model's type. */
static ptq_status restore_type(const writer *w, const ptq_tensor *source, ptq_tensor *tensor,
                               ptq_error *err)
{
    if (!tensor->type || tensor->type == source->type)
        return PTQ_OK;
    return ptq_tensor_load(tensor, source->type, w->arena, tensor, err);
}

ptq_status ptq_checkpoint_write(const ptq_model *model, ptq_graph *graph, const char *path,
                                ptq_error *err)
{
    writer w = {.source = model->path, .folder = path, .arena = graph->arena};
    const char *weights = ptq_arena_printf(w.arena, "%s/" WEIGHTS_FILE, path);

    PTQ_TRY_MEMORY(weights, err);
    PTQ_TRY(ptq_decoder_from_graph(model, graph, &w.decoder, err));
    PTQ_TRY(make_folder(path, err));
    PTQ_TRY(ptq_kv_cache_list(graph, &w.tensors, err));
    w.rounds_cache = w.tensors.count;
    PTQ_TRY(write_config(&w, err));
    for (size_t i = 0; i < PTQ_COUNT(companions); i++)
        PTQ_TRY(copy_companion(&w, companions[i], err));
    if (w.decoder.pooling.folder)
        PTQ_TRY(copy_pooling(&w, w.decoder.pooling.folder, err));
    for (size_t i = 0; i < w.decoder.modules.count - w.decoder.tied; i++) {
        const ptq_module *source = &((const ptq_decoder *)model->source)->modules.items[i];
        ptq_module *module = &w.decoder.modules.items[i];

        if (module->is_derived)
            continue;
        PTQ_TRY(restore_type(&w, &source->weights, &module->weights, err));
        PTQ_TRY(restore_type(&w, &source->bias, &module->bias, err));
        PTQ_TRY(add_module(&w, module, err));
    }
    for (size_t i = 0; i < w.decoder.carried.count; i++)
        PTQ_PUSH(w.tensors, w.arena, err, *w.decoder.carried.items[i]);
    return ptq_safetensors_write(weights, w.tensors.items, w.tensors.count, err);
}
