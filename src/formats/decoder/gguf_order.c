#include "formats/decoder/gguf_order.h"

#include "formats/decoder/derived.h"

#include <string.h>

/* The heads of values that share one of keys are neighbours in transformers, and in GGUF they take
 * turns. Each has `size` places. */
static size_t value_at_gguf_place(const ptq_linear_blocks *linear, size_t size, size_t place)
{
    const size_t head = place / size, keys = linear->keys.count;

    return (head % keys * (linear->values.count / keys) + head / keys) * size + place % size;
}

static size_t linear_row_at_gguf_place(const ptq_linear_blocks *linear, const ptq_module *module,
                                       size_t place)
{
    const size_t size = module->rows == linear->values.count ? 1 : linear->values.size;
    const size_t first =
        module->rows - linear->values.count * size; /* after any queries and keys */

    return place < first ? place : first + value_at_gguf_place(linear, size, place - first);
}

static bool shares_linear_keys(const ptq_decoder *decoder)
{
    return decoder->linear.values.count > decoder->linear.keys.count;
}

bool ptq_module_is_permuted(const ptq_decoder *decoder, const ptq_module *module)
{
    if (ptq_role_is_linear(module->role))
        return module->role < PTQ_LINEAR_NORM && shares_linear_keys(decoder);
    if (module->role == PTQ_QKV)
        return decoder->family->qkv_by_head;
    return decoder->family->gguf.interleaves &&
           (module->role == PTQ_QUERY || module->role == PTQ_KEY);
}

size_t ptq_row_at_gguf_place(const ptq_decoder *decoder, const ptq_module *module, size_t place)
{
    const size_t size = decoder->head_size, head = place / size, within = place % size;

    if (ptq_role_is_linear(module->role))
        return linear_row_at_gguf_place(&decoder->linear, module, place);
    if (module->role == PTQ_QKV)
        return (head % decoder->heads * 3 + head / decoder->heads) * size + within;
    return head * size + within % 2 * size / 2 + within / 2;
}

bool ptq_module_has_permuted_columns(const ptq_decoder *decoder, const ptq_module *module)
{
    return module->role == PTQ_LINEAR_OUT && shares_linear_keys(decoder);
}

size_t ptq_column_at_gguf_place(const ptq_decoder *decoder, size_t place)
{
    return value_at_gguf_place(&decoder->linear, decoder->linear.values.size, place);
}

typedef struct moving {
    const ptq_decoder *decoder;
    ptq_tensor stored;
} moving;

static void fill_moved(const void *context, size_t first, size_t count, void *rows)
{
    const moving *m = context;
    const size_t columns = (size_t)m->stored.shape.dims[1], size = ptq_dtype_size(m->stored.type);
    const size_t run = m->decoder->linear.values.size;

    for (size_t row = 0; row < count; row++)
        for (size_t place = 0; place < columns; place += run)
            memcpy((char *)rows + (row * columns + place) * size,
                   (const char *)m->stored.data +
                       ((first + row) * columns + ptq_column_at_gguf_place(m->decoder, place)) *
                           size,
                   run * size);
}

ptq_status ptq_model_take_gguf_columns(ptq_model *model, ptq_error *err)
{
    ptq_decoder *d = (ptq_decoder *)model->source;

    if (!ptq_model_is_decoder(model) || !shares_linear_keys(d) || d->linear.has_gguf_columns)
        return PTQ_OK;
    for (ptq_module *module = d->modules.items; module < d->modules.items + d->modules.count;
         module++) {
        const moving m = {d, module->weights};

        if (!ptq_module_has_permuted_columns(d, module))
            continue;
        if (!module->weights.type)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "'%s' is quantized already; start from the float model", module->name);
        PTQ_TRY(ptq_model_derive(model, (ptq_row_source){fill_moved, &m}, &module->weights, err));
        ptq_tensor_release(&m.stored);
    }
    d->linear.has_gguf_columns = true;
    return ptq_decoder_build(d, model, err);
}
