/* Places a run's buffers in one block, so that those whose lives do not overlap share memory. */
#ifndef PTQ_EXEC_BUFFERS_H
#define PTQ_EXEC_BUFFERS_H

#include "base/arena.h"

typedef struct ptq_lifetime {
    void **data; /* where its address goes */
    size_t bytes;
    size_t first, last; /* the steps that write it first and read it last */
    size_t offset;
    struct ptq_lifetime *above; /* the live buffer at the next higher offset */
} ptq_lifetime;

typedef struct ptq_block {
    uint8_t *data;
    size_t bytes;
} ptq_block;

/* `buffers` are in the order of their first step. */
ptq_status ptq_buffers_place(ptq_lifetime *const *buffers, size_t count, ptq_arena *arena,
                             ptq_block *block, ptq_error *err);

#endif
