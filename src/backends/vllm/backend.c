/* vLLM and transformers, which load compressed-tensors. */
#include "backends/decoder.h"
#include "backends/vllm/scales.h"
#include "config/keys.h"
#include "formats/safetensors/kv_cache.h"
#include "plan/layer_form.h"
#include "plan/layer_problem.h"
#include "plan/rules.h"

enum { FP8_TILE = 128 }; /* rows and columns */

/* NULL for any other type. */
static const ptq_storage *float_storage(ptq_weight_type type)
{
    if (type == ptq_weight_type_named("MXFP4"))
        return ptq_storage_named("mxfp4");
    return type == PTQ_WEIGHTS_FP8 || type == PTQ_WEIGHTS_NVFP4
               ? ptq_storage_named(ptq_weight_type_name(type))
               : NULL;
}

static void choose_storage(const ptq_plan *plan, const ptq_layer *layer, ptq_qmatrix *matrix)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const ptq_storage *floats = float_storage(chosen->scheme.weights.type);

    matrix->storage = floats ? floats
                             : ptq_storage_find(&ptq_compressed_family, matrix->storage->bits,
                                                chosen->input.type ? PTQ_I8 : PTQ_I32);
    matrix->grid.scale_type = layer->weights->constant->type;
    matrix->grid.matrix_scale = chosen->matrix_scale;
    matrix->input = chosen->input;
    if (matrix->storage->grid.is_e4m3 && chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        matrix->tile_rows = FP8_TILE;
}

/* Whether the job or one of the node's rules has a type for activations. A search's rules repeat
 * the job's int8 even where that was left out. */
static bool names_activations(const ptq_plan *plan, const ptq_node *node)
{
    const uint64_t bit = ptq_key_bit(ptq_key_find("activations.type", true));
    bool named = plan->options->named & bit;

    for (size_t i = 0; i < plan->options->rules.count && !named; i++) {
        const ptq_rule *rule = &plan->options->rules.items[i];

        named = rule->given & bit && ptq_rule_matches(rule, node) &&
                !(rule->is_chosen && rule->scheme.activations.type == PTQ_ACTIVATIONS_INT8);
    }
    return named;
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

static bool fills_tiles(const ptq_plan *plan, ptq_node *node)
{
    const ptq_layer_group group = plan->target->fused_layers(node);
    bool fills = true;
    ptq_layer layer;

    for (size_t i = 0; i < group.count && ptq_layer_find(group.nodes[i], &layer); i++)
        fills &= layer.rows % FP8_TILE == 0 && layer.columns % FP8_TILE == 0;
    return fills;
}

static void fit_floats(const ptq_plan *plan, const ptq_layer *matrix, size_t own_block)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, matrix->node);
    ptq_scheme *scheme = &chosen->scheme;

    if (scheme->weights.symmetric == PTQ_ASYMMETRIC)
        chosen->note = "floats take no zero points, so these weights are symmetric";
    scheme->weights.symmetric = PTQ_SYMMETRIC;
    scheme->weights.block_size = own_block ? (int64_t)own_block : FP8_TILE;
    if (own_block)
        scheme->weights.granularity = PTQ_BY_BLOCK;
    if (own_block && matrix->columns % own_block) {
        chosen->mode = PTQ_LEFT_FLOAT;
        chosen->reason = "its width is no multiple of the type's blocks";
    } else if (!own_block && scheme->weights.granularity == PTQ_BY_BLOCK &&
               !fills_tiles(plan, matrix->node)) {
        chosen->note = "fp8 blocks are 128 by 128, which the matrix or one that is fused with it "
                       "does not fill, so the weights have a scale for each channel";
        scheme->weights.granularity = PTQ_BY_CHANNEL;
    }
}

/* transformers unpacks experts by itself, and reads only their packed codes and one scale for each
 * row or group. */
static void note_unloadable_experts(ptq_node_plan *chosen)
{
    const ptq_weight_type type = chosen->scheme.weights.type;

    if (type == PTQ_WEIGHTS_NVFP4)
        chosen->note = "these experts are for vLLM alone: transformers drops NVFP4's global "
                       "scales and gives wrong results; for it, set weights.type to mxfp4 or int4";
    else if (type == PTQ_WEIGHTS_FP8 && chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        chosen->note = "these experts are for vLLM alone: transformers cannot load their fp8 "
                       "blocks; for it, set weights.granularity: channel";
    else if (chosen->scheme.weights.symmetric == PTQ_ASYMMETRIC)
        chosen->note = "transformers cannot load experts with zero points; for it, set "
                       "weights.symmetric: true";
    else if (chosen->input.type == PTQ_I8)
        chosen->note = "these experts are for vLLM alone: transformers cannot load them with int8 "
                       "inputs; for it, leave out activations.type";
    else
        return;
    chosen->only_if_named = true;
}

/* Inputs are rounded to the weights' own type, or not at all. Where the job leaves the choice, that
 * is done at 8 bits, with scales that follow each token, but not for experts in int8. */
static void fit_inputs(const ptq_plan *plan, const ptq_node *node, const ptq_storage *floats)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const ptq_scheme *scheme = &chosen->scheme;
    ptq_activation_type *type = &chosen->scheme.activations.type;
    const bool in_blocks = scheme->weights.granularity == PTQ_BY_BLOCK;
    const ptq_dtype own = floats ? (floats->bits == 8 ? PTQ_F8E4M3 : PTQ_F4E2M1) : PTQ_I8;
    const bool can_round = floats || (scheme->weights.type == PTQ_WEIGHTS_INT8 && !in_blocks &&
                                      scheme->weights.symmetric != PTQ_ASYMMETRIC);
    const bool rounds =
        can_round && (floats ? own == PTQ_F8E4M3 : !ptq_decoder_first_expert(node, true));
    const ptq_activation_type usual = rounds ? PTQ_ACTIVATIONS_DYNAMIC : PTQ_ACTIVATIONS_FLOAT;
    const bool is_static =
        !in_blocks && *type == (floats ? PTQ_ACTIVATIONS_FP8 : PTQ_ACTIVATIONS_INT8);

    if (!names_activations(plan, node)) {
        *type = usual;
    } else if (*type != PTQ_ACTIVATIONS_FLOAT &&
               !(can_round && (is_static || *type == PTQ_ACTIVATIONS_DYNAMIC))) {
        *type = usual;
        chosen->note = usual == PTQ_ACTIVATIONS_FLOAT
                           ? "vLLM has no such activations for these weights, so they stay float; "
                             "set activations.type: float to say so"
                           : "vLLM has no such activations for these weights, so they are dynamic; "
                             "set activations.type: dynamic to say so";
    }
    if (*type == PTQ_ACTIVATIONS_FLOAT)
        return;
    chosen->input = (ptq_input_rounding){
        own, *type == PTQ_ACTIVATIONS_DYNAMIC, in_blocks ? (size_t)scheme->weights.block_size : 0,
        .asymmetric = *type == PTQ_ACTIVATIONS_INT8 && !scheme->activations.symmetric};
    chosen->needs_ranges = !chosen->input.dynamic || scheme->weights.type == PTQ_WEIGHTS_NVFP4;
}

static ptq_module_role role_of(const ptq_node *node)
{
    return ((const ptq_module *)node->source)->role;
}

/* vLLM's kernels for codes need more rows than one for each head. */
static bool is_too_narrow(const ptq_node *node)
{
    return role_of(node) == PTQ_LINEAR_STRENGTH || role_of(node) == PTQ_LINEAR_STEP;
}

static ptq_status fit_scheme(const ptq_plan *plan, const ptq_layer *matrix, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, matrix->node);
    const ptq_storage *floats = float_storage(chosen->scheme.weights.type);

    if (chosen->mode == PTQ_TABLE) {
        chosen->mode = PTQ_LEFT_FLOAT;
        chosen->reason = "the embedding and the head keep their float type in compressed-tensors";
        return PTQ_OK;
    }
    if (is_too_narrow(matrix->node)) {
        chosen->mode = PTQ_LEFT_FLOAT;
        chosen->reason =
            "it has only a row for each head, so it keeps its float type in compressed-tensors";
        return PTQ_OK;
    }
    if (floats) {
        fit_floats(plan, matrix, floats->grid.block);
    } else {
        PTQ_TRY(ptq_decoder_check_scheme(plan, chosen, err));
        PTQ_TRY(ptq_plan_expect_4_or_8_bits(plan, chosen, err));
    }
    /* The norms round folded scales to 16 bits, and fixed scales of 8 bits would not fit them. */
    chosen->keeps_basis = !floats || floats->bits == 8;
    if (chosen->mode == PTQ_LEFT_FLOAT)
        return PTQ_OK;
    fit_inputs(plan, matrix->node, floats);
    if (!floats && chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        PTQ_TRY(fit_groups(plan, matrix, err));
    if (ptq_decoder_first_expert(matrix->node, true))
        note_unloadable_experts(chosen);
    return PTQ_OK;
}

static bool stands_alone(const ptq_node *node)
{
    return is_too_narrow(node) || ptq_role_stays_float(role_of(node));
}

/* vLLM fuses the other layers that share an input, such as q, k and v. */
static ptq_layer_group fused_layers(ptq_node *node)
{
    ptq_node *first_expert = ptq_decoder_first_expert(node, true);
    ptq_layer_group group = {{first_expert ? first_expert : node}, 1};
    ptq_layer layer;

    if (first_expert || !ptq_layer_find(node, &layer) || stands_alone(node))
        return group;

    const ptq_value *input = node->inputs.items[0];
    group.count = 0;
    for (size_t i = 0; i < input->uses.count && group.count < PTQ_COUNT(group.nodes); i++)
        if (ptq_node_is(input->uses.items[i].node, node->op) &&
            !stands_alone(input->uses.items[i].node))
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
           forms[0].grid.asymmetric == forms[1].grid.asymmetric &&
           forms[0].one_scale == forms[1].one_scale && forms[0].tile_rows == forms[1].tile_rows &&
           forms[0].input.type == forms[1].input.type &&
           forms[0].input.dynamic == forms[1].input.dynamic &&
           forms[0].input.asymmetric == forms[1].input.asymmetric;
}

static const char *pattern_of_group(const ptq_node *first)
{
    if (role_of(first) == PTQ_LINEAR_QKV)
        return "*.linear_attn.in_proj_[qz]*";
    if (role_of(first) == PTQ_SHARED_GATE)
        return "*.shared_expert.[gu]*_proj";
    return role_of(first) == PTQ_QUERY ? "*.self_attn.[qkv]_proj" : "*.mlp.[gu]*_proj";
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
                    pattern_of_group(first));
}

static ptq_status choose_modes(ptq_plan *plan, ptq_error *err)
{
    if (plan->options->kv_cache && ((const ptq_decoder *)plan->graph->source)->local_heads.size)
        return ptq_plan_refuse(plan, &(ptq_node_plan){0}, err,
                               "has no scales for the cache of a model with two kinds of head, "
                               "such as Gemma 4; leave out kv_cache");
    PTQ_TRY(ptq_decoder_choose_modes(plan, err));
    PTQ_EACH_NODE (node, plan->graph) {
        PTQ_TRY(refuse_split_group(plan, node, err));
        if (plan->options->kv_cache == PTQ_CACHE_FP8 && ptq_attention_before(node))
            ptq_plan_of(plan, ptq_attention_before(node))->needs_ranges = true;
    }
    return PTQ_OK;
}

/* Tells the writer of the cache's scales. */
static ptq_status lower_node(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    const float *scales = ptq_plan_of(a->plan, planned)->cache_scales;

    for (size_t i = 0; i < PTQ_COUNT(ptq_cache_scale_names) && scales[i] != 0; i++)
        PTQ_TRY(ptq_attr_set_float(node, ptq_cache_scale_names[i], scales[i], err));
    return PTQ_OK;
}

const ptq_target ptq_target_compressed_tensors = {
    .name = "compressed-tensors",
    .format = PTQ_FORMAT_CHECKPOINT,
    .choose_modes = choose_modes,
    .fit_layer = fit_scheme,
    .fused_layers = fused_layers,
    .choose_storage = choose_storage,
    .choose_scales = ptq_vllm_choose_scales,
    .lower_node = lower_node,
    .has_fp8 = true,
    .has_nvfp4 = true,
    .has_fp8_cache = true,
    .takes_folded_scales = true,
    .budgeted_types = (const char *const[]){"int4", "MXFP4", "nvfp4", NULL},
    PTQ_DECODER_RUNTIME,
};
