/* ONNX Runtime's own operators on codes, as ONNX's between conversions. Fusing merges these again,
 * into the same arithmetic. A node that lacks what this needs stays, and is refused by name. */
#include "formats/onnx/contrib/contrib.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/upgrade.h"
#include "graph/qdq.h"

#include <string.h>

/* The slots of a tensor's codes, scale and zero point. */
typedef struct coded {
    size_t codes, scale, zero;
} coded;

static coded triple(size_t first)
{
    return (coded){first, first + 1, first + 2};
}

static bool has(const ptq_node *node, coded slots)
{
    return ptq_node_input(node, slots.codes) && ptq_node_input(node, slots.scale);
}

/* `axis` is that of a list of scales. */
static ptq_status dequantize(ptq_node *node, coded slots, int axis, ptq_value **real,
                             ptq_error *err)
{
    ptq_value *const inputs[] = {ptq_node_input(node, slots.codes),
                                 ptq_node_input(node, slots.scale),
                                 ptq_node_input(node, slots.zero)};

    PTQ_TRY(ptq_onnx_prepend(node, PTQ_DEQUANTIZE, inputs, 3, real, err));
    return ptq_attr_set_int(node->previous, "axis", axis, err);
}

/* The scale is in `slot`, and the zero point after it. */
static ptq_status quantize_result(ptq_node *node, size_t slot, ptq_error *err)
{
    ptq_value *codes = node->outputs.items[0];
    ptq_value *inputs[] = {NULL, node->inputs.items[slot], node->inputs.items[slot + 1]};

    PTQ_TRY(ptq_value_derive(node->graph, codes->name, "_", &inputs[0], err));
    node->name = ptq_node_label(node);
    node->outputs.items[0] = inputs[0];
    return ptq_node_insert_call(node->graph, node->next, PTQ_QUANTIZE, inputs, 3, codes, NULL, err);
}

static ptq_status become(ptq_node *node, const char *op, ptq_value *const *inputs, size_t count,
                         ptq_error *err)
{
    node->op = op;
    node->inputs.count = 0;
    for (size_t slot = 0; slot < count; slot++)
        if (inputs[slot])
            PTQ_TRY(ptq_node_set_input(node, slot, inputs[slot], err));
    return PTQ_OK;
}

/* Its inputs are `plain` ones and then triples, with the result's scale and zero point at one end.
 */
static const struct linear_form {
    const char *name, *op;
    size_t plain;
    bool result_first;
} linear_forms[] = {
    {PTQ_CONTRIB "QLinearAdd", .op = "Add"},
    {PTQ_CONTRIB "QLinearAveragePool", .op = "AveragePool"},
    {PTQ_CONTRIB "QLinearConcat", .op = "Concat", .result_first = true},
    {PTQ_CONTRIB "QLinearGlobalAveragePool", .op = "GlobalAveragePool"},
    {PTQ_CONTRIB "QLinearLeakyRelu", .op = "LeakyRelu"},
    {PTQ_CONTRIB "QLinearMul", .op = "Mul"},
    {PTQ_CONTRIB "QLinearSigmoid", .op = "Sigmoid"},
    {PTQ_CONTRIB "QLinearSoftmax", .op = "Softmax"},
    {PTQ_CONTRIB "QLinearWhere", .op = "Where", .plain = 1},
};

static ptq_status expand_linear(ptq_node *node, const struct linear_form *form, ptq_error *err)
{
    const size_t count = node->inputs.count, first = form->result_first ? 2 : form->plain;
    const size_t triples = count / 3 - form->plain;
    const size_t result = form->result_first ? 0 : count - 2;
    ptq_value **operands;

    if (count < 5 || count != form->plain + 3 * triples + 2 ||
        !has(node, triple(result)) /* the zero point says which type the codes have */)
        return PTQ_OK;
    for (size_t i = 0; i < triples; i++)
        if (!has(node, triple(first + 3 * i)))
            return PTQ_OK;
    PTQ_NEW(operands, node->graph->arena, form->plain + triples, err);
    operands[0] = node->inputs.items[0];
    for (size_t i = 0; i < triples; i++)
        PTQ_TRY(dequantize(node, triple(first + 3 * i), 0, &operands[form->plain + i], err));
    PTQ_TRY(quantize_result(node, result, err));
    node->channels_last = ptq_attr_int(node, "channels_last", 0);
    return become(node, form->op, operands, form->plain + triples, err);
}

static ptq_status expand_gemm(ptq_node *node, ptq_error *err)
{
    enum { LEFT = 0, RIGHT = 3, BIAS = 6, RESULT };
    ptq_value *operands[3] = {0}, *bias[2] = {ptq_node_input(node, BIAS)};

    if (!has(node, triple(LEFT)) || !has(node, triple(RIGHT)) ||
        (ptq_node_input(node, RESULT) && !has(node, triple(RESULT))))
        return PTQ_OK;
    PTQ_TRY(dequantize(node, triple(LEFT), 0, &operands[0], err));
    PTQ_TRY(dequantize(node, triple(RIGHT), !ptq_attr_int(node, "transB", 0), &operands[1], err));
    if (bias[0]) {
        ptq_value *const scales[] = {node->inputs.items[LEFT + 1], node->inputs.items[RIGHT + 1]};

        PTQ_TRY(ptq_onnx_prepend(node, "Mul", scales, 2, &bias[1], err));
        PTQ_TRY(ptq_onnx_prepend(node, PTQ_DEQUANTIZE, bias, 2, &operands[2], err));
        PTQ_TRY(ptq_attr_set_int(node->previous, "axis", -1, err));
        PTQ_TRY(ptq_attr_set_float(node, "beta", ptq_attr_float(node, "alpha", 1), err));
    }
    if (ptq_node_input(node, RESULT))
        PTQ_TRY(quantize_result(node, RESULT, err));
    return become(node, "Gemm", operands, 3, err);
}

/* `sums` are the inputs of a MatMulInteger, and `scales` those of its two sides. */
static ptq_status scale_product(ptq_node *node, ptq_value *const *sums, ptq_value *const *scales,
                                ptq_value *bias, ptq_error *err)
{
    ptq_value *terms[2];

    PTQ_TRY(ptq_onnx_prepend(node, "MatMulInteger", sums, 4, &terms[0], err));
    node->previous->name = ptq_node_label(node);
    node->name = "";
    PTQ_TRY(ptq_onnx_prepend(node, "Cast", terms, 1, &terms[0], err));
    PTQ_TRY(
        ptq_attr_set(node->previous, (ptq_attribute){"to", PTQ_ATTR_TYPE, .type = PTQ_F32}, err));
    PTQ_TRY(ptq_onnx_prepend(node, "Mul", scales, 2, &terms[1], err));
    if (bias) {
        PTQ_TRY(ptq_onnx_prepend(node, "Mul", terms, 2, &terms[0], err));
        terms[1] = bias;
    }
    return become(node, bias ? "Add" : "Mul", terms, 2, err);
}

static ptq_status expand_product(ptq_node *node, ptq_error *err)
{
    ptq_value *const *in = node->inputs.items;

    if (!has(node, (coded){0, 2, 4}) || !has(node, (coded){1, 3, 5}))
        return PTQ_OK;
    return scale_product(
        node, (ptq_value *[]){in[0], in[1], ptq_node_input(node, 4), ptq_node_input(node, 5)},
        in + 2, ptq_node_input(node, 6), err);
}

static ptq_status expand_dynamic_product(ptq_node *node, ptq_error *err)
{
    ptq_value *const *in = node->inputs.items;
    ptq_value *left[3];

    if (!ptq_node_input(node, 0) || !has(node, triple(1)))
        return PTQ_OK;
    PTQ_TRY(ptq_onnx_prepend(node, "DynamicQuantizeLinear", in, 1, &left[0], err));
    for (size_t slot = 1; slot < 3; slot++) {
        PTQ_TRY(ptq_value_derive(node->graph, left[0]->name, "_", &left[slot], err));
        PTQ_TRY(ptq_node_set_output(node->previous, slot, left[slot], err));
    }
    return scale_product(node, (ptq_value *[]){left[0], in[1], left[2], ptq_node_input(node, 3)},
                         (ptq_value *[]){left[1], in[2]}, ptq_node_input(node, 4), err);
}

static ptq_status expand_attention(ptq_node *node, ptq_error *err)
{
    const coded input = {0, 3, 6}, weights = {1, 4, 7};
    ptq_value *operands[] = {NULL, NULL, ptq_node_input(node, 2), ptq_node_input(node, 5),
                             ptq_node_input(node, 8)};

    if (!has(node, input) || !has(node, weights))
        return PTQ_OK;
    PTQ_TRY(dequantize(node, input, 0, &operands[0], err));
    PTQ_TRY(dequantize(node, weights, 1, &operands[1], err));
    return become(node, PTQ_CONTRIB "Attention", operands, PTQ_COUNT(operands), err);
}

/* It says which opset's Softmax it stands for, and upgrading goes by the model's. */
static bool means_the_models_softmax(const ptq_node *node, int opset)
{
    return ptq_attr_int(node, "axis", -1) == -1 ||
           (ptq_attr_int(node, "opset", opset) < ONNX_GRAPH_OPSET) == (opset < ONNX_GRAPH_OPSET);
}

static ptq_status expand_node(ptq_node *node, int opset, ptq_error *err)
{
    if (ptq_node_is(node, PTQ_CONTRIB "QLinearSoftmax")) {
        if (!means_the_models_softmax(node, opset))
            return PTQ_OK;
        PTQ_TRY(ptq_attr_set_int(node, "axis", ptq_attr_int(node, "axis", -1), err));
    }
    for (size_t i = 0; i < PTQ_COUNT(linear_forms); i++)
        if (ptq_node_is(node, linear_forms[i].name))
            return expand_linear(node, &linear_forms[i], err);
    if (ptq_node_is(node, PTQ_CONTRIB PTQ_QUANTIZE) ||
        ptq_node_is(node, PTQ_CONTRIB PTQ_DEQUANTIZE))
        node->op += strlen(PTQ_CONTRIB);
    if (ptq_node_is(node, PTQ_CONTRIB "QGemm"))
        return expand_gemm(node, err);
    if (ptq_node_is(node, PTQ_CONTRIB "MatMulIntegerToFloat"))
        return expand_product(node, err);
    if (ptq_node_is(node, PTQ_CONTRIB "DynamicQuantizeMatMul"))
        return expand_dynamic_product(node, err);
    return ptq_node_is(node, PTQ_CONTRIB "QAttention") ? expand_attention(node, err) : PTQ_OK;
}

ptq_status ptq_onnx_expand_codes(ptq_graph *graph, int opset, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        if (ptq_node_output(node, 0) && strncmp(node->op, PTQ_CONTRIB, strlen(PTQ_CONTRIB)) == 0)
            PTQ_TRY(expand_node(node, opset, err));
    return ptq_graph_link(graph, err);
}
