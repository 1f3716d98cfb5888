/* Turning one operator of the file into nodes.
 *
 * The first failure is kept in `status`. From then on these functions do nothing and give NULL, so
 * an importer reads as a plain recipe, and must not look inside the values that it passes on. */
#ifndef PTQ_FORMATS_TFLITE_IMPORT_IMPORTING_H
#define PTQ_FORMATS_TFLITE_IMPORT_IMPORTING_H

#include "formats/tflite/operators.h"
#include "formats/tflite/source.h"
#include "graph/qdq.h"

/* A tensor of the file while it is imported. */
typedef struct ptq_imported_tensor {
    const ptq_tflite_tensor *record;
    ptq_value *value;                        /* bears its name, and its codes if it is quantized */
    bool is_computed;                        /* an input, or a result of an operator so far */
    struct ptq_imported_tensor *expands;     /* the constant that a DEQUANTIZE makes it from */
    ptq_value *real[PTQ_TFLITE_ORDER_COUNT]; /* made on first use */
    ptq_conversion conversion;               /* likewise, for a quantized activation */
} ptq_imported_tensor;

struct ptq_importing {
    ptq_tflite_source *source;
    ptq_graph *graph;
    ptq_imported_tensor *tensors;
    const ptq_tflite_operator *op;
    const ptq_tflite_builtin *builtin;
    ptq_tflite_origin *origins; /* of `op`, by role */
    ptq_node *node;             /* the latest but for conversions; attributes go to it */
    ptq_status status;
    ptq_error *err;
};

/* Makes a call unless one has failed already. */
#define PTQ_IMPORT_TRY(im, call) ((im)->status = (im)->status ? (im)->status : (call))
#define ptq_import_fail(im, ...) PTQ_IMPORT_TRY(im, ptq_fail((im)->err, PTQ_ERR_MODEL, __VA_ARGS__))

/* Expands to an array of values and its length. */
#define PTQ_VALUES(...)                \
    (ptq_value *const[]){__VA_ARGS__}, \
        sizeof((ptq_value *const[]){__VA_ARGS__}) / sizeof(ptq_value *)

/* tensors.c: operands and results. */

/* NULL where the operator has no such operand. */
ptq_imported_tensor *ptq_import_tensor(const ptq_importing *im, size_t slot);
ptq_imported_tensor *ptq_import_result_tensor(const ptq_importing *im, size_t slot);
bool ptq_import_is_constant(const ptq_imported_tensor *tensor);

/* As declared; a scalar's for an absent operand. */
ptq_shape ptq_import_operand_shape(const ptq_importing *im, size_t slot);

/* A tensor as it is stored. */
ptq_value *ptq_import_stored(ptq_importing *im, ptq_imported_tensor *tensor);

/* Makes `real` the real numbers of a quantized activation. */
ptq_value *ptq_import_dequantized(ptq_importing *im, ptq_imported_tensor *tensor, ptq_value *real);

/* An operand as real numbers, with its axes in the graph's order. */
ptq_value *ptq_import_operand(ptq_importing *im, size_t slot);
ptq_value *ptq_import_optional(ptq_importing *im, size_t slot);

/* False unless the operand is a constant of at most `capacity` integers. */
bool ptq_import_read_ints(ptq_importing *im, size_t slot, int64_t *items, size_t capacity,
                          size_t *count);

/* Quantizes and dequantizes `value` with the type of `like`, if it has one. That keeps an adapter
 * and its principal on integers. */
ptq_value *ptq_import_rounded(ptq_importing *im, ptq_value *value, ptq_imported_tensor *like);

/* Makes `value`, a new node's output unless the result is quantized, a result of the operator. */
void ptq_import_result(ptq_importing *im, size_t slot, ptq_value *value);

/* nodes.c: nodes, attributes and constants. Each node comes back as its first output. */

ptq_value *ptq_import_node(ptq_importing *im, ptq_tflite_role role, const char *op,
                           ptq_value *const *inputs, size_t count);
ptq_value *ptq_import_principal(ptq_importing *im, ptq_value *const *inputs, size_t count);
ptq_value *ptq_import_adapter(ptq_importing *im, const char *op, ptq_value *const *inputs,
                              size_t count);
/* The principal, on the operands that the table of operators lists. */
ptq_value *ptq_import_listed(ptq_importing *im);
ptq_value *ptq_import_more_output(ptq_importing *im, ptq_node *node);

/* Zeroed memory that lasts as long as the graph. */
void *ptq_import_alloc(ptq_importing *im, size_t count, size_t size);

/* The operator as a node that is named after it. Unless the engine has an operator of that name,
 * nothing runs it, as suits a variant that its importer does not cover. */
void ptq_import_opaque(ptq_importing *im);

void ptq_import_set_int(ptq_importing *im, const char *name, int64_t value);
void ptq_import_set_ints(ptq_importing *im, const char *name, const int64_t *items, size_t count);
void ptq_import_set_float(ptq_importing *im, const char *name, float value);
void ptq_import_set_text(ptq_importing *im, const char *name, const char *text);
void ptq_import_set_channels_last(ptq_importing *im);

ptq_value *ptq_import_list(ptq_importing *im, const int64_t *items, size_t count);
ptq_value *ptq_import_scalar(ptq_importing *im, ptq_dtype type, double value);

ptq_value *ptq_import_cast_to(ptq_importing *im, ptq_tflite_role role, ptq_value *value,
                              ptq_dtype type);
ptq_value *ptq_import_cast_to_result(ptq_importing *im, ptq_tflite_role role, ptq_value *value);

/* Follows `value` with the fused activation, if there is one. */
ptq_value *ptq_import_activated(ptq_importing *im, ptq_value *value);

/* The importers that operators.c lists. */
typedef void ptq_importer(ptq_importing *im);

/* read.c */
ptq_importer ptq_import_call;

/* mediapipe.c. The second comes first, and rewrites the operators that have a builtin equal. */
ptq_importer ptq_import_custom;
ptq_status ptq_import_prefer_builtins(ptq_tflite_subgraph *subgraph, ptq_arena *arena,
                                      ptq_error *err);

/* nodes.c */
ptq_importer ptq_import_clamp;

/* layers.c */
ptq_importer ptq_import_batch_matmul, ptq_import_block_move, ptq_import_conv,
    ptq_import_fully_connected, ptq_import_lstm, ptq_import_pool, ptq_import_resize,
    ptq_import_transpose_conv;

/* math_operators.c */
ptq_importer ptq_import_arg_extreme, ptq_import_cast, ptq_import_concatenation,
    ptq_import_dequantize, ptq_import_fake_quant, ptq_import_floor_div, ptq_import_gather,
    ptq_import_gelu, ptq_import_inverted, ptq_import_leaky_relu, ptq_import_one_hot,
    ptq_import_plain, ptq_import_quantize, ptq_import_reduce, ptq_import_select, ptq_import_softmax,
    ptq_import_square;

/* shapes.c */
ptq_importer ptq_import_fill, ptq_import_pack, ptq_import_pad, ptq_import_reshape, ptq_import_shape,
    ptq_import_split, ptq_import_split_v, ptq_import_squeeze, ptq_import_transpose,
    ptq_import_unpack, ptq_import_with_parameter;

/* slices.c */
ptq_importer ptq_import_reverse, ptq_import_slice, ptq_import_strided_slice;

#endif
