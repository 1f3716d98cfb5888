/* The nodes of per-layer embeddings, by which each block gets an input of its own. */
#include "formats/decoder/builder.h"

#include <math.h>

ptq_status ptq_build_block_inputs(ptq_builder *b, ptq_value *tokens, ptq_value *embedded,
                                  ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    ptq_value *rows, *x;

    PTQ_TRY(ptq_build_lookup(b, tokens, &rows, err));
    PTQ_TRY(ptq_build_multiply(b, sqrt((double)d->block_input_width), &rows, err));
    PTQ_TRY(ptq_build_linear(b, embedded, &x, err));
    PTQ_TRY(ptq_build_multiply(b, 1 / sqrt((double)d->width), &x, err));
    PTQ_TRY(ptq_build_heads(b, d->block_input_width, &x, err));
    PTQ_TRY(ptq_build_norm(b, PTQ_BLOCK_PROJECTION_NORM, &x, err));
    PTQ_TRY(ptq_build_joined(b, &x, err));
    PTQ_TRY(ptq_build_node(b, "Add", PTQ_VALUES_OF(x, rows), "block_inputs", "", &b->block_inputs,
                           err));
    return ptq_build_multiply(b, M_SQRT1_2, &b->block_inputs, err);
}

ptq_status ptq_build_input_branch(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    const size_t width = b->decoder->block_input_width;
    const size_t first = b->next->block * width;
    ptq_value *gate, *input;

    PTQ_TRY(ptq_build_linear(b, *x, &gate, err));
    PTQ_TRY(ptq_build_activation(b, gate->name, ".gelu", &gate, err));
    PTQ_TRY(ptq_build_slice(b, b->block_inputs, first, width, ".part", &input, err));
    PTQ_TRY(ptq_build_node(b, "Mul", PTQ_VALUES_OF(gate, input), b->next->name, ".input", x, err));
    return ptq_build_linear(b, *x, x, err);
}
