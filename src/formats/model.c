#include "formats/model.h"

#include "base/lookalike.h"
#include "base/mapping.h"
#include "formats/onnx/onnx.h"
#include "formats/tflite/tflite.h"

#include <stdlib.h>
#include <string.h>

typedef struct format_entry {
    ptq_format format;
    bool (*recognizes)(ptq_bytes file);
    /* Finds the file in `model->files`, and sets the description, the graph and the source. */
    ptq_status (*read)(ptq_model *model, const char *signature, ptq_error *err);
    ptq_status (*write)(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                        const char *path, ptq_error *err);
} format_entry;

/* ONNX has no magic number, so it comes last. */
static const format_entry formats[] = {
    {PTQ_FORMAT_TFLITE, ptq_tflite_recognizes, ptq_tflite_read, ptq_tflite_write},
    {PTQ_FORMAT_ONNX, ptq_onnx_recognizes, ptq_onnx_read, ptq_onnx_write},
};

static ptq_status refuse_unknown(ptq_bytes file, ptq_error *err)
{
    const char *kind = ptq_lookalike(file);

    PTQ_TRY(ptq_refuse_failed_download(file, PTQ_ERR_MODEL, err));
    if (kind)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it is %s, not a model in a known format; unpack it if it holds one, or "
                        "export the model to ONNX",
                        kind);
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "it is not a model in a known format; check the path, or export it to ONNX");
}

static ptq_status read_content(ptq_model *model, const char *signature, ptq_error *err)
{
    const ptq_bytes file = model->files.items[0];

    for (size_t i = 0; i < PTQ_COUNT(formats); i++) {
        if (formats[i].recognizes(file)) {
            model->format = formats[i].format;
            return formats[i].read(model, signature, err);
        }
    }
    return refuse_unknown(file, err);
}

static ptq_status read_file(ptq_model *model, const char *path, const char *signature,
                            ptq_error *err)
{
    model->path = ptq_arena_text(&model->arena, path, strlen(path));
    PTQ_TRY_MEMORY(model->path, err);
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
    ptq_arena_free(&model->arena);
    free(model);
}

uint64_t ptq_model_bytes(const ptq_model *model)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < model->files.count; i++)
        bytes += model->files.items[i].size;
    return bytes;
}

ptq_status ptq_model_write(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                           const char *path, ptq_error *err)
{
    const format_entry *entry = formats;

    while (entry->format != model->format)
        entry++;
    return entry->write(model, graph, target, path, err);
}
