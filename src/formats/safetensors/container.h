/* The safetensors container: a JSON header, and then the tensors' bytes. */
#ifndef PTQ_FORMATS_SAFETENSORS_CONTAINER_H
#define PTQ_FORMATS_SAFETENSORS_CONTAINER_H

#include "formats/decoder/tensors.h"

/* Adds the tensors of a mapped file to `set`. */
ptq_status ptq_safetensors_read(ptq_bytes file, ptq_tensor_set *set, ptq_arena *arena,
                                ptq_error *err);

/* Reorders `tensors`, and lets each one's pages go once it is written. */
ptq_status ptq_safetensors_write(const char *path, ptq_named_tensor *tensors, size_t count,
                                 ptq_error *err);

#endif
