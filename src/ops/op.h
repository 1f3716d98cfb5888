/* An operator: its shape rule, its arithmetic and what quantization may do with it.
 *
 * The executor calls `pack` once for a node, `infer` once for each set of input shapes, and `run`
 * for each sample. It puts the node's name before any message. */
#ifndef PTQ_OPS_OP_H
#define PTQ_OPS_OP_H

#include "graph/node.h"
#include "kernels/kernels.h"
#include "ops/traits.h"
#include "target/target.h"

/* A float32 step that is one vector kernel, over its first one or two inputs. */
typedef struct ptq_elementwise {
    size_t operands;       /* 0 for any other step */
    ptq_function function; /* of one */
    ptq_binary kind;       /* between two */
    ptq_bounds clamp;
} ptq_elementwise;

/* Goes on with an output while that is in the cache, and writes over it. */
typedef struct ptq_follower {
    void (*catch_up)(void *context, size_t ready);
    void *context;
} ptq_follower;

/* Optional, in a `run`: it will not touch the first `ready` elements of output 0 again. */
static inline void ptq_hand_over(const ptq_follower *follower, size_t ready)
{
    if (follower && follower->catch_up)
        follower->catch_up(follower->context, ready);
}

typedef struct ptq_call {
    const ptq_node *node;
    const ptq_kernels *kernels;
    const ptq_target *target;

    /* An optional input that was left out is NULL; `in` has at least `max_inputs` entries, unless
     * that is PTQ_ANY_COUNT. Data is aligned, but for `unaligned_inputs`. `out` has `max_outputs`
     * entries likewise, and those from `out_count` on are not wanted. */
    const ptq_tensor *const *in;
    ptq_tensor *out;
    size_t in_count, out_count;

    ptq_arena *arena;     /* for what `pack` and `infer` keep */
    const void *packed;   /* set by `pack`; shared by all threads */
    uint32_t absorbed;    /* set by `pack`: the inputs whose data is not needed again */
    void *state;          /* set by `infer`; one thread's own */
    size_t scratch_bytes; /* set by `infer` */
    void *scratch;        /* for `run`; aligned to PTQ_ALIGNMENT, and not zeroed */

    ptq_elementwise elementwise; /* set by `infer`, so that the step can join a chain */
    ptq_follower follower;
} ptq_call;

/* In an `infer`: points both `pointer` and the call's state at a zeroed element, or returns. */
#define PTQ_NEW_STATE(pointer, call, err) \
    PTQ_TRY_MEMORY(                       \
        (call)->state = (pointer) = ptq_arena_alloc((call)->arena, 1, sizeof *(pointer)), err)

typedef ptq_status (*ptq_op_step)(ptq_call *call, ptq_error *err);

typedef enum ptq_layout_need {
    PTQ_NEEDS_PLAIN,         /* every input arrives plain */
    PTQ_NEEDS_CHANNELS_LAST, /* input 0 arrives so, from rank 3, and the rest plain */
    PTQ_TAKES_ANY_LAYOUT,    /* it goes by each input's tag, or its strides */
} ptq_layout_need;

enum { PTQ_ANY_COUNT = 255 };

/* Sets of inputs. The last bit stands for all the inputs from there on. */
#define PTQ_INPUT(slot) ((uint32_t)1 << PTQ_MIN((slot), 31))
#define PTQ_INPUTS_FROM(slot) (UINT32_MAX << (slot))

typedef struct ptq_op ptq_op;

struct ptq_op {
    const char *name;
    ptq_traits traits;
    /* The first `min_inputs` are present, and with PTQ_ANY_COUNT all are. 0 outputs means 1. */
    uint8_t min_inputs, max_inputs, max_outputs;
    ptq_layout_need layout;
    /* The inputs whose values `infer` reads. It must not touch the data of the others. */
    uint32_t shape_inputs;
    /* The inputs that carry activations, where not input 0 alone. Only these are quantized. */
    uint32_t data_inputs;
    /* The inputs that it reads at any alignment, so that a table stays in its mapped file. */
    uint32_t unaligned_inputs;
    /* Its result depends on its inputs' shapes and not on their values. */
    bool reads_shapes_only;
    /* It needs no half-precision code: float16 and bfloat16 inputs arrive as float32, and
     * float32 outputs are rounded back to the type of the first such input. */
    bool widens_halves;
    /* Its float `run` honours the clamp in `node->fusion`. An integer one always does. */
    bool fuses_clamp;
    bool takes_sequences; /* as well as tensors */
    /* Free for a family whose members share their functions. */
    const void *variant;

    /* Optional. Says why a node is beyond the operator, from its attributes and constants. On an
     * integer operator, a refusal only leaves the node in float between its conversions. */
    ptq_status (*accepts)(const ptq_node *node, ptq_error *err);
    /* Optional. Whether input 0 may stay plain, despite PTQ_NEEDS_CHANNELS_LAST. */
    bool (*takes_planes)(const ptq_node *node);
    /* Optional. Sees the constant inputs alone, whose data is gone afterwards; the rest are NULL.
     */
    ptq_op_step pack;
    /* Sets each output's type, shape and layout (plain unless set), and rejects all that a model
     * can get wrong. Input shapes are valid; the executor checks the outputs'. */
    ptq_op_step infer;
    /* Not called when every output is empty. NULL where output 0 is input 0's memory. Fails only
     * on bad values, such as an index out of range. Buffers may move between calls. */
    ptq_op_step run;

    /* Its form for a node whose `fusion.inputs` is set; that needs no name or counts. Activations
     * of 8 bits always arrive and leave as uint8, with a per-tensor type. Operators that only move
     * or pick codes have none: they run on uint8 as on any type. */
    const ptq_op *integer;
    /* Of an integer form that does not take int16 activations itself: the form that does. */
    const ptq_op *wide;
    /* Of a product's integer form: the form for a second operand that is int16 too. */
    const ptq_op *wide_pair;
};

/* NULL for an operator that we lack. */
const ptq_op *ptq_op_find(const char *name);

/* Every operator, by rising index, until NULL. */
const ptq_op *ptq_op_at(size_t index);

/* The operator that runs `node`, in its integer form if fused so, or the reason that none can. */
ptq_status ptq_op_for(const ptq_node *node, const ptq_op **op, ptq_error *err);

bool ptq_op_is_data_input(const ptq_op *op, size_t slot);

#endif
