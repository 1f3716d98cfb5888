/* What quantization needs to know of an operator. Each operator declares its own in its `ptq_op`.
 * Passes ask for a trait, and name an operator only where they mean that very one. */
#ifndef PTQ_OPS_TRAITS_H
#define PTQ_OPS_TRAITS_H

#include "graph/node.h"

typedef enum ptq_trait {
    /* It moves the values of input 0 and computes none. */
    PTQ_OP_COPIES = 1 << 0,     /* the same tensor */
    PTQ_OP_RESHAPES = 1 << 1,   /* the same values in the same order */
    PTQ_OP_TRANSPOSES = 1 << 2, /* whole axes change places */
    PTQ_OP_SHUFFLES = 1 << 3,   /* values move from one axis to another */
    PTQ_OP_SPLITS = 1 << 4,     /* each value goes to one of the outputs */
    PTQ_OP_SLICES = 1 << 5,     /* a regular part of them */
    PTQ_OP_GATHERS = 1 << 6,    /* those that input 1 selects */
    PTQ_OP_REPEATS = 1 << 7,
    PTQ_OP_MOVES = (1 << 8) - 1, /* any of the above */

    /* It moves values from its other data inputs too. */
    PTQ_OP_JOINS = 1 << 8,     /* all of each input */
    PTQ_OP_PADS = 1 << 9,      /* input 2 is the value to pad with */
    PTQ_OP_SCATTERS = 1 << 10, /* input 2 replaces some of input 0 */

    /* Each result comes from several values of input 0, and lies within their range. */
    PTQ_OP_AVERAGES = 1 << 11,
    PTQ_OP_PICKS_EXTREME = 1 << 12,
    PTQ_OP_INTERPOLATES = 1 << 13,
    PTQ_OP_POOLS = 1 << 14, /* with one of the first two: over the spatial axes alone */

    PTQ_OP_CLAMPS = 1 << 15,
    PTQ_OP_COMMUTES_WITH_SCALE = 1 << 16, /* element-wise, and f(s x) = s f(x) for s > 0 */
    PTQ_OP_SATURATES = 1 << 17,           /* its result is bounded, and flat at both ends */
    PTQ_OP_GIVES_PROBABILITY = 1 << 18,
    PTQ_OP_NORMALIZES = 1 << 19, /* each row of its result has a fixed scale */
    PTQ_OP_DECIDES = 1 << 20,    /* it gives an index or a truth value */
    PTQ_OP_HIDES_NAN = 1 << 21,  /* a NaN may give a number; implied by deciding and by extremes */
    PTQ_OP_SELECTS = 1 << 22,    /* input 0 chooses between inputs 1 and 2 */

    PTQ_OP_CASTS = 1 << 23,
    /* To and from codes, with the scale and zero point in inputs 1 and 2: see graph/qdq.h. */
    PTQ_OP_QUANTIZES = 1 << 24,
    PTQ_OP_DEQUANTIZES = 1 << 25,
    PTQ_OP_QUANTIZES_DYNAMICALLY = 1 << 26, /* to codes, with a scale from the tensor itself */
    PTQ_OP_FAKE_QUANTIZES = 1 << 27,        /* it rounds, and the result stays float */
    PTQ_OP_FIXES_FLOAT_TYPE = 1 << 28,      /* its float tensors cannot be given another type */

    PTQ_OP_IS_LAYER = 1 << 29,   /* a product that can be quantized: see ops/layer.h */
    PTQ_OP_SUMS_CODES = 1 << 30, /* a product of two matrices of codes, left unscaled as int32 */
} ptq_trait;

/* Between exactly two inputs, element by element. */
typedef enum ptq_operation {
    PTQ_NO_OPERATION,
    PTQ_ADDITION,
    PTQ_SUBTRACTION,
    PTQ_MULTIPLICATION,
    PTQ_DIVISION,
} ptq_operation;

/* This decides the axis of the output channels. */
typedef enum ptq_weight_use {
    PTQ_NO_WEIGHTS,
    PTQ_AS_FILTER,
    PTQ_AS_TRANSPOSED_FILTER,
    PTQ_AS_MATRIX,          /* inputs by outputs */
    PTQ_AS_FULLY_CONNECTED, /* the same unless `transB` is set, and the input is a matrix */
    PTQ_AS_LOOKUP,          /* rows are looked up */
    PTQ_AS_RECURRENT,
} ptq_weight_use;

/* Input slots. All but `matrix` are 0 where there is none. */
typedef struct ptq_weight_slots {
    ptq_weight_use use;
    uint8_t matrix, scales, zeros, bias;
} ptq_weight_slots;

typedef struct ptq_traits {
    uint32_t flags; /* of ptq_trait */
    ptq_operation operation;
    ptq_weight_slots weights;
    ptq_weight_slots recurrence; /* the weights of a hidden state */
    /* Of a normalization: the slots that scale and shift its last axis, or 0. */
    uint8_t gain, offset;
    /* Sets of PTQ_INPUT: attention masks of 0 and 1, and values that go into a softmax. */
    uint32_t masks, logits;
    uint32_t steep;      /* a set of PTQ_INPUT: near 0, a small change of these is a large one */
    bool is_homogeneous; /* scaling its inputs scales its result, by some power of the factor */
    /* Of an activation that flattens out, so that clipping its input costs less: its curve. */
    double (*response)(const ptq_node *node, double x);
    /* Of another operator that attention masks are computed with: its result for one element. */
    double (*on_mask)(double a, double b);
    double neutral; /* stands in for an operand that is no mask */
} ptq_traits;

/* All zero for a NULL node, and for an operator that we lack. */
const ptq_traits *ptq_traits_of(const ptq_node *node);

/* Whether it has any of these traits. */
bool ptq_node_has(const ptq_node *node, uint32_t traits);

ptq_operation ptq_node_operation(const ptq_node *node);

/* Whether its result depends on its inputs' shapes and not on their values. */
bool ptq_node_reads_shape(const ptq_node *node);

/* Whether a runtime gives it new values in every run, so that it is no constant. */
bool ptq_node_is_random(const ptq_node *node);

/* How a layer that can be quantized uses its weights; PTQ_NO_WEIGHTS for any other node. */
ptq_weight_use ptq_layer_use(const ptq_node *node);

/* The node that makes `value`, and the one node that reads it, as input 0, if it has any of these
 * traits. Otherwise NULL, also for a NULL value. */
ptq_node *ptq_producer_with(const ptq_value *value, uint32_t traits);
ptq_node *ptq_consumer_with(const ptq_value *value, uint32_t traits);

/* The first value upstream, through input 0, that no node with any of these traits makes. */
ptq_value *ptq_value_before(ptq_value *value, uint32_t traits);

/* x * factor + shift */
typedef struct ptq_scalar_map {
    double factor, shift;
} ptq_scalar_map;

/* What a node with an `operation` does to input `slot` where the other input is `constant`. The
 * factor is NaN where that is not affine. */
ptq_scalar_map ptq_node_affine(const ptq_node *node, size_t slot, double constant);

#endif
