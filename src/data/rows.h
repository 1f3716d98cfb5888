/* Reading an array by rows: its parts along axis 0. An array of rank 0 is one row. */
#ifndef PTQ_DATA_ROWS_H
#define PTQ_DATA_ROWS_H

#include "data/array_file.h"

static inline size_t ptq_rows_count(const ptq_array *array)
{
    return array->header.shape.rank ? (size_t)array->header.shape.dims[0] : 1;
}

/* Makes the first `count` rows readable. Those of an array that is compressed or in Fortran order
 * are copied to `scratch`, which must then outlive it. */
ptq_status ptq_rows_prepare(ptq_array *array, size_t count, ptq_scratch *scratch, ptq_error *err);

/* Fills `tensor`, whose type and shape are set, from row `first` on. Thread-safe. */
ptq_status ptq_rows_read(const ptq_array *array, size_t first, ptq_arena *arena, ptq_tensor *tensor,
                         ptq_error *err);

#endif
