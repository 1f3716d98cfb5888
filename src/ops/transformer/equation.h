/* An Einsum equation, with a number for each axis that it names or that its dots stand for. */
#ifndef PTQ_OPS_TRANSFORMER_EQUATION_H
#define PTQ_OPS_TRANSFORMER_EQUATION_H

#include "ops/op.h"

/* The dots' axes come first, and then the letters in the order of their codes. */
enum { PTQ_LABELS = PTQ_MAX_RANK + 2 * 26 };

typedef uint64_t ptq_labels; /* a set */

#define PTQ_LABEL(label) ((ptq_labels)1 << (label))

typedef struct ptq_term {
    int rank;
    uint8_t labels[PTQ_MAX_RANK];
} ptq_term;

typedef struct ptq_equation {
    ptq_term *inputs, output;
    int64_t sizes[PTQ_LABELS]; /* an input may have 1 in place of one of these */
} ptq_equation;

/* Reads the call's `equation`, and checks it against the inputs' shapes. */
ptq_status ptq_equation_read(const ptq_call *call, ptq_equation *equation, ptq_error *err);

ptq_labels ptq_term_labels(const ptq_term *term);

#endif
