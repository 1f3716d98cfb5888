/* What the reader leaves for the writer.
 *
 * A graph's `source` is a ptq_tflite_subgraph, a value's is a ptq_tflite_tensor, and a node's is a
 * ptq_tflite_origin. */
#ifndef PTQ_FORMATS_TFLITE_SOURCE_H
#define PTQ_FORMATS_TFLITE_SOURCE_H

#include "formats/tflite/file.h"

/* An operator of the file may be imported as several nodes. */
typedef enum ptq_tflite_role {
    /* The one node that takes its data. It is written as that operator. */
    PTQ_TFLITE_PRINCIPAL,
    /* It adapts an operand or a result of the principal, as the operator does by itself. It is not
     * written: in the file its output is its first input. */
    PTQ_TFLITE_ADAPTER,
    /* It is an operator in its own right, like a node that a rewrite has added. */
    PTQ_TFLITE_STANDALONE,
    PTQ_TFLITE_OPAQUE, /* it is written back as it is, with its operands as they are stored */
    PTQ_TFLITE_ROLE_COUNT
} ptq_tflite_role;

typedef struct ptq_tflite_origin {
    const ptq_tflite_operator *op;
    ptq_tflite_role role;
    const char *imported_as; /* tells a principal from its fused activation and its replacements */
} ptq_tflite_origin;

typedef struct ptq_tflite_source {
    ptq_tflite_file file;
    uint32_t subgraph;
    size_t **value_ids; /* by subgraph and tensor; NULL for a subgraph that is not in the graph */
} ptq_tflite_source;

#endif
