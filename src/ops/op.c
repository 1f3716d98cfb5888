#include "ops/families.h"
#include "ops/flip_sign.h"
#include "ops/round_to_range.h"
#include "ops/streamed.h"
#include "ops/transformer/experts.h"
#include "ops/transformer/linear_attention.h"

#include <string.h>

/* The commonest first, since each question about a trait searches them. */
static const ptq_op *const families[] = {
    ptq_quantize_ops,
    ptq_conv_ops,
    ptq_product_ops,
    ptq_arithmetic_ops,
    ptq_view_ops,
    ptq_strided_ops,
    ptq_concat_ops,
    ptq_gather_ops,
    ptq_generate_ops,
    ptq_cast_ops,
    ptq_conv_transpose_ops,
    ptq_lstm_ops,
    ptq_bitwise_ops,
    ptq_distinct_ops,
    ptq_logic_ops,
    ptq_normalization_ops,
    ptq_pool_ops,
    ptq_reduce_ops,
    ptq_scan_ops,
    ptq_softmax_ops,
    ptq_unary_ops,
    ptq_best_ops,
    ptq_depth_ops,
    ptq_grid_sample_ops,
    ptq_image_grid_ops,
    ptq_pad_ops,
    ptq_position_ops,
    ptq_resize_ops,
    ptq_roi_align_ops,
    ptq_scatter_ops,
    ptq_block_gather_ops,
    ptq_block_product_ops,
    ptq_integer_conv_ops,
    ptq_integer_product_ops,
    ptq_attention_ops,
    ptq_einsum_ops,
    ptq_fused_attention_ops,
    ptq_fused_row_ops,
    ptq_rotary_ops,
    ptq_recurrent_ops,
    ptq_fourier_ops,
    ptq_taper_ops,
    ptq_flow_ops,
    ptq_random_ops,
    ptq_sequence_ops,
    ptq_argmax_pool_ops,
};

/* The operator called `name`, or without a name the one at `index`. */
static const ptq_op *search(const char *name, size_t index)
{
    for (size_t i = 0; i < PTQ_COUNT(families); i++)
        for (const ptq_op *op = families[i]; op->name; op++)
            if (name ? op->name[0] == name[0] && strcmp(op->name, name) == 0 : index-- == 0)
                return op;
    return NULL;
}

const ptq_op *ptq_op_find(const char *name)
{
    static const ptq_op *const our_own[] = {&ptq_op_flip_sign,      &ptq_op_round_to_range,
                                            &ptq_op_qmatrix_gemm,   &ptq_op_qmatrix_gather,
                                            &ptq_op_sink_attention, &ptq_op_route,
                                            &ptq_op_dispatch,       &ptq_op_combine,
                                            &ptq_op_causal_conv,    &ptq_op_delta_rule};
    const ptq_op *found = search(name, 0);

    for (size_t i = 0; !found && i < PTQ_COUNT(our_own); i++)
        if (strcmp(name, our_own[i]->name) == 0)
            found = our_own[i];
    return found;
}

const ptq_op *ptq_op_at(size_t index)
{
    return search(NULL, index);
}

static ptq_status check_counts(const ptq_op *op, const ptq_node *node, ptq_error *err)
{
    const bool variadic = op->max_inputs == PTQ_ANY_COUNT;
    const size_t needed = PTQ_MAX(op->min_inputs, variadic ? node->inputs.count : 0);
    const size_t most_outputs = PTQ_MAX(op->max_outputs, 1);

    for (size_t slot = 0; slot < needed; slot++)
        if (!ptq_node_input(node, slot))
            return ptq_fail(err, PTQ_ERR_MODEL, "input %zu is missing", slot);
    if (!variadic && node->inputs.count > op->max_inputs)
        return ptq_fail(err, PTQ_ERR_MODEL, "it has %zu inputs, and at most %d are supported",
                        node->inputs.count, op->max_inputs);
    if (!node->outputs.count)
        return ptq_fail(err, PTQ_ERR_MODEL, "it has no output");
    if (most_outputs != PTQ_ANY_COUNT && node->outputs.count > most_outputs)
        return ptq_fail(err, PTQ_ERR_MODEL, "it has %zu outputs, and at most %zu are supported",
                        node->outputs.count, most_outputs);
    return PTQ_OK;
}

ptq_status ptq_op_for(const ptq_node *node, const ptq_op **op, ptq_error *err)
{
    const ptq_op *found = ptq_op_find(node->op);

    if (!found)
        return ptq_fail(err, PTQ_ERR_MODEL, "the operator is not supported%s%s",
                        node->advice ? "; " : "", node->advice ? node->advice : "");
    PTQ_TRY(check_counts(found, node, err));
    if (found->accepts)
        PTQ_TRY(found->accepts(node, err));
    if (node->fusion.inputs) {
        found = found->integer;
        if (!found)
            return ptq_fail(err, PTQ_ERR_MODEL, "the operator has no integer form");
        if (found->wide_pair && node->fusion.inputs[1] &&
            node->fusion.inputs[1]->storage == PTQ_I16)
            found = found->wide_pair;
        if (found->accepts)
            PTQ_TRY(found->accepts(node, err));
        if (found->wide && node->fusion.inputs[0]->storage == PTQ_I16)
            found = found->wide;
    }
    *op = found;
    return PTQ_OK;
}

bool ptq_op_is_data_input(const ptq_op *op, size_t slot)
{
    return (op->data_inputs ? op->data_inputs : PTQ_INPUT(0)) & PTQ_INPUT(slot);
}
