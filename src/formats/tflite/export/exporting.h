/* Turning a graph with explicit conversions back into a subgraph of the file.
 *
 * Tensors are made when an operator first needs them. So a conversion becomes an operator only
 * where something reads its result, and not where an integer operator has absorbed it. */
#ifndef PTQ_FORMATS_TFLITE_EXPORT_EXPORTING_H
#define PTQ_FORMATS_TFLITE_EXPORT_EXPORTING_H

#include "formats/tflite/operators.h"
#include "formats/tflite/source.h"
#include "graph/qdq.h"
#include "target/target.h"

enum { PTQ_NO_TENSOR = -1 };
enum { PTQ_NO_SLOT = -1, PTQ_WEIGHTS_SLOT = 1, PTQ_BIAS_SLOT = 2 };

/* A float constant of the original, and a tensor that holds its codes. */
typedef struct ptq_exported_codes {
    const ptq_tflite_tensor *original; /* NULL for a table, which only its values identify */
    ptq_tflite_tensor codes;
} ptq_exported_codes;

typedef struct ptq_exporting {
    ptq_graph *graph;
    const ptq_target *target;
    ptq_arena *arena;
    const ptq_tflite_source *source;
    ptq_tflite_file *file; /* in which `made` takes the place of `original` */
    const ptq_tflite_subgraph *original;
    ptq_tflite_subgraph made;

    /* Indices in `made`. Subgraphs have no value in common, so they share the first two lists. */
    int32_t *tensor_of; /* by value */
    int32_t *codes_of;  /* by dequantized value: its constant codes */
    int32_t *copy_of;   /* by tensor of the original */

    PTQ_LIST(ptq_exported_codes) replacements;
} ptq_exporting;

/* A node on its way to being an operator. */
typedef struct ptq_tflite_layer {
    const ptq_node *node;
    const ptq_tflite_operator *original; /* NULL for a node that stands alone */
    ptq_tflite_operator op;
    const char *operands; /* as in ptq_tflite_builtin */
    size_t operand_count;
    bool is_opaque, is_weighted;

    const ptq_integer_rule *rule;
    const ptq_qtype *output; /* NULL unless it runs on integers */

    const ptq_node *clamp; /* the Relu or Clip after it, where the two are exported together */
    const ptq_tflite_clamp *bounds;
    bool clamps_apart; /* the operator cannot fuse that clamp */
} ptq_tflite_layer;

/* What an operator needs of a constant. */
typedef struct ptq_constant_need {
    ptq_tflite_order order;
    const ptq_tflite_tensor *original; /* lends its name; may be NULL */
    bool keeps_shape; /* and its shape, where an adapter was folded into the data */
    bool takes_int4, wants_int64;
    bool wants_channel_scales; /* even where its type has a single scale */
    int channel_axis;          /* in the file */
} ptq_constant_need;

static inline size_t ptq_export_place(const ptq_exporting *e)
{
    return (size_t)(e->original - e->source->file.subgraphs.items);
}

/* tensors.c */

/* The type of the codes that `value` is dequantized from, or NULL. */
ptq_status ptq_export_type_behind(const ptq_value *value, const ptq_qtype **type, ptq_error *err);

/* Each gives a tensor's index: for a value, and for the codes behind a dequantized value. */
ptq_status ptq_export_value(ptq_exporting *e, const ptq_value *value, const ptq_constant_need *need,
                            int32_t *index, ptq_error *err);
ptq_status ptq_export_codes(ptq_exporting *e, const ptq_value *value, const ptq_constant_need *need,
                            int32_t *index, ptq_error *err);

/* `type` is NULL for a constant that is not quantized. */
ptq_status ptq_export_constant(ptq_exporting *e, ptq_tensor constant, const ptq_qtype *type,
                               const char *name, const ptq_constant_need *need, int32_t *index,
                               ptq_error *err);

/* A tensor of the original, as it is. */
ptq_status ptq_export_copy(ptq_exporting *e, int32_t original, int32_t *index, ptq_error *err);

/* A computed tensor like `record` that holds codes of `type`, or real numbers for NULL. */
ptq_status ptq_export_activation(ptq_exporting *e, ptq_tflite_tensor record, const ptq_qtype *type,
                                 int32_t *index, ptq_error *err);
ptq_status ptq_export_tensor(ptq_exporting *e, ptq_tflite_tensor record, int32_t *index,
                             ptq_error *err);

/* Leaves the record no dynamic dimension. With NULL it keeps the lengths that it has. */
ptq_status ptq_export_fix_shape(ptq_exporting *e, const ptq_shape *shape, ptq_tflite_tensor *record,
                                ptq_error *err);

/* Appends an operator without options, whose result is like its input but for its type. */
ptq_status ptq_export_unary(ptq_exporting *e, int32_t code, int32_t input, const ptq_qtype *type,
                            int32_t *output, ptq_error *err);

/* choice.c */

ptq_status ptq_export_choose(const ptq_target *target, const ptq_node *node, ptq_tflite_layer *l,
                             ptq_error *err);

/* The node's input that holds an operand; PTQ_NO_SLOT for a parameter. */
int ptq_export_input_slot(const ptq_tflite_layer *l, size_t operand);

/* Whether an integer operator may have this input as real numbers, for the writer to quantize. */
bool ptq_export_is_extra(const ptq_tflite_layer *l, int slot);

/* operands.c */

ptq_status ptq_export_operands(ptq_exporting *e, ptq_tflite_layer *l, ptq_error *err);

/* operators.c */

ptq_status ptq_export_node(ptq_exporting *e, const ptq_node *node, ptq_error *err);

/* sharing.c: has the file's other subgraphs read the codes of weights that they share. */

ptq_status ptq_export_share_weights(ptq_exporting *e, ptq_error *err);

/* versions.c: the least version of an operator that covers its tensors and options. */

int32_t ptq_tflite_version(const ptq_target *target, const ptq_tflite_subgraph *subgraph,
                           const ptq_tflite_operator *op);

#endif
