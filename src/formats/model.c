#include "formats/model.h"

#include "base/files/mapping.h"
#include "base/files/memory_file.h"
#include "base/files/paths.h"
#include "formats/decoder/decoder.h"
#include "formats/gguf/gguf.h"
#include "formats/onnx/onnx.h"
#include "formats/safetensors/checkpoint.h"
#include "formats/tflite/tflite.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const ptq_format_facts ptq_formats[] = {
    [PTQ_FORMAT_ONNX] = {"ONNX", "onnx", .skips_half_steps = true},
    [PTQ_FORMAT_TFLITE] = {"TFLite", .extension = "tflite"},
    [PTQ_FORMAT_CHECKPOINT] = {"safetensors", .is_decoder = true},
    [PTQ_FORMAT_GGUF] = {"GGUF", "gguf", .is_decoder = true},
};

typedef struct format_entry {
    ptq_format format;
    bool (*recognizes)(ptq_bytes file);
    /* Finds the file in `model->files`, and sets the description, the graph and the source. */
    ptq_status (*read)(ptq_model *model, const char *signature, ptq_error *err);
    ptq_status (*write)(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                        const char *path, ptq_error *err);
} format_entry;

/* ONNX has no magic number, and its text may spell another format's. So a whole ONNX file is
 * known first, and one that only starts like it last. */
static const format_entry formats[] = {
    {PTQ_FORMAT_ONNX, ptq_onnx_is_whole, ptq_onnx_read, ptq_onnx_write},
    {PTQ_FORMAT_GGUF, ptq_gguf_recognizes, ptq_gguf_read, ptq_gguf_write},
    {PTQ_FORMAT_TFLITE, ptq_tflite_recognizes, ptq_tflite_read, ptq_tflite_write},
    {PTQ_FORMAT_ONNX, ptq_onnx_recognizes, ptq_onnx_read, ptq_onnx_write},
};

static ptq_status read_content(ptq_model *model, const char *signature, ptq_error *err)
{
    const ptq_bytes file = model->files.items[0];

    for (size_t i = 0; i < PTQ_COUNT(formats); i++) {
        if (formats[i].recognizes(file)) {
            model->format = formats[i].format;
            return formats[i].read(model, signature, err);
        }
    }
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "it is not a model in a known format (ONNX, TFLite, GGUF or safetensors); "
                    "check the path and the download, or export it to ONNX");
}

static ptq_status read_folder(ptq_model *model, ptq_error *err)
{
    model->format = PTQ_FORMAT_CHECKPOINT;
    PTQ_TRY_AT(ptq_checkpoint_read(model, err), err, "%s", model->path);
    return PTQ_OK;
}

static ptq_status read_file(ptq_model *model, const char *path, const char *signature,
                            ptq_error *err)
{
    const char *dot = strrchr(path, '.');
    struct stat status;

    model->path = ptq_arena_text(&model->arena, path, strlen(path));
    PTQ_TRY_MEMORY(model->path, err);
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return read_folder(model, err);
    if (dot && strcmp(dot, ".safetensors") == 0)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "%s: it holds only the weights; give the checkpoint's folder", path);
    PTQ_PUSH(model->files, &model->arena, err, (ptq_bytes){0});
    PTQ_TRY(ptq_file_map(path, PTQ_ERR_MODEL, &model->files.items[0], err));
    PTQ_TRY_AT(read_content(model, signature, err), err, "%s", path);
    return PTQ_OK;
}

ptq_status ptq_model_read(const char *path, const char *signature, ptq_model **model,
                          ptq_error *err)
{
    ptq_model *made = calloc(1, sizeof *made);

    PTQ_TRY_MEMORY(made, err);
    const ptq_status status = read_file(made, path, signature, err);
    if (status == PTQ_OK)
        *model = made;
    else
        ptq_model_free(made);
    return status;
}

void ptq_model_free(ptq_model *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->files.count; i++)
        ptq_file_unmap(&model->files.items[i]);
    ptq_growing_file_close(&model->derived);
    ptq_arena_free(&model->arena);
    free(model);
}

/* The folder may hold a job's outputs too, such as a GGUF file and its reports. */
static bool is_part_of_checkpoint(const char *name)
{
    static const char *const patterns[] = {
        "*.safetensors",
        "*.index.json",
        "config.json",
        "*_config.json",
        "tokenizer.*",
        "vocab.*",
        "merges.txt",
        "added_tokens.json",
        "special_tokens_map.json",
        "chat_template.*",
        "README.md",
        "modules.json",
        "config_sentence_transformers.json",
        "sentencepiece.*",
    };

    for (size_t i = 0; i < PTQ_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static ptq_status add_path(const char *path, ptq_arena *arena, ptq_paths *files, ptq_error *err)
{
    PTQ_TRY_MEMORY(path, err);
    PTQ_PUSH(*files, arena, err, path);
    return PTQ_OK;
}

static ptq_status list_checkpoint(const char *path, ptq_arena *arena, ptq_paths *files,
                                  ptq_error *err)
{
    DIR *folder = opendir(path);
    ptq_status status = PTQ_OK;

    if (!folder)
        return errno == ENOMEM ? ptq_no_memory(err) : PTQ_OK;
    for (const struct dirent *entry = readdir(folder); entry && !status; entry = readdir(folder))
        if (is_part_of_checkpoint(entry->d_name))
            status =
                add_path(ptq_arena_printf(arena, "%s/%s", path, entry->d_name), arena, files, err);
    closedir(folder);
    return status;
}

ptq_status ptq_model_list_files(const char *path, ptq_arena *arena, ptq_paths *files,
                                ptq_error *err)
{
    PTQ_TRY(list_checkpoint(path, arena, files, err));

    ptq_model *model = calloc(1, sizeof *model);
    PTQ_TRY_MEMORY(model, err);

    const ptq_status read = read_file(model, path, NULL, err);
    ptq_status status = PTQ_OK;
    for (size_t i = 0; i < model->data_paths.count && !status; i++)
        status =
            add_path(ptq_arena_printf(arena, "%s", model->data_paths.items[i]), arena, files, err);
    ptq_model_free(model);
    return status ? status : read;
}

bool ptq_model_predicts_tokens(const ptq_model *model)
{
    return ptq_model_is_decoder(model) && !((const ptq_decoder *)model->source)->pooling.type;
}

bool ptq_model_is_decoder(const ptq_model *model)
{
    return ptq_formats[model->format].is_decoder;
}

bool ptq_writes_folder(const ptq_target *target)
{
    return !ptq_formats[target->format].extension;
}

uint64_t ptq_model_bytes(const ptq_model *model)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < model->files.count; i++)
        bytes += model->files.items[i].size;
    return bytes;
}

ptq_digest ptq_model_digest(const ptq_model *model)
{
    ptq_digest digest = {0};

    for (size_t i = 0; i < model->files.count; i++)
        ptq_digest_add_file(&digest, model->files.items[i], true);
    return digest;
}

static ptq_status refuse_conversion(const char *path, ptq_error *err)
{
    if (ptq_path_has_extension(path, ".onnx") || ptq_path_has_extension(path, ".tflite"))
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "%s: a checkpoint is not converted to that format; end the output in "
                        ".gguf, name a folder for compressed-tensors, or export the model first",
                        path);
    return PTQ_OK;
}

ptq_status ptq_model_may_write(const ptq_model *model, const ptq_target *target, const char *path,
                               ptq_error *err)
{
    if (ptq_formats[target->format].is_decoder && ptq_path_in_memory(path))
        return ptq_fail(err, PTQ_ERR_USAGE, "a checkpoint is only written to disk; set output");
    if (target->format == PTQ_FORMAT_CHECKPOINT) {
        PTQ_TRY_AT(ptq_checkpoint_accepts(model, err), err, "%s", model->path);
        PTQ_TRY(refuse_conversion(path, err));
        return ptq_checkpoint_may_replace(path, err);
    }
    if (target->format == PTQ_FORMAT_GGUF)
        PTQ_TRY_AT(ptq_gguf_accepts(model, path, err), err, "%s", model->path);
    return PTQ_OK;
}

ptq_status ptq_model_write(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                           const char *path, ptq_error *err)
{
    const format_entry *entry = formats;

    if (target->format == PTQ_FORMAT_CHECKPOINT)
        return ptq_checkpoint_write(model, graph, path, err);
    while (entry->format != target->format)
        entry++;
    return entry->write(model, graph, target, path, err);
}
