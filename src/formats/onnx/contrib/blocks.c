/* What the optimizers of ONNX Runtime and Optimum make of transformers and diffusion models: those
 * operators that hold weights, and those that the runtime lacks on a CPU. */
#include "formats/onnx/contrib/expansion.h"
#include "ops/traits.h"

enum { QUERIES, KEYS, VALUES, ROLES };
enum { SELF_INPUT, SELF_WEIGHTS, SELF_BIAS, SELF_PADDING, SELF_PAST, SELF_MASK, SELF_INPUTS };
enum { MULTI_PADDING = ROLES + 1, MULTI_MASK, MULTI_PAST, MULTI_INPUTS = MULTI_PAST + 2 };

static bool is_wanted(const ptq_node *node, size_t slot)
{
    const ptq_value *output = ptq_node_output(node, slot);

    return output && (output->uses.count || output->is_output);
}

/* MultiHeadAttention takes each row's length or a flag for each key, but no starts of rows. */
static bool is_plain_padding(ptq_value *padding)
{
    for (; padding; padding = padding->producer->inputs.items[0]) {
        const ptq_node *maker = padding->producer;

        if (ptq_node_is(maker, "ReduceSum") ||
            (padding->has_shape && (padding->shape.rank == 2 || padding->shape.rank == 3)))
            return true;
        if (!ptq_node_has(maker, PTQ_OP_CASTS | PTQ_OP_COPIES | PTQ_OP_SLICES) ||
            !ptq_node_input(maker, 0))
            return false;
    }
    return true;
}

static bool can_split_attention(const ptq_node *node)
{
    const ptq_tensor *weights = ptq_node_constant(node, SELF_WEIGHTS);
    const size_t widths = ptq_attr_ints(node, "qkv_hidden_sizes").count;

    return weights && weights->shape.rank == 2 && ptq_dtypes[weights->type].is_float &&
           (widths == ROLES || !widths) && node->inputs.count <= SELF_INPUTS &&
           node->outputs.count <= 2 && !ptq_attr_int(node, "do_rotary", 0) &&
           !ptq_attr_int(node, "past_present_share_buffer", 0) &&
           is_plain_padding(ptq_node_input(node, SELF_PADDING));
}

static void project(ptq_expansion *x, ptq_value *parts[ROLES])
{
    const ptq_ints widths = ptq_attr_ints(x->node, "qkv_hidden_sizes");
    ptq_value *all = ptq_expand_node(x, "MatMul", x->node->inputs.items, 2);

    ptq_expand_take_name(x);
    all = ptq_expand_sum(x, all, ptq_node_input(x->node, SELF_BIAS));
    parts[QUERIES] = ptq_expand_binary(
        x, "Split", all, widths.count ? ptq_expand_list(x, widths.items, ROLES) : NULL);
    ptq_expand_set_int(x, "axis", -1);
    parts[KEYS] = ptq_expand_output(x);
    parts[VALUES] = ptq_expand_output(x);
}

/* Attention's cache stacks the keys on the values. */
static void stack_cache(ptq_expansion *x)
{
    ptq_value *keys = ptq_expand_output(x), *values = ptq_expand_output(x);
    ptq_value *axes = ptq_expand_list(x, &(int64_t){0}, 1);

    keys = ptq_expand_binary(x, "Unsqueeze", keys, axes);
    values = ptq_expand_binary(x, "Unsqueeze", values, axes);
    ptq_expand_result(x, 1, ptq_expand_binary(x, "Concat", keys, values));
    ptq_expand_set_int(x, "axis", 0);
}

/* Its weights become a MatMul's, which takes every scheme. */
static bool expand_attention(ptq_expansion *x)
{
    ptq_value *past = ptq_node_input(x->node, SELF_PAST);
    ptq_value *inputs[MULTI_INPUTS] = {[MULTI_PADDING] = ptq_node_input(x->node, SELF_PADDING),
                                       [MULTI_MASK] = ptq_node_input(x->node, SELF_MASK)};

    if (!can_split_attention(x->node))
        return false;
    project(x, inputs);
    for (int half = 0; past && half < 2; half++)
        inputs[MULTI_PAST + half] =
            ptq_expand_binary(x, "Gather", past, ptq_expand_scalar(x, PTQ_I64, half));
    ptq_expand_result(x, 0,
                      ptq_expand_node(x, PTQ_CONTRIB "MultiHeadAttention", inputs, MULTI_INPUTS));
    ptq_expand_keep(
        x, (const char *[]){"mask_filter_value", "num_heads", "scale", "unidirectional", NULL});
    if (past || ptq_node_output(x->node, 1))
        stack_cache(x);
    return true;
}

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAIN, OFFSET, EMBED_MASK, POSITION_IDS };
enum { KEPT_COUNTS = 1, EMBED_SUM };

static ptq_value *count_positions(ptq_expansion *x)
{
    ptq_value *zero = ptq_expand_scalar(x, PTQ_I64, 0), *one = ptq_expand_scalar(x, PTQ_I64, 1);
    ptq_value *shape = ptq_expand_unary(x, "Shape", x->node->inputs.items[WORD_IDS]);
    ptq_value *length = ptq_expand_binary(x, "Gather", shape, one);

    return ptq_expand_node(x, "Range", (ptq_value *[]){zero, length, one}, 3);
}

/* Its tables become those of Gathers. */
static bool expand_embedding(ptq_expansion *x)
{
    ptq_value *in[POSITION_IDS + 1];

    for (size_t slot = 0; slot < PTQ_COUNT(in); slot++)
        in[slot] = ptq_node_input(x->node, slot);
    if (!in[WORDS] || !in[WORDS]->constant || !in[POSITIONS] || !in[GAIN] ||
        (in[SEGMENT_IDS] && !in[SEGMENTS]) || (is_wanted(x->node, KEPT_COUNTS) && !in[EMBED_MASK]))
        return false;

    ptq_value *sum = ptq_expand_binary(x, "Gather", in[WORDS], in[WORD_IDS]);
    ptq_expand_take_name(x);
    ptq_value *positions = in[POSITION_IDS] ? in[POSITION_IDS] : count_positions(x);
    sum = ptq_expand_sum(x, sum, ptq_expand_binary(x, "Gather", in[POSITIONS], positions));
    if (in[SEGMENT_IDS])
        sum = ptq_expand_sum(x, sum, ptq_expand_binary(x, "Gather", in[SEGMENTS], in[SEGMENT_IDS]));
    sum = ptq_expand_result(x, EMBED_SUM, sum);
    ptq_expand_result(
        x, 0,
        ptq_expand_node(x, "LayerNormalization", (ptq_value *[]){sum, in[GAIN], in[OFFSET]}, 3));
    ptq_expand_set_float(x, "epsilon", ptq_attr_float(x->node, "epsilon", 1e-12F));
    if (is_wanted(x->node, KEPT_COUNTS)) {
        ptq_value *axes = ptq_expand_list(x, &(int64_t){1}, 1);

        ptq_expand_result(x, KEPT_COUNTS, ptq_expand_binary(x, "ReduceSum", in[EMBED_MASK], axes));
        ptq_expand_set_int(x, "keepdims", 0);
    }
    return true;
}

static bool expand_bias_add(ptq_expansion *x)
{
    ptq_value *const *in = x->node->inputs.items;

    ptq_expand_result(x, 0, ptq_expand_sum(x, ptq_expand_sum(x, in[0], in[1]), in[2]));
    return true;
}

/* GEGLU: one half of the channels gates the other. */
static bool expand_split_gelu(ptq_expansion *x)
{
    ptq_value *const *in = x->node->inputs.items;
    ptq_value *left = ptq_expand_unary(x, "Split", ptq_expand_sum(x, in[0], in[1]));

    ptq_expand_set_int(x, "axis", -1);
    ptq_value *gate = ptq_expand_unary(x, PTQ_CONTRIB "Gelu", ptq_expand_output(x));
    ptq_expand_result(x, 0, ptq_expand_binary(x, "Mul", left, gate));
    return true;
}

enum { IMAGE_RANK = 4 };

/* Its gain and offset may be float32 where the image is float16. */
static bool expand_group_norm(ptq_expansion *x)
{
    ptq_value *const *in = x->node->inputs.items;
    const bool channels_last = ptq_attr_int(x->node, "channels_last", 1);
    ptq_value *image = in[0], *skip = ptq_node_input(x->node, 3);

    if (skip && (!channels_last || !skip->has_shape))
        return false;
    if (skip && skip->shape.rank == 2) /* a row of channels for each image */
        skip = ptq_expand_binary(x, "Unsqueeze", skip, ptq_expand_list(x, (int64_t[]){1, 2}, 2));
    if (skip)
        image = ptq_expand_result(
            x, 1, ptq_expand_sum(x, ptq_expand_sum(x, image, skip), ptq_node_input(x->node, 4)));

    ptq_value *inputs[3] = {channels_last ? ptq_expand_channels_first(x, image, IMAGE_RANK)
                                          : image};
    for (size_t slot = 1; slot < PTQ_COUNT(inputs); slot++)
        inputs[slot] = ptq_expand_binary(x, "CastLike", in[slot], in[0]);
    image = ptq_expand_node(x, "GroupNormalization", inputs, PTQ_COUNT(inputs));
    ptq_expand_take_name(x);
    ptq_expand_keep(x, (const char *[]){"epsilon", NULL});
    ptq_expand_set_int(x, "num_groups", ptq_attr_int(x->node, "groups", 1));
    if (ptq_attr_int(x->node, "activation", 0))
        image = ptq_expand_binary(x, "Mul", image, ptq_expand_unary(x, "Sigmoid", image));
    ptq_expand_result(x, 0, channels_last ? ptq_expand_channels_last(x, image, IMAGE_RANK) : image);
    return true;
}

ptq_status ptq_onnx_expand_blocks(ptq_graph *graph, ptq_error *err)
{
    static const ptq_expander expanders[] = {
        {PTQ_CONTRIB "Attention", 2, expand_attention},
        {PTQ_CONTRIB "EmbedLayerNormalization", 1, expand_embedding},
        {PTQ_CONTRIB "BiasAdd", 3, expand_bias_add},
        {PTQ_CONTRIB "BiasSplitGelu", 2, expand_split_gelu},
        {PTQ_CONTRIB "GroupNorm", 3, expand_group_norm},
        {PTQ_CONTRIB "SkipGroupNorm", 4, expand_group_norm},
    };

    return ptq_expand_all(graph, expanders, PTQ_COUNT(expanders), err);
}
