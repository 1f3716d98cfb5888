#include "base/files/mapping.h"
#include "formats/decoder/decoder.h"
#include "formats/gguf/by_name.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/parts.h"

#include <math.h>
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

static ptq_status find_family(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    const char *architecture = ptq_gguf_text(gguf, "general", "architecture", "");

    for (d->family = ptq_decoder_families; d->family->architecture; d->family++)
        if (strcmp(architecture, d->family->architecture) == 0)
            return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "the architecture '%s' is not supported; %s are",
                    architecture, ptq_decoder_family_names(true, &(char[256]){0}));
}

/* A `fallback` of 0 makes the key a must. */
static ptq_status read_size(const ptq_gguf *gguf, const ptq_decoder *d, const char *name,
                            size_t fallback, size_t *size, ptq_error *err)
{
    const double value = ptq_gguf_number(gguf, d->family->architecture, name, (double)fallback);

    if (!(value >= 1 && value <= INT32_MAX))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "%s.%s is missing or impossible; convert the model anew",
                        d->family->architecture, name);
    *size = (size_t)value;
    return PTQ_OK;
}

static ptq_status read_sizes(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    const ptq_named_tensor *table = ptq_tensor_set_take(&gguf->tensors, "token_embd", ".weight");

    d->vocabulary = table ? (size_t)table->tensor.shape.dims[0] : 1;
    PTQ_TRY(read_size(gguf, d, "block_count", 0, &d->blocks, err));
    PTQ_TRY(read_size(gguf, d, "context_length", 0, &d->context, err));
    PTQ_TRY(read_size(gguf, d, "embedding_length", 0, &d->width, err));
    PTQ_TRY(read_size(gguf, d, "feed_forward_length", 0, &d->mlp_width, err));
    PTQ_TRY(read_size(gguf, d, "attention.head_count", 0, &d->heads, err));
    PTQ_TRY(read_size(gguf, d, "attention.head_count_kv", d->heads, &d->key_heads, err));
    return read_size(gguf, d, "attention.key_length", d->width / d->heads, &d->head_size, err);
}

static ptq_status read_rope(const ptq_gguf *gguf, ptq_decoder *d, ptq_arena *arena, ptq_error *err)
{
    const char *prefix = d->family->architecture;
    const char *scaling = ptq_gguf_text(gguf, prefix, "rope.scaling.type", "linear");
    const double head_size = (double)d->head_size;
    ptq_tensor divisors;

    d->rope_base = ptq_gguf_number(gguf, prefix, "rope.freq_base", 10000);
    d->rope_stretch = 1;
    if (strcmp(scaling, "linear") == 0)
        d->rope_stretch = ptq_gguf_number(gguf, prefix, "rope.scaling.factor", 1);
    else if (strcmp(scaling, "none") != 0)
        return ptq_fail(err, PTQ_ERR_MODEL, "rope.scaling.type %s is not supported", scaling);
    if (ptq_gguf_number(gguf, prefix, "rope.dimension_count", head_size) != head_size)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "a rope.dimension_count other than the heads' size is not supported");
    if (!ptq_tensor_set_take(&gguf->tensors, "rope_freqs", ".weight"))
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_set_take_floats(&gguf->tensors, "rope_freqs", ".weight",
                                       (ptq_shape){1, {(int64_t)d->head_size / 2}}, &divisors,
                                       err));
    PTQ_TRY(ptq_tensor_load(&divisors, PTQ_F32, arena, &divisors, err));
    d->rope_divisors = divisors.data;
    return PTQ_OK;
}

static ptq_status read_module(const ptq_tensor_set *set, const char *name, ptq_module *module,
                              ptq_error *err)
{
    const ptq_named_tensor *weights = ptq_tensor_set_take(set, name, ".weight");
    const bool multiplies = module->columns && module->role != PTQ_EMBEDDING;

    if (multiplies && ptq_tensor_set_take(set, module->gguf_name, ".bias"))
        PTQ_TRY(ptq_tensor_set_take_floats(set, module->gguf_name, ".bias",
                                           (ptq_shape){1, {(int64_t)module->rows}}, &module->bias,
                                           err));
    if (!weights || !weights->storage || !module->columns)
        return ptq_tensor_set_take_floats(set, name, ".weight", ptq_module_shape(module),
                                          &module->weights, err);
    module->quantized =
        (ptq_qmatrix){weights->storage, module->rows, module->columns, .codes = weights->tensor};
    PTQ_TRY_AT(ptq_qmatrix_verify(&module->quantized, err), err, "tensor '%s'", weights->name);
    return PTQ_OK;
}

static ptq_status read_multipliers(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    const char *prefix = d->family->architecture;

    d->multipliers = (ptq_multipliers){ptq_gguf_number(gguf, prefix, "embedding_scale", 0),
                                       ptq_gguf_number(gguf, prefix, "residual_scale", 0),
                                       ptq_gguf_number(gguf, prefix, "attention.scale", 0),
                                       ptq_gguf_number(gguf, prefix, "logit_scale", 0)};
    if (ptq_gguf_number(gguf, prefix, "rope.scaling.finetuned", 1) == 0)
        return ptq_fail(err, PTQ_ERR_MODEL, "a Granite without rotary positions is not supported");
    return PTQ_OK;
}

static ptq_status read_decoder(ptq_model *model, const ptq_gguf *gguf, ptq_error *err)
{
    ptq_decoder *d;

    PTQ_NEW(d, &model->arena, 1, err);
    PTQ_TRY(find_family(gguf, d, err));
    PTQ_TRY(read_sizes(gguf, d, err));
    PTQ_TRY(read_rope(gguf, d, &model->arena, err));
    if (d->family->has_multipliers)
        PTQ_TRY(read_multipliers(gguf, d, err));
    d->epsilon =
        ptq_gguf_number(gguf, d->family->architecture, "attention.layer_norm_rms_epsilon", NAN);
    d->interleaved = d->family->interleaves;
    d->tied = !ptq_tensor_set_take(&gguf->tensors, "output", ".weight");
    PTQ_TRY(ptq_decoder_list_modules(d, gguf->tensors.all.count, &model->arena, err));
    for (size_t i = 0; i < d->modules.count; i++) {
        ptq_module *module = &d->modules.items[i];
        const ptq_module *owner = module->role == PTQ_HEAD && d->tied ? d->modules.items : module;

        PTQ_TRY(read_module(&gguf->tensors, owner->gguf_name, module, err));
    }
    PTQ_TRY(ptq_tensor_set_refuse_rest(&gguf->tensors, err));

    model->description = ptq_arena_printf(&model->arena, "GGUF, %s with %zu blocks",
                                          d->family->architecture, d->blocks);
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
