#include "base/files/mapping.h"
#include "formats/decoder/decoder.h"
#include "formats/gguf/by_name.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/hyperparameters.h"
#include "formats/gguf/parts.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

bool ptq_gguf_recognizes(ptq_bytes file)
{
    return file.size >= 4 && memcmp(file.data, "GGUF", 4) == 0;
}

/* A later part has only tensors, and its own number. */
static ptq_status parse_part(ptq_bytes file, ptq_gguf_part wanted, ptq_gguf *gguf, ptq_arena *arena,
                             ptq_error *err)
{
    ptq_gguf part = {.tensors = gguf->tensors};

    if (!ptq_gguf_recognizes(file))
        return ptq_fail(err, PTQ_ERR_MODEL, "it is not GGUF; download it again");
    PTQ_TRY(ptq_gguf_parse(file, &part, arena, err));
    gguf->tensors = part.tensors;
    if (ptq_gguf_number(&part, "split", "no", NAN) != (double)(wanted.number - 1) ||
        ptq_gguf_number(&part, "split", "count", NAN) != (double)wanted.count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it is not the part that its name says; download it again");
    return PTQ_OK;
}

static ptq_status read_other_parts(ptq_model *model, ptq_gguf *gguf, ptq_error *err)
{
    const double count = ptq_gguf_number(gguf, "split", "count", 1);
    ptq_gguf_part part = ptq_gguf_part_of(model->path);

    if (!(count > 1))
        return PTQ_OK;
    if (ptq_gguf_number(gguf, "split", "no", 0) != 0 || part.number != 1 ||
        (double)part.count != count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it is one part of a split model; give the first, under a name that ends "
                        "in -00001-of-%05.0f.gguf",
                        count);
    while (part.number++ < part.count) {
        const char *path = ptq_gguf_part_path(model->path, part.number, &model->arena);

        PTQ_TRY_MEMORY(path, err);
        PTQ_PUSH(model->data_paths, &model->arena, err, path);
        PTQ_PUSH(model->files, &model->arena, err, (ptq_bytes){0});

        ptq_bytes *file = &model->files.items[model->files.count - 1];
        PTQ_TRY(ptq_file_map(path, PTQ_ERR_MODEL, file, err));
        PTQ_TRY_AT(parse_part(*file, part, gguf, &model->arena, err), err, "%s", path);
    }
    return PTQ_OK;
}

static ptq_status read_floats(const ptq_tensor_set *set, const ptq_decoder *d,
                              const ptq_module *module, const char *stem, const char *suffix,
                              ptq_shape shape, ptq_tensor *tensor, ptq_error *err)
{
    PTQ_TRY(ptq_tensor_set_take_floats(set, stem, suffix, ptq_module_gguf_shape(d, module, shape),
                                       tensor, err));
    *tensor = ptq_tensor_part(tensor, shape, module->expert);
    return PTQ_OK;
}

/* llama.cpp's converter may leave each expert's gate and up in one matrix. */
static const ptq_named_tensor *find_joined(const ptq_tensor_set *set, const ptq_decoder *d,
                                           const ptq_module *module)
{
    char name[48];

    if (!ptq_module_is_expert(d, module) || module->role == PTQ_DOWN)
        return NULL;
    snprintf(name, sizeof name, "blk.%zu.ffn_gate_up_exps", module->block);
    return ptq_tensor_set_take(set, name, ".weight");
}

/* Each expert has `parts` matrices in the tensor, of which number `part` is the module's. */
static ptq_status read_codes(const ptq_named_tensor *weights, const ptq_decoder *d, size_t part,
                             size_t parts, ptq_module *module, ptq_error *err)
{
    const ptq_shape *found = &weights->tensor.shape;
    const ptq_shape own = {2, {(int64_t)module->rows, found->dims[found->rank - 1]}};
    const ptq_shape wanted = ptq_module_gguf_shape(
        d, module, (ptq_shape){2, {(int64_t)parts * own.dims[0], own.dims[1]}});

    if (!ptq_shape_equal(found, &wanted))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "tensor '%s' has a shape that does not fit the model's settings; convert "
                        "the model anew",
                        weights->name);
    module->quantized = (ptq_qmatrix){
        weights->storage, module->rows, module->columns,
        .codes = ptq_tensor_part(&weights->tensor, own, module->expert * parts + part)};
    PTQ_TRY_AT(ptq_qmatrix_verify(&module->quantized, err), err, "tensor '%s'", weights->name);
    return PTQ_OK;
}

static ptq_status read_half(const ptq_tensor_set *set, const ptq_named_tensor *joined,
                            const ptq_decoder *d, ptq_module *module, ptq_error *err)
{
    const ptq_shape shape = {
        3, {(int64_t)d->experts.count, 2 * (int64_t)module->rows, (int64_t)module->columns}};
    const size_t half = module->role == PTQ_UP;

    if (joined->storage)
        return read_codes(joined, d, half, 2, module, err);
    PTQ_TRY(ptq_tensor_set_take_floats(set, joined->name, "", shape, &module->weights, err));
    module->weights =
        ptq_tensor_part(&module->weights, ptq_module_shape(module), 2 * module->expert + half);
    return PTQ_OK;
}

static ptq_status read_module(const ptq_tensor_set *set, const ptq_decoder *d, ptq_module *module,
                              ptq_error *err)
{
    const char *name =
        module->role == PTQ_HEAD && d->tied ? d->modules.items->gguf_name : module->gguf_name;
    const ptq_named_tensor *weights =
        ptq_tensor_set_take(set, name, ptq_module_gguf_suffix(module));
    const bool takes_bias =
        module->columns ? !ptq_role_is_table(module->role) : d->family->has_layer_norms;

    if (takes_bias && ptq_tensor_set_take(set, module->gguf_name, ".bias"))
        PTQ_TRY(read_floats(set, d, module, module->gguf_name, ".bias",
                            (ptq_shape){1, {(int64_t)module->rows}}, &module->bias, err));
    if (!weights && find_joined(set, d, module))
        return read_half(set, find_joined(set, d, module), d, module, err);
    /* llama.cpp's tools drop an axis of length 1. */
    if (weights && module->rows == 1 && module->columns && weights->tensor.shape.rank == 1) {
        PTQ_TRY(ptq_tensor_set_take_floats(set, name, ".weight",
                                           (ptq_shape){1, {(int64_t)module->columns}},
                                           &module->weights, err));
        module->weights.shape = ptq_module_shape(module);
        return PTQ_OK;
    }
    if (!weights || !weights->storage || !module->columns)
        return read_floats(set, d, module, name, ptq_module_gguf_suffix(module),
                           ptq_module_shape(module), &module->weights, err);
    return read_codes(weights, d, 0, 1, module, err);
}

static ptq_status read_decoder(ptq_model *model, const ptq_gguf *gguf, ptq_error *err)
{
    ptq_decoder *d;

    PTQ_NEW(d, &model->arena, 1, err);
    PTQ_TRY(ptq_gguf_read_hyperparameters(gguf, d, &model->arena, err));
    PTQ_TRY(ptq_decoder_list_modules(d, gguf->tensors.all.count, &model->arena, err));
    for (size_t i = 0; i < d->modules.count; i++)
        PTQ_TRY(read_module(&gguf->tensors, d, &d->modules.items[i], err));
    if (d->borrowing_blocks) /* the first files have these for such blocks too */
        ptq_tensor_set_pass_over(&gguf->tensors, "blk.*.attn_[kv][._]*");
    PTQ_TRY(ptq_tensor_set_refuse_rest(&gguf->tensors, err));

    model->description = ptq_arena_printf(&model->arena, "GGUF, %s with %zu blocks",
                                          d->family->gguf.architecture, d->blocks);
    PTQ_TRY_MEMORY(model->description, err);
    PTQ_TRY(ptq_decoder_build(d, model, err));
    PTQ_EACH_NODE (node, model->graph)
        if (node->source)
            node->other_name = ((const ptq_module *)node->source)->gguf_name;
    return PTQ_OK;
}

ptq_status ptq_gguf_read(ptq_model *model, const char *signature, ptq_error *err)
{
    ptq_gguf *gguf;

    (void)signature;
    PTQ_NEW(gguf, &model->arena, 1, err);
    model->gguf = gguf;
    PTQ_TRY(ptq_gguf_parse(model->files.items[0], gguf, &model->arena, err));
    PTQ_TRY(read_other_parts(model, gguf, err));

    const ptq_status status = read_decoder(model, gguf, err);
    PTQ_TRY(status == PTQ_ERR_MODEL ? ptq_gguf_read_by_name(model, err) : status);
    for (size_t i = 0; i < model->files.count; i++)
        ptq_file_release(model->files.items[i]);
    return PTQ_OK;
}
