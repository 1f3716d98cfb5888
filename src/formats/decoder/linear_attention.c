/* The nodes of a Gated DeltaNet (Yang et al., 2024). */
#include "formats/decoder/builder.h"

#include "graph/decoder_nodes.h"

static ptq_status convolve(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    const char *name = b->next->name;
    ptq_value *filter;

    PTQ_TRY(ptq_build_vector(b, &filter, err));
    PTQ_TRY(ptq_build_node(b, PTQ_CAUSAL_CONV, PTQ_VALUES_OF(*x, filter), name, ".output", x, err));
    return ptq_build_node(b, "Swish", PTQ_VALUES_OF(*x), name, ".swish", x, err);
}

ptq_status ptq_build_linear_attention(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    const ptq_linear_blocks *linear = &b->decoder->linear;
    ptq_value *inputs[PTQ_DELTA_INPUTS], *gate;

    PTQ_TRY(ptq_build_linear(b, *x, &inputs[PTQ_DELTA_QKV], err));
    PTQ_TRY(ptq_build_linear(b, *x, &gate, err));
    PTQ_TRY(ptq_build_linear(b, *x, &inputs[PTQ_DELTA_STRENGTHS], err));
    PTQ_TRY(ptq_build_linear(b, *x, &inputs[PTQ_DELTA_STEPS], err));
    PTQ_TRY(convolve(b, &inputs[PTQ_DELTA_QKV], err));
    PTQ_TRY(ptq_build_vector(b, &inputs[PTQ_DELTA_STEP_BIAS], err));
    PTQ_TRY(ptq_build_vector(b, &inputs[PTQ_DELTA_RATES], err));
    PTQ_TRY(ptq_build_node(b, PTQ_DELTA_RULE, inputs, PTQ_COUNT(inputs), b->next->name, ".input", x,
                           err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "key_heads", (int64_t)linear->keys.count, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "key_size", (int64_t)linear->keys.size, err));
    PTQ_TRY(ptq_build_heads(b, linear->values.size, x, err));
    PTQ_TRY(ptq_build_norm(b, PTQ_LINEAR_NORM, x, err));
    PTQ_TRY(ptq_build_joined(b, x, err));
    PTQ_TRY(ptq_build_gate(b, "Swish", gate, b->next->name, ".input", x, err));
    return ptq_build_linear(b, *x, x, err);
}
