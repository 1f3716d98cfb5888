/* vLLM and transformers, which load compressed-tensors. */
#include "backends/decoder.h"
#include "plan/layer_form.h"
#include "plan/layer_problem.h"

static void choose_storage(const ptq_plan *plan, const ptq_layer *layer, ptq_qmatrix *matrix)
{
    const bool dynamic =
        ptq_plan_of(plan, layer->node)->scheme.activations.type == PTQ_ACTIVATIONS_DYNAMIC;

    matrix->storage =
        ptq_storage_find(&ptq_compressed_family, matrix->storage->bits, dynamic ? PTQ_I8 : PTQ_I32);
    matrix->grid.scale_type = layer->weights->constant->type;
    matrix->input.by_token = dynamic;
}

/* vLLM's usual kernels, Marlin's, take the powers of two between these, or whole rows. */
enum { SHORTEST_VLLM_GROUP = 32, LONGEST_VLLM_GROUP = 128 };

/* The longest of those that divides the width and is no longer than asked, or 0. */
static size_t vllm_group(size_t columns, size_t asked)
{
    for (size_t size = LONGEST_VLLM_GROUP; size >= SHORTEST_VLLM_GROUP; size /= 2)
        if (size <= asked && columns % size == 0)
            return size;
    return 0;
}

static ptq_status fit_groups(const ptq_plan *plan, const ptq_layer *matrix, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, matrix->node);
    const size_t asked = (size_t)chosen->scheme.weights.block_size;
    const size_t usual = vllm_group(matrix->columns, asked);

    if (asked % PTQ_SHORTEST_BLOCK)
        return ptq_plan_refuse(plan, chosen, err,
                               "has no such groups; set weights.block_size to a multiple of 16");
    if (matrix->columns % asked == 0) {
        if (usual != asked && asked != matrix->columns)
            chosen->note = "vLLM's Marlin kernels lack groups of this size; for them, set "
                           "weights.block_size to 32, 64 or 128";
    } else if (usual) {
        chosen->note =
            "the runtime takes no short last group, so the groups are shorter than asked";
        chosen->scheme.weights.block_size = (int64_t)usual;
    } else {
        chosen->note = "the width is no multiple of weights.block_size or of 32, so the weights "
                       "have a scale for each channel";
        chosen->scheme.weights.granularity = PTQ_BY_CHANNEL;
    }
    return PTQ_OK;
}

static ptq_status fit_scheme(const ptq_plan *plan, const ptq_layer *matrix, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, matrix->node);
    ptq_scheme *scheme = &chosen->scheme;
    const bool int8_rows = scheme->weights.type == PTQ_WEIGHTS_INT8 &&
                           scheme->weights.granularity == PTQ_BY_CHANNEL &&
                           scheme->weights.symmetric != PTQ_ASYMMETRIC;

    if (chosen->mode == PTQ_TABLE) {
        chosen->mode = PTQ_LEFT_FLOAT;
        chosen->reason = "the embedding and the head keep their float type in compressed-tensors";
        return PTQ_OK;
    }
    PTQ_TRY(ptq_decoder_check_scheme(plan, chosen, err));
    PTQ_TRY(ptq_plan_expect_4_or_8_bits(plan, chosen, err));
    if (scheme->activations.type != PTQ_ACTIVATIONS_FLOAT && !int8_rows)
        chosen->note =
            "only symmetric int8 weights for each channel go with rounded activations, so "
            "these stay float; set activations.type: float to say so";
    else if (scheme->activations.type == PTQ_ACTIVATIONS_INT8)
        chosen->note = "activations are rounded for each token as the model runs; set "
                       "activations.type: dynamic to say so";
    if (scheme->activations.type != PTQ_ACTIVATIONS_FLOAT)
        scheme->activations.type = int8_rows ? PTQ_ACTIVATIONS_DYNAMIC : PTQ_ACTIVATIONS_FLOAT;
    return scheme->weights.granularity == PTQ_BY_BLOCK ? fit_groups(plan, matrix, err) : PTQ_OK;
}

/* In a decoder, the layers that share an input are q, k and v, or gate and up. */
static ptq_layer_group fused_layers(ptq_node *node)
{
    ptq_node *first_expert = ptq_decoder_first_expert(node, true);
    ptq_layer_group group = {{first_expert ? first_expert : node}, 1};
    ptq_layer layer;

    if (first_expert || !ptq_layer_find(node, &layer))
        return group;

    const ptq_value *input = node->inputs.items[0];
    group.count = 0;
    for (size_t i = 0; i < input->uses.count && group.count < PTQ_COUNT(group.nodes); i++)
        if (ptq_node_is(input->uses.items[i].node, node->op))
            group.nodes[group.count++] = input->uses.items[i].node;
    return group;
}

static bool have_one_scheme(const ptq_plan *plan, ptq_node *first, ptq_node *second)
{
    ptq_qmatrix forms[2] = {0}; /* and so they stay for a layer in float */
    ptq_layer matrix;

    for (size_t i = 0; i < 2; i++)
        if (ptq_plan_find_matrix(plan, i ? second : first, &matrix))
            forms[i] = ptq_layer_storage(plan, &matrix);
    return forms[0].storage == forms[1].storage && forms[0].grid.block == forms[1].grid.block &&
           forms[0].grid.asymmetric == forms[1].grid.asymmetric;
}

static ptq_status refuse_split_group(const ptq_plan *plan, ptq_node *node, ptq_error *err)
{
    const ptq_layer_group group = fused_layers(node);
    ptq_node *first = group.nodes[0];

    if (ptq_decoder_first_expert(node, true) || have_one_scheme(plan, first, node))
        return PTQ_OK;

    /* Only rules tell such layers apart, and the later rule wins. */
    const ptq_rule *own = ptq_plan_of(plan, node)->user_rule;
    const ptq_rule *other = ptq_plan_of(plan, first)->user_rule;
    const ptq_rule *rule = !own || (other && other > own) ? other : own;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: the rules give '%s' and '%s' different schemes, but vLLM fuses them into "
                    "one layer and could not load the output; match them together, as "
                    "name: \"%s\" does",
                    rule->place, ptq_node_label(first), ptq_node_label(node),
                    group.count == 3 ? "*.self_attn.[qkv]_proj" : "*.mlp.[gu]*_proj");
}

static ptq_status choose_modes(ptq_plan *plan, ptq_error *err)
{
    PTQ_TRY(ptq_decoder_choose_modes(plan, err));
    PTQ_EACH_NODE (node, plan->graph)
        PTQ_TRY(refuse_split_group(plan, node, err));
    return PTQ_OK;
}

const ptq_target ptq_target_compressed_tensors = {
    .name = "compressed-tensors",
    .format = PTQ_FORMAT_CHECKPOINT,
    .choose_modes = choose_modes,
    .fit_layer = fit_scheme,
    .fused_layers = fused_layers,
    .choose_storage = choose_storage,
    PTQ_DECODER_RUNTIME,
};
