/* What the parts of the builder of a decoder's graph share. Each function appends nodes. */
#ifndef PTQ_FORMATS_DECODER_BUILDER_H
#define PTQ_FORMATS_DECODER_BUILDER_H

#include "formats/decoder/decoder.h"
#include "graph/edit.h"

typedef struct ptq_angles {
    ptq_value *cosines, *sines;
} ptq_angles;

typedef struct ptq_builder {
    const ptq_decoder *decoder;
    ptq_graph *graph;
    const ptq_module *next; /* modules are used in the order of their list */
    ptq_value *embedding, *start, *positions;
    ptq_angles angles, local_angles;
    ptq_value *last_keys[2], *last_values[2]; /* of the blocks without a window, and with one */
    ptq_value *block_inputs;                  /* those of all blocks, side by side */
} ptq_builder;

#define PTQ_VALUES_OF(...) \
    (ptq_value *[]){__VA_ARGS__}, sizeof((ptq_value *[]){__VA_ARGS__}) / sizeof(ptq_value *)

/* A node whose result is named `stem` + `suffix`. */
ptq_status ptq_build_node(const ptq_builder *b, const char *op, ptq_value *const *inputs,
                          size_t count, const char *stem, const char *suffix, ptq_value **result,
                          ptq_error *err);

/* A constant of zeros, to be filled in. */
ptq_status ptq_build_constant(const ptq_builder *b, const char *name, ptq_dtype type,
                              ptq_shape shape, ptq_value **value, ptq_error *err);

/* A list, or with a count of 0 a scalar. */
ptq_status ptq_build_ints(const ptq_builder *b, const int64_t *items, size_t count,
                          ptq_value **value, ptq_error *err);
ptq_status ptq_build_real(const ptq_builder *b, const char *stem, const char *suffix, double number,
                          ptq_value **value, ptq_error *err);

/* These replace `x`. A multiplier of 0 stands for none. */
ptq_status ptq_build_multiply(const ptq_builder *b, double multiplier, ptq_value **x,
                              ptq_error *err);
ptq_status ptq_build_reshape(const ptq_builder *b, ptq_ints dims, const char *suffix, ptq_value **x,
                             ptq_error *err);

/* Parts the last axis into heads of that size, and joins those again. */
ptq_status ptq_build_heads(const ptq_builder *b, size_t size, ptq_value **x, ptq_error *err);
ptq_status ptq_build_joined(const ptq_builder *b, ptq_value **x, ptq_error *err);

/* A norm without a gain, over a last axis of that size. */
ptq_status ptq_build_plain_norm(const ptq_builder *b, size_t size, ptq_value **x, ptq_error *err);
ptq_status ptq_build_activation(const ptq_builder *b, const char *stem, const char *suffix,
                                ptq_value **x, ptq_error *err);

/* Multiplies `x` by that activation of `gate`. */
ptq_status ptq_build_gate(const ptq_builder *b, const char *activation, ptq_value *gate,
                          const char *stem, const char *suffix, ptq_value **x, ptq_error *err);

/* So many elements of the last axis. */
ptq_status ptq_build_slice(const ptq_builder *b, ptq_value *x, size_t first, size_t count,
                           const char *suffix, ptq_value **part, ptq_error *err);

/* Each of these takes the next module, which has a node of its own name that points at it as its
 * source. The norm replaces `x`, and does nothing where the next module has another role. */
ptq_status ptq_build_lookup(ptq_builder *b, ptq_value *indices, ptq_value **rows, ptq_error *err);
ptq_status ptq_build_linear(ptq_builder *b, ptq_value *x, ptq_value **y, ptq_error *err);
ptq_status ptq_build_norm(ptq_builder *b, ptq_module_role role, ptq_value **x, ptq_error *err);

/* Takes the next module as a constant, in transformers' order. */
ptq_status ptq_build_vector(ptq_builder *b, ptq_value **vector, ptq_error *err);

/* Sets the builder's positions and angles. */
ptq_status ptq_build_positions(ptq_builder *b, ptq_value *tokens, ptq_error *err);

/* A branch of a block, between its norms. Each replaces `x`. */
ptq_status ptq_build_attention(ptq_builder *b, ptq_value **x, ptq_error *err);
ptq_status ptq_build_linear_attention(ptq_builder *b, ptq_value **x, ptq_error *err);
ptq_status ptq_build_input_branch(ptq_builder *b, ptq_value **x, ptq_error *err);

/* The same with its first norm, since experts may have another. */
ptq_status ptq_build_mlp(ptq_builder *b, ptq_value **x, ptq_error *err);

/* Sets the builder's inputs for the blocks. */
ptq_status ptq_build_block_inputs(ptq_builder *b, ptq_value *tokens, ptq_value *embedded,
                                  ptq_error *err);

/* Replaces the tokens' states by each text's embedding or scores, of which there are `width`. */
ptq_status ptq_build_pooling(ptq_builder *b, ptq_value **x, size_t *width, ptq_error *err);

#endif
