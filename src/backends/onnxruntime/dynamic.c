/* A matrix layer with dynamic activations, spelled out as ONNX Runtime fuses it:
 * DynamicQuantizeLinear, MatMulInteger, Cast, and Mul by the product of the scales. */
#include "backends/onnxruntime/backend.h"

/* Layers that share an input share its DynamicQuantizeLinear. */
static ptq_status quantize_input(ptq_applying *a, ptq_node *node, ptq_node **quantize,
                                 ptq_error *err)
{
    static const char *const suffixes[] = {"_q", "_s", "_z"};
    ptq_value *input = node->inputs.items[0], *output;

    for (size_t i = a->shared_nodes.count; i-- > 0;) {
        *quantize = a->shared_nodes.items[i];
        if ((*quantize)->inputs.items[0] == input && (*quantize)->graph == node->graph)
            return PTQ_OK;
    }
    PTQ_TRY(ptq_node_insert(node->graph, node, "DynamicQuantizeLinear", quantize, err));
    PTQ_TRY(ptq_node_set_input(*quantize, 0, input, err));
    for (size_t slot = 0; slot < PTQ_COUNT(suffixes); slot++) {
        PTQ_TRY(ptq_value_derive(a->graph, input->name, suffixes[slot], &output, err));
        PTQ_TRY(ptq_node_set_output(*quantize, slot, output, err));
    }
    PTQ_PUSH(a->shared_nodes, a->graph->arena, err, *quantize);
    return PTQ_OK;
}

static ptq_status make_constants(ptq_applying *a, const ptq_layer *planned, ptq_constants *made,
                                 ptq_error *err)
{
    const ptq_qtype *type = &made->weights->type;
    const ptq_tensor scales = {.type = PTQ_F32,
                               .shape = {type->kind == PTQ_PER_AXIS, {(int64_t)type->count}},
                               .data = type->scales};
    ptq_tensor codes = made->weights->codes;

    if (planned->axis == 0) { /* MatMulInteger takes a column for each output */
        codes = ptq_matrix_tensor(codes.type, planned->columns, planned->rows);
        PTQ_TRY(ptq_apply_reorder(a, made->weights,
                                  (ptq_strides){{0, 1, 0, (int64_t)planned->rows}}, &codes, err));
    }
    if (!made->codes)
        PTQ_TRY(ptq_apply_new_constant(a, planned, "_q", codes, &made->codes, err));
    return ptq_apply_new_constant(a, planned, "_s", scales, &made->scales, err);
}

ptq_status ptq_ort_lower_dynamic(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                                 ptq_error *err)
{
    ptq_value *bias = ptq_node_input(node, 2), *codes, *result, *scales;
    ptq_constants *constants;
    ptq_node *quantize;

    PTQ_TRY(ptq_apply_constants(a, ptq_plan_of(a->plan, planned->node)->weights,
                                planned->axis ? PTQ_AS_ROUNDED : PTQ_AS_COLUMNS, &constants, err));
    if (!constants->scales)
        PTQ_TRY(make_constants(a, planned, constants, err));
    PTQ_TRY(quantize_input(a, node, &quantize, err));
    codes = constants->codes;
    if (codes->type == PTQ_I4)
        PTQ_TRY(ptq_apply_cast(node, PTQ_I8, &codes, err));

    result = quantize->outputs.items[0];
    PTQ_TRY(ptq_apply_step(node, "MatMulInteger", codes, &result, err));
    PTQ_TRY(ptq_node_set_input(result->producer, 2, quantize->outputs.items[2], err));
    result->producer->name = ptq_node_label(node);
    node->name = "";
    PTQ_TRY(ptq_apply_cast(node, PTQ_F32, &result, err));
    scales = quantize->outputs.items[1];
    PTQ_TRY(ptq_apply_step(node, "Mul", constants->scales, &scales, err));
    if (!bias)
        return ptq_apply_become(node, "Mul", (ptq_value *[]){result, scales}, 2, err);
    PTQ_TRY(ptq_apply_step(node, "Mul", scales, &result, err));
    return ptq_apply_become(node, "Add", (ptq_value *[]){result, bias}, 2, err);
}
