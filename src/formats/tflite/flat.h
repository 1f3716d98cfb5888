/* Reading FlatBuffers in place. Whatever lies outside the file reads as absent and marks the file
 * as damaged, so check once, at the end. */
#ifndef PTQ_FORMATS_TFLITE_FLAT_H
#define PTQ_FORMATS_TFLITE_FLAT_H

#include "base/sizes.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "FlatBuffers are little-endian");

typedef struct ptq_flat {
    ptq_bytes bytes;
    bool damaged;
} ptq_flat;

/* An absent table has position 0 and no fields. */
typedef struct ptq_flat_table {
    ptq_flat *file;
    size_t position, size;
    size_t vtable, field_count;
} ptq_flat_table;

/* Items may be unaligned. `items` is NULL for an absent vector, but not for an empty one. */
typedef struct ptq_flat_vector {
    const void *items;
    size_t count;
} ptq_flat_vector;

ptq_flat_table ptq_flat_root(ptq_flat *file);

/* `width` is in bytes. The result is not sign-extended. */
uint64_t ptq_flat_scalar(const ptq_flat_table *table, size_t field, size_t width,
                         uint64_t fallback);
ptq_flat_table ptq_flat_child(const ptq_flat_table *table, size_t field);
ptq_flat_vector ptq_flat_list(const ptq_flat_table *table, size_t field, size_t item_size);
const char *ptq_flat_text(const ptq_flat_table *table, size_t field); /* NULL when absent */

/* For a field of unknown type: the widest scalar that fits in its place, or 0 when it is absent.
 * Copying that many bytes keeps its value, whatever its true width. */
size_t ptq_flat_width(const ptq_flat_table *table, size_t field);

/* One item of a vector of tables, of int32, of int64 or of float. */
ptq_flat_table ptq_flat_table_at(ptq_flat *file, ptq_flat_vector tables, size_t index);
int32_t ptq_flat_int_at(ptq_flat_vector vector, size_t index);
int64_t ptq_flat_long_at(ptq_flat_vector vector, size_t index);
float ptq_flat_float_at(ptq_flat_vector vector, size_t index);

#endif
