/* What we know of each builtin operator. */
#ifndef PTQ_FORMATS_TFLITE_OPERATORS_H
#define PTQ_FORMATS_TFLITE_OPERATORS_H

#include "formats/tflite/file.h"

typedef struct ptq_importing ptq_importing;

typedef struct ptq_tflite_builtin {
    const char *name;
    void (*import)(ptq_importing *importer); /* NULL for one that we cannot run */
    const char *op;                          /* its principal node */
    /* For each operand, the principal's input that holds it, as a digit. Those marked '-' and any
     * further ones are parameters, such as axes, which no edit changes. NULL: all inputs in order.
     */
    const char *operands;
    uint8_t int8_version, int16_version; /* the first with such activations  */
    bool fuses;                          /* an activation, which is option `fused_field` */
    uint8_t fused_field;
    bool any_results; /* and not just one */
} ptq_tflite_builtin;

/* An unknown code gives a row without a name. */
const ptq_tflite_builtin *ptq_tflite_builtin_of(int32_t code);

/* `names` ends with NULL. */
bool ptq_tflite_is_one_of(int32_t code, const char *const *names);

/* filter.c: filters between TFLite's order of axes and the graph's. */
typedef enum ptq_tflite_order {
    PTQ_TFLITE_AS_STORED,
    PTQ_TFLITE_LAST_TO_SECOND, /* OHWI becomes OIHW */
    PTQ_TFLITE_LAST_TO_FIRST,  /* 1HWO becomes O1HW, and OHWI becomes IOHW */
    PTQ_TFLITE_LAST_TWO_SWAPPED,
    PTQ_TFLITE_ORDER_COUNT
} ptq_tflite_order;

/* Axis `i` of the result is axis `from[i]` of the source. */
typedef struct ptq_tflite_axes {
    int64_t from[PTQ_MAX_RANK];
} ptq_tflite_axes;

ptq_tflite_axes ptq_tflite_axes_to_graph(ptq_tflite_order order, int rank);
ptq_tflite_axes ptq_tflite_axes_to_file(ptq_tflite_order order, int rank);

/* Copies into `arena` only where elements move. */
ptq_status ptq_tflite_permute(ptq_tensor *tensor, const ptq_tflite_axes *axes, ptq_arena *arena,
                              ptq_error *err);

/* How the axes of an operand differ in the graph. */
ptq_tflite_order ptq_tflite_operand_order(const ptq_tflite_operator *op, size_t slot);

/* The clamps that TFLite has an operator for. */
typedef struct ptq_tflite_clamp {
    float min, max;
    int32_t code;
    uint8_t fused; /* TFL_FUSED_NONE where it cannot be fused */
} ptq_tflite_clamp;

enum { PTQ_TFLITE_CLAMP_COUNT = 4 };
extern const ptq_tflite_clamp ptq_tflite_clamps[PTQ_TFLITE_CLAMP_COUNT];

#endif
