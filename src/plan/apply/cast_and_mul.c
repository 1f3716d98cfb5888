/* Weights as a Cast of their codes and a Mul by their scales. Runtimes compute these once as they
 * load, where they keep a DequantizeLinear for every run. */
#include "plan/apply/applying.h"

typedef struct shapes {
    ptq_shape codes, scales;
} shapes;

/* Shapes in which the scales broadcast over the codes. */
static shapes shapes_for(const ptq_qmatrix *weights, const ptq_shape *wanted)
{
    const ptq_qtype *type = &weights->type;
    shapes found = {.codes = *wanted};

    if (type->kind == PTQ_PER_BLOCK) { /* a grouped ConvTranspose: each group has an axis */
        const int64_t *parts = weights->order.parts.dims;

        return (shapes){{4, {parts[0], parts[3], parts[1], parts[2]}},
                        {4, {parts[0], 1, parts[1], 1}}};
    }
    if (type->kind == PTQ_PER_TENSOR)
        return found;
    if (weights->codes.shape.rank < wanted->rank) { /* rows of a recurrent layer, by direction */
        found.scales = *wanted;
        found.scales.dims[wanted->rank - 1] = 1;
        return found;
    }
    found.scales.rank = wanted->rank - type->axis;
    for (int axis = 0; axis < found.scales.rank; axis++)
        found.scales.dims[axis] = axis ? 1 : (int64_t)type->count;
    return found;
}

ptq_status ptq_apply_cast_and_mul(ptq_applying *a, const ptq_value *original,
                                  const ptq_qmatrix *weights, ptq_use place, ptq_error *err)
{
    const ptq_shape *wanted = &original->constant->shape;
    const ptq_qtype *type = &weights->type;
    const shapes stored = shapes_for(weights, wanted);
    ptq_node *node = place.node;
    ptq_tensor codes = weights->codes;
    ptq_constants *rounded, *factors;
    ptq_value *inputs[2], *real;

    codes.shape = stored.codes;
    PTQ_TRY(ptq_apply_constants(a, weights, PTQ_AS_ROUNDED, &rounded, err));
    if (!rounded->codes)
        PTQ_TRY(ptq_constant_derive(a->graph, original->name, "_q", &codes, &rounded->codes, err));
    PTQ_TRY(ptq_apply_constants(a, weights, PTQ_AS_FACTORS, &factors, err));
    if (!factors->scales)
        PTQ_TRY(ptq_constant_convert(a->graph, original->name, "_s",
                                     (ptq_tensor){.type = PTQ_F32, .shape = stored.scales},
                                     type->scales, PTQ_F32, &factors->scales, err));

    PTQ_TRY(ptq_value_derive(a->graph, original->name, "_c", &inputs[0], err));
    PTQ_TRY(ptq_cast_insert(node->graph, node, rounded->codes, PTQ_F32, inputs[0], err));
    inputs[1] = factors->scales;
    PTQ_TRY(ptq_value_derive(a->graph, original->name, "_d", &real, err));
    PTQ_TRY(ptq_node_insert_call(node->graph, node, "Mul", inputs, 2, real, NULL, err));
    if (!ptq_shape_equal(&stored.codes, wanted)) {
        const ptq_tensor dims = {PTQ_I64, {1, {wanted->rank}}, .data = (void *)wanted->dims};

        PTQ_TRY(ptq_constant_derive(a->graph, original->name, "_n", &dims, &inputs[1], err));
        PTQ_TRY(ptq_apply_step(node, "Reshape", inputs[1], &real, err));
    }
    if (type->expressed != PTQ_F32) /* a runtime may have no Mul in float16 to compute them with */
        PTQ_TRY(ptq_apply_cast(node, type->expressed, &real, err));
    return ptq_node_set_input(node, place.slot, real, err);
}
