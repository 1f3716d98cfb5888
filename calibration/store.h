/* Activations kept between passes: in memory up to a cap, and in temporary files beyond it. */
#ifndef PTQ_CALIBRATION_STORE_H
#define PTQ_CALIBRATION_STORE_H

#include "graph/tensor.h"

#include <stdatomic.h>

typedef struct ptq_store {
    size_t samples;
    size_t cap;
    atomic_size_t used; /* bytes in memory */
} ptq_store;

/* One tensor for each sample. Threads may put and get different samples at once. */
typedef struct ptq_shelf ptq_shelf;

ptq_status ptq_shelf_create(ptq_store *store, ptq_shelf **shelf, ptq_error *err);
void ptq_shelf_free(ptq_shelf *shelf);

/* Copies the tensor, in its own layout. Once for each sample. */
ptq_status ptq_shelf_put(ptq_shelf *shelf, size_t sample, const ptq_tensor *tensor, ptq_error *err);

/* The tensor, to read only. One that was spilled is read into `arena`. */
ptq_status ptq_shelf_get(const ptq_shelf *shelf, size_t sample, ptq_arena *arena,
                         ptq_tensor *tensor, ptq_error *err);

const ptq_shape *ptq_shelf_shape(const ptq_shelf *shelf, size_t sample);

#endif
