#include "formats/safetensors/decoded.h"

#include "storage/types/compressed_floats.h"
#include "tensor/minifloat.h"

typedef struct chosen_rows {
    const ptq_qmatrix *matrix;
    size_t first, step;
} chosen_rows;

static void fill_decoded(const void *context, size_t first, size_t count, void *rows)
{
    const chosen_rows *c = context;

    for (size_t i = 0; i < count; i++)
        ptq_float_row_decode(c->matrix, c->first + (first + i) * c->step, PTQ_BF16,
                             (uint16_t *)rows + i * c->matrix->columns);
}

static ptq_status decode(ptq_model *model, chosen_rows rows, ptq_tensor *floats, ptq_error *err)
{
    *floats = ptq_matrix_tensor(PTQ_BF16, rows.matrix->rows / rows.step, rows.matrix->columns);
    PTQ_TRY(ptq_model_derive(model, (ptq_row_source){fill_decoded, &rows}, floats, err));
    ptq_qmatrix_release(rows.matrix);
    return PTQ_OK;
}

ptq_status ptq_checkpoint_decode(ptq_model *model, ptq_error *err)
{
    ptq_decoder *decoder = (ptq_decoder *)model->source;
    bool changed = model->rounds_cache;

    for (size_t i = 0; model->format == PTQ_FORMAT_CHECKPOINT && i < decoder->modules.count; i++) {
        ptq_module *module = &decoder->modules.items[i];

        if (!module->quantized.rows || module->quantized.storage->family != &ptq_float_family)
            continue;
        PTQ_TRY(decode(model, (chosen_rows){&module->quantized, 0, 1}, &module->weights, err));
        module->quantized = (ptq_qmatrix){0};
        changed = true;
    }
    model->rounds_cache = false;
    return changed ? ptq_decoder_build(decoder, model, err) : PTQ_OK;
}

ptq_status ptq_mxfp4_stack_read(ptq_model *model, const ptq_tensor_set *set, const char *stem,
                                ptq_shape shape, ptq_every rows, ptq_tensor *matrix, ptq_error *err)
{
    const ptq_named_tensor *blocks = ptq_tensor_set_take(set, stem, "_blocks");
    const ptq_named_tensor *scales = ptq_tensor_set_take(set, stem, "_scales");
    const int64_t *dims = shape.dims;
    const ptq_shape wanted = {4,
                              {dims[0], dims[1], dims[2] / PTQ_MXFP4_BLOCK, PTQ_MXFP4_BLOCK / 2}};

    *matrix = (ptq_tensor){0};
    if (!blocks && !scales)
        return PTQ_OK;
    if (!blocks || !scales || !ptq_shape_equal(&blocks->tensor.shape, &wanted) ||
        ptq_tensor_count(&scales->tensor) != ptq_shape_span(&wanted, 0, 3))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "tensors '%s_blocks' and '%s_scales' do not hold %s weights in MXFP4; "
                        "download the model again",
                        stem, stem, ptq_shape_print(&shape).text);

    ptq_qmatrix stack = {ptq_storage_named("mxfp4"), ptq_shape_span(&shape, 0, 2), (size_t)dims[2],
                         .codes = blocks->tensor, .scales = scales->tensor};
    stack.codes.shape = (ptq_shape){2, {dims[0] * dims[1], dims[2] / 2}};
    stack.scales.shape = (ptq_shape){2, {dims[0] * dims[1], wanted.dims[2]}};
    PTQ_TRY_AT(ptq_qmatrix_verify(&stack, err), err, "tensor '%s'", blocks->name);
    return decode(model, (chosen_rows){&stack, (size_t)rows.first, (size_t)rows.step}, matrix, err);
}
