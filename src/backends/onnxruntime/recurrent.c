/* LSTM, GRU and RNN. The runtime has one integer kernel for them, an LSTM with dynamic activations.
 * The others compute in float. */
#include "ops/recurrent/recurrent.h"
#include "backends/onnxruntime/backend.h"

static const ptq_integer_rule dynamic_lstm = {.op = "LSTM", .role = PTQ_WEIGHTED};

/* Each row adds a scale and a zero point to the file, and each set two nodes with their names. */
static bool would_shrink(const ptq_node *node)
{
    enum { ROW_BYTES = 5, SET_BYTES = 384 };
    size_t before = 0, after = 0;

    for (size_t slot = PTQ_RNN_WEIGHTS; slot <= PTQ_RNN_RECURRENCE; slot++) {
        const ptq_tensor *weights = ptq_node_constant(node, slot);

        before += ptq_tensor_bytes(weights);
        after += ptq_tensor_count(weights) + ROW_BYTES * ptq_shape_span(&weights->shape, 0, 2) +
                 SET_BYTES;
    }
    return after < before;
}

static bool has_dynamic_kernel(const ptq_node *node, const ptq_scheme *scheme)
{
    return ptq_node_is(node, "LSTM") && !ptq_attr_int(node, "layout", 0) &&
           scheme->weights.type == PTQ_WEIGHTS_INT8 &&
           scheme->weights.granularity != PTQ_BY_BLOCK &&
           scheme->weights.symmetric != PTQ_ASYMMETRIC &&
           scheme->activations.type != PTQ_ACTIVATIONS_INT16;
}

void ptq_ort_choose_recurrent(const ptq_plan *plan, const ptq_node *node)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, node);
    ptq_scheme *scheme = &chosen->scheme;

    if (!would_shrink(node)) {
        chosen->reason = "its weights are so few that their scales would make the file larger";
        return;
    }
    if (scheme->weights.granularity == PTQ_BY_TENSOR)
        scheme->weights.symmetric = PTQ_SYMMETRIC;
    if (scheme->weights.symmetric == PTQ_SYMMETRY_AUTO)
        scheme->weights.symmetric =
            scheme->weights.type == PTQ_WEIGHTS_INT4 ? PTQ_ASYMMETRIC : PTQ_SYMMETRIC;
    chosen->mode = PTQ_WEIGHT_ONLY;
    if (scheme->activations.type == PTQ_ACTIVATIONS_FLOAT)
        return;
    if (!has_dynamic_kernel(node, scheme)) {
        chosen->reason = "the runtime has no integer kernel for it";
        return;
    }
    chosen->mode = PTQ_DYNAMIC;
    chosen->rule = &dynamic_lstm;
    if (scheme->activations.type != PTQ_ACTIVATIONS_DYNAMIC)
        chosen->note = "the runtime's LSTM takes no calibrated ranges, so it finds them as it runs";
}

static ptq_status dequantize_set(ptq_applying *a, const ptq_value *original, const ptq_qmatrix *set,
                                 ptq_node *node, size_t slot, ptq_error *err)
{
    const ptq_tensor dims = {PTQ_I64, {1, {3}}, .data = (void *)original->constant->shape.dims};
    ptq_value *inputs[2], *shaped;
    ptq_constants *made;
    ptq_dequantized *view;

    PTQ_TRY(ptq_apply_constants(a, set, PTQ_AS_ROUNDED, &made, err));
    if (!made->codes)
        PTQ_TRY(
            ptq_constant_derive(a->graph, original->name, "_q", &set->codes, &made->codes, err));
    PTQ_TRY(ptq_apply_dequantize(a, original, made->codes, &set->type, node, &view, err));
    inputs[0] = view->real;
    PTQ_TRY(ptq_constant_derive(a->graph, original->name, "_n", &dims, &inputs[1], err));
    PTQ_TRY(ptq_value_derive(a->graph, original->name, "_r", &shaped, err));
    PTQ_TRY(ptq_node_insert_call(node->graph, node, "Reshape", inputs, 2, shaped, NULL, err));
    return ptq_node_set_input(node, slot, shaped, err);
}

/* The integer kernel takes a column for each gate, and a row of scales for each direction. */
static ptq_status make_columns(ptq_graph *graph, const ptq_value *original, ptq_constants *made,
                               ptq_error *err)
{
    const ptq_qtype *type = &made->weights->type;
    const int64_t *dims = original->constant->shape.dims, size = dims[1] * dims[2];
    ptq_tensor codes = {.type = PTQ_I8, .shape = {3, {dims[0], dims[2], dims[1]}}};
    ptq_tensor scales = {.type = PTQ_F32, .shape = {1 + (type->count > 1), {dims[0], dims[1]}}};
    ptq_tensor zeros = {.type = PTQ_I8, .shape = scales.shape};

    PTQ_TRY(ptq_tensor_alloc(&codes, graph->arena, err));
    PTQ_TRY(ptq_tensor_alloc(&scales, graph->arena, err));
    PTQ_TRY(ptq_tensor_alloc(&zeros, graph->arena, err));
    ptq_copy_strided(codes.data, &(ptq_strides){{size, dims[1], 1}}, made->weights->codes.data,
                     &(ptq_strides){{size, 1, dims[2]}}, &codes.shape, 1);
    for (size_t i = 0; i < ptq_tensor_count(&scales); i++)
        ((float *)scales.data)[i] = type->scales[i % type->count];
    PTQ_TRY(ptq_constant_derive(graph, original->name, "_q", &codes, &made->codes, err));
    PTQ_TRY(ptq_constant_derive(graph, original->name, "_s", &scales, &made->scales, err));
    return ptq_constant_derive(graph, original->name, "_z", &zeros, &made->zeros, err);
}

static ptq_status hand_over_set(ptq_applying *a, const ptq_value *original, const ptq_qmatrix *set,
                                ptq_node *node, size_t slot, ptq_error *err)
{
    const size_t scales =
        slot == PTQ_RNN_WEIGHTS ? PTQ_RNN_WEIGHT_SCALES : PTQ_RNN_RECURRENCE_SCALES;
    ptq_constants *made;

    PTQ_TRY(ptq_apply_constants(a, set, PTQ_AS_COLUMNS, &made, err));
    if (!made->codes)
        PTQ_TRY(make_columns(a->graph, original, made, err));
    node->op = PTQ_DYNAMIC_LSTM;
    ptq_attr_remove(node, "layout");
    PTQ_TRY(ptq_node_set_input(node, slot, made->codes, err));
    PTQ_TRY(ptq_node_set_input(node, scales, made->scales, err));
    return ptq_node_set_input(node, scales + 1, made->zeros, err);
}

bool ptq_ort_folds_recurrent(const ptq_scheme *scheme)
{
    return scheme->weights.granularity != PTQ_BY_BLOCK &&
           scheme->weights.symmetric == PTQ_SYMMETRIC;
}

ptq_status ptq_ort_lower_recurrent(ptq_applying *a, const ptq_node *planned, ptq_node *node,
                                   ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned);

    for (size_t slot = PTQ_RNN_WEIGHTS; slot <= PTQ_RNN_RECURRENCE; slot++) {
        const ptq_value *original = planned->inputs.items[slot];
        const ptq_qmatrix *set = &chosen->weights[slot - PTQ_RNN_WEIGHTS];

        if (chosen->mode == PTQ_DYNAMIC)
            PTQ_TRY(hand_over_set(a, original, set, node, slot, err));
        else if (ptq_ort_folds_recurrent(&chosen->scheme))
            PTQ_TRY(ptq_apply_cast_and_mul(a, original, set, (ptq_use){node, slot}, err));
        else
            PTQ_TRY(dequantize_set(a, original, set, node, slot, err));
    }
    return PTQ_OK;
}
