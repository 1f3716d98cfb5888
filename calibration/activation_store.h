/* Activations kept between passes: in memory up to a cap, and in temporary files beyond it. */
#ifndef PTQ_CALIBRATION_ACTIVATION_STORE_H
#define PTQ_CALIBRATION_ACTIVATION_STORE_H

#include "kernels/vector.h"
#include "tensor/tensor.h"

#include <stdatomic.h>

typedef struct ptq_activation_store {
    size_t samples;
    size_t cap;
    atomic_size_t used; /* bytes in memory */
} ptq_activation_store;

/* One tensor for each sample. Threads may put and get different samples at once. */
typedef struct ptq_activations ptq_activations;

ptq_status ptq_activations_create(ptq_activation_store *store, ptq_activations **activations,
                                  ptq_error *err);
void ptq_activations_free(ptq_activations *activations);

/* Before the first is put: float32 tensors are to be kept as the codes of `coding`. With NULL, each
 * is rounded to 16 bits of its own largest magnitude, unless that is infinite. */
void ptq_activations_compress(ptq_activations *activations, const ptq_vector_kernels *kernels,
                              const ptq_coding *coding);

/* Copies the tensor, in its own layout. Once for each sample. */
ptq_status ptq_activations_put(ptq_activations *activations, size_t sample,
                               const ptq_tensor *tensor, ptq_error *err);

/* The tensor, to read only. One that was spilled or compressed is read into `arena`. */
ptq_status ptq_activations_get(const ptq_activations *activations, size_t sample, ptq_arena *arena,
                               ptq_tensor *tensor, ptq_error *err);

/* Frees the sample's memory, and keeps its shape. */
void ptq_activations_drop(ptq_activations *activations, size_t sample);

const ptq_shape *ptq_activations_shape(const ptq_activations *activations, size_t sample);

#endif
