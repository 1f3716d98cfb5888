/* The last real computation behind a model's output, which says much about what the output is for.
 */
#ifndef PTQ_CHECK_KINDS_OUTPUT_SOURCE_H
#define PTQ_CHECK_KINDS_OUTPUT_SOURCE_H

#include "graph/graph.h"

typedef enum ptq_source_kind {
    PTQ_FROM_OTHER,
    PTQ_FROM_MATRIX,
    PTQ_FROM_CONVOLUTION,
    PTQ_FROM_PROBABILITY,   /* a sigmoid or a softmax */
    PTQ_FROM_NORMALIZATION, /* or the tanh of a pooler */
    PTQ_FROM_CHOICE,        /* an index or a truth value */
} ptq_source_kind;

typedef struct ptq_output_source {
    ptq_source_kind kind;
    size_t channels; /* of a matrix or convolution with constant weights; otherwise 0 */
    /* The output is the source times `scale` plus `offset`. NaN where those are not one number. */
    double scale, offset;
} ptq_output_source;

/* Goes back through reshaping, selecting, pooling, clamping and arithmetic with constants. The
 * graph is linked. */
ptq_output_source ptq_output_source_of(const ptq_value *output);

/* Whether the output is joined from parts, of which some hold probabilities and some do not. */
bool ptq_joins_a_probability(const ptq_value *output);

#endif
