#include "plan/layer_form.h"

static void settle_granularity(ptq_node_plan *chosen, const ptq_layer *layer, const char *no_blocks)
{
    ptq_granularity *granularity = &chosen->scheme.weights.granularity;

    if (layer->convolves)
        no_blocks = "a convolution takes no blocks, so its weights have a scale for each channel";
    else if (chosen->mode == PTQ_STATIC && !chosen->packed)
        no_blocks =
            "the kernel for static activations takes no blocks, so the weights have a scale for "
            "each channel";
    if (*granularity == PTQ_BY_BLOCK && no_blocks) {
        chosen->note = no_blocks;
        *granularity = PTQ_BY_CHANNEL;
    }
    if (*granularity == PTQ_BY_CHANNEL && chosen->rule && chosen->rule->per_tensor_int4 &&
        chosen->scheme.weights.type == PTQ_WEIGHTS_INT4) {
        chosen->note = "the runtime takes one scale for all of this operator's int4 weights";
        *granularity = PTQ_BY_TENSOR;
    }
}

void ptq_plan_settle_for_int8(ptq_node_plan *chosen, const char *note)
{
    chosen->note = note;
    chosen->scheme.weights.type = PTQ_WEIGHTS_INT8;
    chosen->scheme.weights.granularity = PTQ_BY_CHANNEL;
    chosen->scheme.weights.symmetric = PTQ_SYMMETRIC;
}

void ptq_plan_settle_table(ptq_node_plan *chosen)
{
    if (chosen->scheme.weights.type != PTQ_WEIGHTS_INT8 ||
        chosen->scheme.weights.granularity == PTQ_BY_BLOCK ||
        chosen->scheme.weights.symmetric == PTQ_ASYMMETRIC)
        ptq_plan_settle_for_int8(chosen, "the runtime looks up rows of symmetric int8 only");
    chosen->scheme.weights.symmetric = PTQ_SYMMETRIC;
}

bool ptq_plan_settle_whole_blocks(ptq_node_plan *chosen, const ptq_layer *layer, int64_t shortest)
{
    int64_t size = chosen->scheme.weights.block_size;

    while ((int64_t)layer->columns % size && size / 2 >= shortest)
        size /= 2;
    if ((int64_t)layer->columns % size)
        return false;
    if (size < chosen->scheme.weights.block_size)
        chosen->note =
            "the runtime takes no short last block, so the blocks are shorter than asked";
    chosen->scheme.weights.block_size = size;
    return true;
}

void ptq_plan_settle_weights(ptq_node_plan *chosen, const ptq_layer *layer, const char *no_blocks,
                             const char *no_zero_points)
{
    ptq_symmetry *symmetric = &chosen->scheme.weights.symmetric;

    settle_granularity(chosen, layer, no_blocks);
    if (*symmetric == PTQ_ASYMMETRIC && no_zero_points && !chosen->note)
        chosen->note = no_zero_points;
    if (*symmetric == PTQ_SYMMETRY_AUTO && chosen->scheme.weights.type == PTQ_WEIGHTS_INT4)
        *symmetric = PTQ_ASYMMETRIC;
    if (no_zero_points || *symmetric == PTQ_SYMMETRY_AUTO)
        *symmetric = PTQ_SYMMETRIC;
}

ptq_status ptq_plan_expect_4_or_8_bits(const ptq_plan *plan, const ptq_node_plan *chosen,
                                       ptq_error *err)
{
    const ptq_weight_type type = chosen->scheme.weights.type;

    if (type == PTQ_WEIGHTS_INT4 || type == PTQ_WEIGHTS_INT8)
        return PTQ_OK;
    return ptq_plan_refuse(
        plan, chosen, err, "has no %s, which is GGUF's; %sset weights.type to int4 or int8",
        ptq_weight_type_name(type),
        plan->target->format == PTQ_FORMAT_CHECKPOINT ? "end the output in .gguf, or " : "");
}

ptq_status ptq_plan_form(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    ptq_rounding *rounding = &chosen->scheme.activations.rounding;

    if (chosen->scheme.weights.type !=
        PTQ_WEIGHTS_FP8) /* which only some targets get this far with */
        PTQ_TRY(ptq_plan_expect_4_or_8_bits(plan, chosen, err));
    /* For float inputs there are fast 4-bit kernels, but 8 bits are dequantized in every run. */
    if (*rounding == PTQ_ROUNDING_AUTO)
        *rounding =
            chosen->scheme.weights.type == PTQ_WEIGHTS_INT4 ? PTQ_ROUNDING_NONE : PTQ_ROUNDING_INT8;
    if (chosen->mode == PTQ_STATIC)
        *rounding = PTQ_ROUNDING_NONE;
    if (plan->target->fit_layer)
        return plan->target->fit_layer(plan, layer, err);
    if (chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s runs no blocks of weights; set weights.granularity to channel, or use "
                        "the target litert",
                        plan->target->name);
    ptq_plan_settle_weights(chosen, layer, NULL, PTQ_NO_ZERO_POINTS);
    return PTQ_OK;
}
