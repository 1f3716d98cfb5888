/* An array in the caller's memory. */
#ifndef PTQ_VIEW_H
#define PTQ_VIEW_H

#include <stdint.h>

/* Later versions may add types. */
typedef enum ptq_element {
    PTQ_ELEMENT_UNKNOWN = 0, /* of a model's input or output that is no tensor of numbers */
    PTQ_ELEMENT_FLOAT32 = 1,
    PTQ_ELEMENT_FLOAT16 = 2,
    PTQ_ELEMENT_BFLOAT16 = 3,
    PTQ_ELEMENT_FLOAT64 = 4,
    PTQ_ELEMENT_INT4 = 5, /* the 4-bit types occur in models, and not in views */
    PTQ_ELEMENT_UINT4 = 6,
    PTQ_ELEMENT_INT8 = 7,
    PTQ_ELEMENT_UINT8 = 8,
    PTQ_ELEMENT_INT16 = 9,
    PTQ_ELEMENT_UINT16 = 10,
    PTQ_ELEMENT_INT32 = 11,
    PTQ_ELEMENT_UINT32 = 12,
    PTQ_ELEMENT_INT64 = 13,
    PTQ_ELEMENT_UINT64 = 14,
    PTQ_ELEMENT_BOOL = 15 /* a byte each */
} ptq_element;

/* It is only read, and only during the call. Views come in arrays, so this struct never grows. */
typedef struct ptq_view {
    const void *data; /* the first element, aligned to its size, in the machine's byte order */
    ptq_element type;
    int rank; /* at most 8 */
    const int64_t *shape;
    const int64_t *strides; /* in elements, of any sign; NULL for row-major order */
    const char *name;       /* NULL where none is needed */
} ptq_view;

#endif
