/* Turning one operator of the file into nodes.
 *
 * The first failure is kept in `status`. From then on these functions do nothing and give NULL, so
 * a lowering reads as a plain recipe, and must not look inside the values that it passes on. */
#ifndef PTQ_FORMATS_TFLITE_LOWERING_H
#define PTQ_FORMATS_TFLITE_LOWERING_H

#include "formats/tflite/operators.h"
#include "formats/tflite/source.h"
#include "graph/conversion.h"

/* A tensor of the file while it is lowered. */
typedef struct ptq_lowered_tensor {
    const ptq_tflite_tensor *record;
    ptq_value *value;                        /* bears its name, and its codes if it is quantized */
    bool is_computed;                        /* an input, or a result of an operator so far */
    struct ptq_lowered_tensor *expands;      /* the constant that a DEQUANTIZE makes it from */
    ptq_value *real[PTQ_TFLITE_ORDER_COUNT]; /* made on first use */
    ptq_conversion conversion;               /* likewise, for a quantized activation */
} ptq_lowered_tensor;

struct ptq_lowering {
    ptq_graph *graph;
    ptq_lowered_tensor *tensors;
    const ptq_tflite_operator *op;
    const ptq_tflite_builtin *builtin;
    ptq_tflite_origin *origins; /* of `op`, by role */
    ptq_node *node;             /* the latest, which attributes go to */
    ptq_status status;
    ptq_error *err;
};

/* Makes a call unless one has failed already. */
#define PTQ_LOWER_TRY(l, call) ((l)->status = (l)->status ? (l)->status : (call))
#define ptq_lower_fail(l, ...) PTQ_LOWER_TRY(l, ptq_fail((l)->err, PTQ_ERR_MODEL, __VA_ARGS__))

/* Expands to an array of values and its length. */
#define PTQ_VALUES(...)                \
    (ptq_value *const[]){__VA_ARGS__}, \
        sizeof((ptq_value *const[]){__VA_ARGS__}) / sizeof(ptq_value *)

/* lower_tensors.c: operands and results. */

/* NULL where the operator has no such operand. */
ptq_lowered_tensor *ptq_lower_tensor(const ptq_lowering *l, size_t slot);
ptq_lowered_tensor *ptq_lower_result_tensor(const ptq_lowering *l, size_t slot);
bool ptq_lower_is_constant(const ptq_lowered_tensor *tensor);

/* As declared; a scalar's for an absent operand. */
ptq_shape ptq_lower_operand_shape(const ptq_lowering *l, size_t slot);

/* A tensor as real numbers, and as it is stored. */
ptq_value *ptq_lower_real(ptq_lowering *l, ptq_lowered_tensor *tensor, ptq_tflite_order order);
ptq_value *ptq_lower_stored(ptq_lowering *l, ptq_lowered_tensor *tensor);

/* Makes `real` the real numbers of a quantized activation. */
ptq_value *ptq_lower_dequantized(ptq_lowering *l, ptq_lowered_tensor *tensor, ptq_value *real);

/* An operand as real numbers, with its axes in the graph's order. */
ptq_value *ptq_lower_operand(ptq_lowering *l, size_t slot);
ptq_value *ptq_lower_optional(ptq_lowering *l, size_t slot);

/* False unless the operand is a constant of at most `capacity` integers. */
bool ptq_lower_read_ints(ptq_lowering *l, size_t slot, int64_t *items, size_t capacity,
                         size_t *count);

/* Quantizes and dequantizes `value` with the type of `like`, if it has one. That keeps an adapter
 * and its principal on integers. */
ptq_value *ptq_lower_rounded(ptq_lowering *l, ptq_value *value, ptq_lowered_tensor *like);

/* Makes `value`, a new node's output unless the result is quantized, a result of the operator. */
void ptq_lower_result(ptq_lowering *l, size_t slot, ptq_value *value);

/* lower_nodes.c: nodes, attributes and constants. Each node comes back as its first output. */

ptq_value *ptq_lower_node(ptq_lowering *l, ptq_tflite_role role, const char *op,
                          ptq_value *const *inputs, size_t count);
ptq_value *ptq_lower_principal(ptq_lowering *l, ptq_value *const *inputs, size_t count);
ptq_value *ptq_lower_adapter(ptq_lowering *l, const char *op, ptq_value *const *inputs,
                             size_t count);
ptq_value *ptq_lower_more_output(ptq_lowering *l, ptq_node *node);

/* The operator as a node that nothing runs. For a variant that its lowering does not cover. */
void ptq_lower_opaque(ptq_lowering *l);

void ptq_lower_set_int(ptq_lowering *l, const char *name, int64_t value);
void ptq_lower_set_ints(ptq_lowering *l, const char *name, const int64_t *items, size_t count);
void ptq_lower_set_float(ptq_lowering *l, const char *name, float value);
void ptq_lower_set_text(ptq_lowering *l, const char *name, const char *text);
void ptq_lower_set_channels_last(ptq_lowering *l);

ptq_value *ptq_lower_list(ptq_lowering *l, const int64_t *items, size_t count);
ptq_value *ptq_lower_scalar(ptq_lowering *l, ptq_dtype type, double value);

ptq_value *ptq_lower_cast_to(ptq_lowering *l, ptq_tflite_role role, ptq_value *value,
                             ptq_dtype type);
ptq_value *ptq_lower_cast_to_result(ptq_lowering *l, ptq_tflite_role role, ptq_value *value);

/* Follows `value` with the fused activation, if there is one. */
ptq_value *ptq_lower_activated(ptq_lowering *l, ptq_value *value);

/* The lowerings that operators.c lists. */

/* lower_nodes.c */
void ptq_lower_clamp(ptq_lowering *l);

/* lower_layers.c */
void ptq_lower_batch_matmul(ptq_lowering *l);
void ptq_lower_block_move(ptq_lowering *l);
void ptq_lower_conv(ptq_lowering *l);
void ptq_lower_fully_connected(ptq_lowering *l);
void ptq_lower_lstm(ptq_lowering *l);
void ptq_lower_pool(ptq_lowering *l);
void ptq_lower_resize(ptq_lowering *l);
void ptq_lower_transpose_conv(ptq_lowering *l);

/* lower_math.c */
void ptq_lower_arg_extreme(ptq_lowering *l);
void ptq_lower_cast(ptq_lowering *l);
void ptq_lower_concatenation(ptq_lowering *l);
void ptq_lower_dequantize(ptq_lowering *l);
void ptq_lower_fake_quant(ptq_lowering *l);
void ptq_lower_gather(ptq_lowering *l);
void ptq_lower_gelu(ptq_lowering *l);
void ptq_lower_leaky_relu(ptq_lowering *l);
void ptq_lower_not_equal(ptq_lowering *l);
void ptq_lower_one_hot(ptq_lowering *l);
void ptq_lower_plain(ptq_lowering *l);
void ptq_lower_quantize(ptq_lowering *l);
void ptq_lower_reduce(ptq_lowering *l);
void ptq_lower_rsqrt(ptq_lowering *l);
void ptq_lower_select(ptq_lowering *l);
void ptq_lower_softmax(ptq_lowering *l);
void ptq_lower_square(ptq_lowering *l);

/* lower_shapes.c */
void ptq_lower_fill(ptq_lowering *l);
void ptq_lower_mirror_pad(ptq_lowering *l);
void ptq_lower_pack(ptq_lowering *l);
void ptq_lower_pad(ptq_lowering *l);
void ptq_lower_reshape(ptq_lowering *l);
void ptq_lower_shape(ptq_lowering *l);
void ptq_lower_split(ptq_lowering *l);
void ptq_lower_split_v(ptq_lowering *l);
void ptq_lower_squeeze(ptq_lowering *l);
void ptq_lower_transpose(ptq_lowering *l);
void ptq_lower_unpack(ptq_lowering *l);
void ptq_lower_with_parameter(ptq_lowering *l);

/* lower_slices.c */
void ptq_lower_slice(ptq_lowering *l);
void ptq_lower_strided_slice(ptq_lowering *l);

#endif
