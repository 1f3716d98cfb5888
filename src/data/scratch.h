/* Samples and activations in a temporary file. */
#ifndef PTQ_DATA_SCRATCH_H
#define PTQ_DATA_SCRATCH_H

#include "base/buffer.h"
#include "base/files/temporary.h"
#include "base/limits.h"
#include "base/pool.h"
#include "tensor/tensor.h"

/* A zeroed one is empty, and makes its file when first written to. */
typedef struct ptq_scratch {
    bool is_open;
    int descriptor;
    uint64_t size;
    ptq_pool *pool; /* only to learn of a cancellation; may be NULL */
} ptq_scratch;

/* Fails unless `size` more bytes would stay within the limit. */
ptq_status ptq_scratch_admit(const ptq_scratch *scratch, uint64_t size, ptq_error *err);
ptq_status ptq_scratch_append(ptq_scratch *scratch, const void *data, size_t size, ptq_error *err);
/* Thread-safe. */
ptq_status ptq_scratch_read(const ptq_scratch *scratch, uint64_t offset, void *data, size_t size,
                            ptq_error *err);
void ptq_scratch_close(ptq_scratch *scratch);

/* Bytes that are appended and then read anywhere: the first in memory, the rest in such a file. A
 * zeroed one is empty. */
typedef struct ptq_spill_buffer {
    ptq_buffer head;
    ptq_scratch tail;
} ptq_spill_buffer;

static inline uint64_t ptq_spill_buffer_size(const ptq_spill_buffer *spill)
{
    return spill->head.size + spill->tail.size;
}

/* Appends the tensor's elements. `room` is the memory that is left, which spill buffers may share.
 */
ptq_status ptq_spill_buffer_append(ptq_spill_buffer *spill, const ptq_tensor *tensor, size_t *room,
                                   ptq_error *err);

/* Thread-safe. */
ptq_status ptq_spill_buffer_read(const ptq_spill_buffer *spill, uint64_t offset, void *to,
                                 size_t size, ptq_error *err);
void ptq_spill_buffer_free(ptq_spill_buffer *spill);

#endif
