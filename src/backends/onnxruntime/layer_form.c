/* Which layers are packed for the runtime's own operators, and the schemes that those take. */
#include "plan/layer_form.h"

#include "backends/onnxruntime/backend.h"

#include <inttypes.h>

static ptq_status check_block_size(const ptq_plan *plan, const ptq_node_plan *chosen,
                                   ptq_error *err)
{
    const int64_t size = chosen->scheme.weights.block_size;

    if (size >= PTQ_SHORTEST_BLOCK && size <= PTQ_LONGEST_BLOCK && (size & (size - 1)) == 0)
        return PTQ_OK;
    return ptq_plan_refuse(
        plan, chosen, err,
        "cannot run blocks of %" PRId64 "; set weights.block_size to 16, 32, 64, 128 or 256", size);
}

/* Its 8-bit kernel for inputs that are not rounded dequantizes the weights in every run. */
static bool is_faster_in_float(const ptq_scheme *scheme)
{
    return scheme->weights.type == PTQ_WEIGHTS_INT8 &&
           scheme->weights.granularity != PTQ_BY_BLOCK &&
           scheme->weights.symmetric != PTQ_ASYMMETRIC &&
           scheme->activations.rounding == PTQ_ROUNDING_NONE;
}

/* Left to itself, the runtime would pack these as it loads, and round their inputs unasked. */
static bool is_packed(const ptq_plan *plan, const ptq_layer *layer)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const bool blocks = chosen->scheme.weights.granularity == PTQ_BY_BLOCK;

    if (layer->convolves)
        return false;
    switch (chosen->mode) {
    case PTQ_STATIC:
        return chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16;
    case PTQ_DYNAMIC:
        return blocks;
    case PTQ_TABLE:
        return blocks || chosen->scheme.weights.type == PTQ_WEIGHTS_INT4;
    default:
        return chosen->tied || !is_faster_in_float(&chosen->scheme);
    }
}

ptq_status ptq_ort_fit_layer(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    ptq_scheme *scheme = &chosen->scheme;

    chosen->packed = is_packed(plan, layer);
    ptq_plan_settle_weights(chosen, layer, NULL,
                            chosen->packed && scheme->weights.granularity != PTQ_BY_TENSOR
                                ? NULL
                                : "only packed weights take zero points, so these are symmetric");
    if (scheme->weights.granularity == PTQ_BY_BLOCK && chosen->packed)
        PTQ_TRY(check_block_size(plan, chosen, err));
    if (chosen->mode != PTQ_DYNAMIC)
        return PTQ_OK;
    if (scheme->activations.symmetric && !chosen->packed)
        chosen->note = "the runtime's dynamic activations always have a zero point";
    scheme->activations.rounding = PTQ_ROUNDING_INT8;
    scheme->activations.symmetric = false;
    if (chosen->packed) /* that kernel rounds its input as it runs, block by block */
        chosen->mode = PTQ_WEIGHT_ONLY;
    return PTQ_OK;
}
