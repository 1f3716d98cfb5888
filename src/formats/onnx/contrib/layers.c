/* Layers that the runtime's optimizer has fused with their neighbours. It fuses them again as it
 * loads the quantized file, where they are still float. */
#include "formats/onnx/contrib/expansion.h"

#include <string.h>

typedef struct activation {
    const char *op;
    const char *parameters[2]; /* in the order of `activation_params` */
} activation;

static const activation activations[] = {
    {.op = ""},
    {.op = "Clip"},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {.op = "HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {.op = "Relu"},
    {"Selu", {"alpha", "gamma"}},
    {.op = "Sigmoid"},
    {.op = "Softplus"},
    {.op = "Softsign"},
    {.op = "Tanh"},
    {"ThresholdedRelu", {"alpha"}},
};

/* Of the weights, whether they are a constant or only declared; or float32. */
static ptq_dtype float_type(const ptq_node *node)
{
    const ptq_dtype type = node->inputs.items[1]->type;

    return ptq_dtypes[type].is_float ? type : PTQ_F32;
}

static const ptq_attribute *listed_parameters(const ptq_node *node)
{
    return ptq_attr_find(node, "activation_params", PTQ_ATTR_FLOATS);
}

/* NULL for one that we do not know. */
static const activation *activation_of(const ptq_node *node)
{
    const char *op = ptq_attr_text(node, "activation", "");
    const ptq_attribute *listed = listed_parameters(node);

    if (strcmp(op, "Clip") == 0 && (!listed || listed->count != 2))
        return NULL;
    for (size_t i = 0; i < PTQ_COUNT(activations); i++)
        if (strcmp(op, activations[i].op) == 0)
            return &activations[i];
    return NULL;
}

/* A convolution lists its activation's parameters, and a product names them. */
static const float *parameter_of(const ptq_node *node, size_t place, const char *name)
{
    static const char prefix[] = "activation_";
    const ptq_attribute *listed = listed_parameters(node);

    if (listed)
        return place < listed->count ? &listed->reals[place] : NULL;
    for (size_t i = 0; i < node->attributes.count; i++) {
        const ptq_attribute *given = &node->attributes.items[i];

        if (given->kind == PTQ_ATTR_FLOAT && strncmp(given->name, prefix, strlen(prefix)) == 0 &&
            strcmp(given->name + strlen(prefix), name) == 0)
            return &given->real;
    }
    return NULL;
}

static ptq_value *activate(ptq_expansion *x, const activation *kind, ptq_value *value)
{
    if (!*kind->op)
        return value;
    if (strcmp(kind->op, "Clip") == 0) {
        const float *bounds = listed_parameters(x->node)->reals;
        ptq_value *min = ptq_expand_scalar(x, float_type(x->node), bounds[0]);
        ptq_value *max = ptq_expand_scalar(x, float_type(x->node), bounds[1]);

        return ptq_expand_node(x, "Clip", (ptq_value *[]){value, min, max}, 3);
    }
    value = ptq_expand_unary(x, kind->op, value);
    for (size_t i = 0; i < PTQ_COUNT(kind->parameters) && kind->parameters[i]; i++) {
        const float *given = parameter_of(x->node, i, kind->parameters[i]);

        if (given)
            ptq_expand_set_float(x, kind->parameters[i], *given);
    }
    return value;
}

/* Input 3 is added before the activation. NhwcConv alone has its filter channels-last too. */
static bool expand_convolution(ptq_expansion *x)
{
    static const char *const window[] = {"auto_pad", "dilations", "group", "kernel_shape",
                                         "pads",     "strides",   NULL};
    const ptq_node *node = x->node;
    const activation *kind = activation_of(node);
    const bool channels_last = !ptq_node_is(node, PTQ_CONTRIB "FusedConv");
    ptq_value *inputs[] = {node->inputs.items[0], node->inputs.items[1], ptq_node_input(node, 2)};
    const int rank = inputs[1]->has_shape ? inputs[1]->shape.rank : 4;

    if (!kind || (channels_last && rank < 3))
        return false;
    if (channels_last)
        inputs[0] = ptq_expand_channels_first(x, inputs[0], rank);
    if (ptq_node_is(node, PTQ_CONTRIB "NhwcConv"))
        inputs[1] = ptq_expand_channels_first(x, inputs[1], rank);

    ptq_value *result = ptq_expand_node(x, "Conv", inputs, PTQ_COUNT(inputs));
    ptq_value *addend = ptq_node_input(node, 3);
    ptq_expand_keep(x, window);
    ptq_expand_take_name(x);
    if (addend && channels_last)
        addend = ptq_expand_channels_first(x, addend, rank);
    result = activate(x, kind, ptq_expand_sum(x, result, addend));
    ptq_expand_result(x, 0, channels_last ? ptq_expand_channels_last(x, result, rank) : result);
    return true;
}

static bool expand_gemm(ptq_expansion *x)
{
    const activation *kind = activation_of(x->node);

    if (!kind)
        return false;

    ptq_value *result = ptq_expand_node(x, "Gemm", x->node->inputs.items, x->node->inputs.count);
    ptq_expand_keep(x, (const char *[]){"alpha", "beta", "transA", "transB", NULL});
    ptq_expand_take_name(x);
    ptq_expand_result(x, 0, activate(x, kind, result));
    return true;
}

/* Between two activations it stays, since nothing there is quantized. */
static bool expand_product(ptq_expansion *x)
{
    ptq_node *node = x->node;
    ptq_value *input = node->inputs.items[0], *weights = node->inputs.items[1];
    const bool transposes_input = ptq_attr_int(node, "transA", 0);
    const float alpha = ptq_attr_float(node, "alpha", 1);

    node->op = PTQ_CONTRIB "FusedMatMul"; /* TransposeMatMul is its old name */
    if (!weights->constant || weights->constant->shape.rank != 2 ||
        ptq_attr_int(node, "transBatchA", 0) || ptq_attr_int(node, "transBatchB", 0) ||
        (transposes_input && (!input->has_shape || input->shape.rank < 2)))
        return false;
    if (transposes_input) {
        const int rank = input->shape.rank;
        int64_t order[PTQ_MAX_RANK];

        for (int axis = 0; axis < rank; axis++)
            order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
        input = ptq_expand_unary(x, "Transpose", input);
        PTQ_EXPAND_TRY(x, ptq_attr_set_ints(x->latest, "perm", order, (size_t)rank, x->err));
    }
    if (ptq_attr_int(node, "transB", 0))
        weights = ptq_expand_unary(x, "Transpose", weights);

    ptq_value *result = ptq_expand_binary(x, "MatMul", input, weights);
    ptq_expand_take_name(x);
    if (alpha != 1)
        result = ptq_expand_binary(x, "Mul", result, ptq_expand_scalar(x, float_type(node), alpha));
    ptq_expand_result(x, 0, result);
    return true;
}

static bool expand_product_and_gelu(ptq_expansion *x)
{
    ptq_value *product = ptq_expand_node(x, "MatMul", x->node->inputs.items, 2);

    ptq_expand_take_name(x);
    ptq_expand_result(
        x, 0, ptq_expand_binary(x, PTQ_CONTRIB "FastGelu", product, ptq_node_input(x->node, 2)));
    return true;
}

/* With an alpha of 1 it is the SiLU between convolutions, whose two halves run on integers. */
static bool expand_silu(ptq_expansion *x)
{
    ptq_value *input = x->node->inputs.items[0];

    if (ptq_attr_float(x->node, "alpha", 0) != 1)
        return false;
    ptq_expand_result(x, 0,
                      ptq_expand_binary(x, "Mul", input, ptq_expand_unary(x, "Sigmoid", input)));
    ptq_expand_take_name(x);
    return true;
}

ptq_status ptq_onnx_expand_layers(ptq_graph *graph, ptq_error *err)
{
    static const ptq_expander expanders[] = {
        {PTQ_CONTRIB "FusedConv", 2, expand_convolution},
        {PTQ_CONTRIB "NhwcConv", 2, expand_convolution},
        {PTQ_CONTRIB "NhwcFusedConv", 2, expand_convolution},
        {PTQ_CONTRIB "FusedGemm", 2, expand_gemm},
        {PTQ_CONTRIB "FusedMatMul", 2, expand_product},
        {PTQ_CONTRIB "TransposeMatMul", 2, expand_product},
        {PTQ_CONTRIB "GemmFastGelu", 2, expand_product_and_gelu},
        {PTQ_CONTRIB "QuickGelu", 1, expand_silu},
    };

    return ptq_expand_all(graph, expanders, PTQ_COUNT(expanders), err);
}
