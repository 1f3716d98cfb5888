/* Signatures often share their weights. Were the others to keep them in float, quantizing one would
 * make the file larger, so they dequantize its codes instead. */
#include "formats/tflite/export/exporting.h"

static size_t count_of(const ptq_tflite_tensor *tensor)
{
    const ptq_shape shape = ptq_tflite_shape(tensor);

    return ptq_shape_valid(&shape) ? ptq_shape_count(&shape) : 0;
}

/* Folding, equalization and a refit may each have changed the weights for one signature alone.
 * Codes that are within a step of them on average are free of that. */
static bool still_stand_for(const ptq_tflite_tensor *codes, const ptq_tflite_tensor *floats)
{
    const ptq_tflite_quantization *type = &codes->quantization;
    const ptq_shape shape = ptq_tflite_shape(codes);
    const size_t count = count_of(codes),
                 inner = ptq_shape_span(&shape, type->axis + 1, shape.rank);
    double squares = 0;

    if (ptq_tflite_dtype(codes) != PTQ_I8 || ptq_tflite_dtype(floats) != PTQ_F32 ||
        floats->data.size < PTQ_SMALLEST_MAPPED || floats->data.size != count * sizeof(float))
        return false;
    for (size_t i = 0; i < count; i++) {
        const size_t step = i / inner % type->scales.count;
        const float weight = ptq_flat_float_at((ptq_flat_vector){floats->data.data, count}, i);
        const double miss = weight / ptq_flat_float_at(type->scales, step) +
                            (double)ptq_flat_long_at(type->zeros, step) -
                            (int8_t)codes->data.data[i];

        squares += miss * miss;
    }
    return squares < (double)count;
}

static const ptq_tflite_tensor *codes_for(const ptq_exporting *e, const ptq_tflite_tensor *tensor)
{
    const ptq_shape shape = ptq_tflite_shape(tensor);

    for (size_t i = 0; i < e->replacements.count; i++) {
        const ptq_exported_codes *known = &e->replacements.items[i];
        const ptq_tflite_tensor *codes = &known->codes;
        const ptq_shape own = ptq_tflite_shape(codes);

        if ((!known->original || known->original->data.data == tensor->data.data) &&
            count_of(tensor) == count_of(codes) &&
            (codes->quantization.scales.count == 1 || ptq_shape_equal(&shape, &own)) &&
            !tensor->is_variable && still_stand_for(codes, tensor))
            return codes;
    }
    return NULL;
}

/* Makes tensor `index` of `shared` the result of a DEQUANTIZE. */
static ptq_status dequantize_into(ptq_exporting *e, ptq_tflite_subgraph *shared, int32_t index,
                                  ptq_tflite_tensor codes, ptq_error *err)
{
    ptq_tflite_tensor *floats = &shared->tensors.items[index];
    int32_t *ends;

    PTQ_NEW(ends, e->arena, 2, err);
    ends[0] = (int32_t)shared->tensors.count;
    ends[1] = index;
    codes.name = NULL;
    codes.shape = floats->shape;
    floats->data = (ptq_bytes){0};
    PTQ_PUSH(shared->tensors, e->arena, err, codes);

    ptq_tflite_operator op = {
        .code = TFL_DEQUANTIZE, .inputs = {ends, 1}, .outputs = {ends + 1, 1}};
    op.version = ptq_tflite_version(e->target, shared, &op);
    PTQ_PUSH(shared->operators, e->arena, err, op);
    return PTQ_OK;
}

static ptq_status share_with(ptq_exporting *e, ptq_tflite_subgraph *other, ptq_error *err)
{
    ptq_tflite_subgraph shared = {
        .name = other->name, .inputs = other->inputs, .outputs = other->outputs};

    for (size_t i = 0; i < other->tensors.count; i++)
        PTQ_PUSH(shared.tensors, e->arena, err, other->tensors.items[i]);
    for (size_t i = 0; i < other->tensors.count; i++) {
        const ptq_tflite_tensor *codes = codes_for(e, &other->tensors.items[i]);

        if (codes)
            PTQ_TRY(dequantize_into(e, &shared, (int32_t)i, *codes, err));
    }
    for (size_t i = 0; i < other->operators.count; i++)
        PTQ_PUSH(shared.operators, e->arena, err, other->operators.items[i]);
    *other = shared;
    return PTQ_OK;
}

/* The scales of a table that is looked up as Mul(Cast(Gather(codes)), Gather(scales)), or NULL. */
static const ptq_tensor *row_scales(const ptq_node *gather)
{
    const ptq_tensor *codes = ptq_node_constant(gather, 0);
    const ptq_node *cast = ptq_sole_consumer(ptq_node_output(gather, 0));

    if (gather->source || !ptq_node_is(gather, "Gather") || !codes || codes->type != PTQ_I8 ||
        !ptq_node_is(cast, "Cast"))
        return NULL;
    const ptq_node *product = ptq_sole_consumer(cast->outputs.items[0]);
    const ptq_tensor *scales = ptq_node_constant(product->inputs.items[1]->producer, 0);
    return scales->type == PTQ_F32 ? scales : NULL;
}

/* In `made`, a table's codes and its scales are two plain tensors. */
static ptq_status list_tables(ptq_exporting *e, ptq_error *err)
{
    PTQ_EACH_NODE (node, e->graph) {
        const ptq_tensor *scales = row_scales(node);
        int64_t *zeros;

        if (!scales)
            continue;
        const size_t rows = ptq_tensor_count(scales);
        ptq_tflite_tensor codes = e->made.tensors.items[e->tensor_of[node->inputs.items[0]->id]];
        PTQ_NEW(zeros, e->arena, rows, err);
        codes.quantization =
            (ptq_tflite_quantization){.scales = {scales->data, rows}, .zeros = {zeros, rows}};
        PTQ_PUSH(e->replacements, e->arena, err, (ptq_exported_codes){NULL, codes});
    }
    return PTQ_OK;
}

ptq_status ptq_export_share_weights(ptq_exporting *e, ptq_error *err)
{
    const ptq_tflite_file *file = e->file;

    PTQ_TRY(list_tables(e, err));
    /* Micro would need memory for all the dequantized weights. */
    for (size_t i = 0; !e->target->integer_only && i < file->subgraphs.count; i++)
        if (!e->source->value_ids[i])
            PTQ_TRY(share_with(e, &file->subgraphs.items[i], err));
    return PTQ_OK;
}
