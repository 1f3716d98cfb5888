/* A layer in QDQ form: its rounded weights behind a DequantizeLinear, and its corrected bias. */
#include "plan/apply/applying.h"
#include "plan/layer_problem.h"
#include "rewrite/layer_edit.h"
#include "storage/codes.h"

/* The file keeps two codes to a byte, and the runtime folds the Cast as it loads. */
static ptq_status widen_codes(ptq_applying *a, ptq_node *node, ptq_value **codes, ptq_qtype **type,
                              ptq_error *err)
{
    *type = ptq_arena_copy(a->graph->arena, *type, sizeof **type);
    PTQ_TRY_MEMORY(*type, err);
    (*type)->storage = PTQ_I8;
    return ptq_apply_cast(node, PTQ_I8, codes, err);
}

ptq_status ptq_apply_weights(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                             bool widen_int4, ptq_error *err)
{
    const ptq_qmatrix *weights = ptq_plan_of(a->plan, planned->node)->weights;

    /* No axis of a grouped ConvTranspose's weights runs over its output channels. */
    if (planned->convolves && weights->type.kind == PTQ_PER_BLOCK)
        return ptq_apply_cast_and_mul(a, planned->weights, weights, (ptq_use){node, 1}, err);

    ptq_dequantized *view = ptq_apply_find_view(a, planned->weights, &weights->type, node);
    if (!view) {
        ptq_qtype *type = (ptq_qtype *)&weights->type;
        ptq_constants *shared; /* by the layers of other subgraphs */

        PTQ_TRY(ptq_apply_constants(a, weights, PTQ_AS_ROUNDED, &shared, err));
        if (!shared->codes)
            PTQ_TRY(ptq_apply_new_constant(a, planned, "_q", weights->codes, &shared->codes, err));

        ptq_value *codes = shared->codes;
        if (type->storage == PTQ_I4 && widen_int4)
            PTQ_TRY(widen_codes(a, node, &codes, &type, err));
        PTQ_TRY(ptq_apply_dequantize(a, planned->weights, codes, type, node, &view, err));
        view->type = &weights->type;
    }
    return ptq_node_set_input(node, 1, view->real, err);
}

/* After a MatMul too: a runtime that makes a Gemm of it and its Add leaves that in float unless the
 * bias is int32. */
static ptq_status apply_integer_bias(ptq_applying *a, const ptq_layer *planned, ptq_use place,
                                     const ptq_tensor *bias, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned->node);
    const ptq_qtype *weights = &chosen->weights->type;
    const ptq_value *given = ptq_node_input(place.node, place.slot);
    const char *stem = given ? given->name : planned->weights->name;
    ptq_arena *arena = a->graph->arena;
    ptq_tensor table = {.type = PTQ_I32, .shape = bias->shape};
    ptq_conversion conversion;
    ptq_value *codes, *real;
    ptq_qtype *type;

    PTQ_NEW(type, arena, 1, err);
    if (weights->kind == PTQ_PER_TENSOR)
        PTQ_TRY(ptq_qtype_per_tensor(type, PTQ_I32, 1, 0, arena, err));
    else
        PTQ_TRY(
            ptq_qtype_per_axis(type, PTQ_I32, bias->shape.rank - 1, weights->count, arena, err));
    for (size_t i = 0; i < type->count; i++)
        type->scales[i] = chosen->inputs[0]->scales[0] * weights->scales[i];
    PTQ_TRY(ptq_tensor_alloc(&table, arena, err));
    ptq_quantize_tensor(bias, type, &table);

    PTQ_TRY(ptq_constant_derive(a->graph, stem, given ? "_q" : "_b", &table, &codes, err));
    PTQ_TRY(ptq_value_derive(a->graph, stem, given ? "_d" : "_bd", &real, err));
    PTQ_TRY(ptq_conversion_create(a->graph, given ? stem : codes->name, type, &conversion, err));
    PTQ_TRY(ptq_conversion_insert(place.node->graph, place.node, PTQ_DEQUANTIZE, &conversion, codes,
                                  real, err));
    return ptq_node_set_input(place.node, place.slot, real, err);
}

/* An Add's constant keeps its rank, which may be that of the sum. */
static ptq_shape bias_shape(const ptq_layer *layer, ptq_use place)
{
    ptq_shape shape = {1, {0}};

    if (ptq_node_operation(place.node) == PTQ_ADDITION)
        shape = ptq_node_constant(place.node, place.slot)->shape;
    shape.rank = PTQ_MAX(shape.rank, 1);
    shape.dims[shape.rank - 1] = (int64_t)layer->rows;
    return shape;
}

ptq_status ptq_apply_bias(ptq_applying *a, const ptq_layer *planned, ptq_node *node, bool as_int32,
                          ptq_error *err)
{
    const float *values = ptq_plan_of(a->plan, planned->node)->bias;
    ptq_use place = ptq_layer_bias_place(a->plan, planned);
    ptq_tensor bias = {
        .type = PTQ_F32, .shape = bias_shape(planned, place), .data = (void *)values};

    if (!values)
        return PTQ_OK;
    place.node = place.node == planned->node ? node : ptq_sole_consumer(node->outputs.items[0]);
    if (as_int32)
        return apply_integer_bias(a, planned, place, &bias, err);
    PTQ_TRY(ptq_tensor_load(&bias, planned->weights->constant->type, a->graph->arena, &bias, err));
    return ptq_replace_constant(place.node, place.slot, &bias, err);
}

ptq_status ptq_apply_layer(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                           ptq_error *err)
{
    const bool as_int32 = ptq_plan_of(a->plan, planned->node)->mode == PTQ_STATIC &&
                          !a->plan->target->finishes_in_float;

    if (!as_int32)
        PTQ_TRY(ptq_apply_bias(a, planned, node, false, err));
    PTQ_TRY(ptq_apply_weights(a, planned, node, false, err));
    return as_int32 ? ptq_apply_bias(a, planned, node, true, err) : PTQ_OK;
}
