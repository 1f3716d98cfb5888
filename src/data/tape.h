/* Bytes that are appended and then read anywhere: the first in memory, the rest in $TMPDIR. */
#ifndef PTQ_DATA_TAPE_H
#define PTQ_DATA_TAPE_H

#include "base/buffer.h"
#include "data/scratch.h"

/* A zeroed one is empty. */
typedef struct ptq_tape {
    ptq_buffer head;
    ptq_scratch tail;
} ptq_tape;

static inline uint64_t ptq_tape_size(const ptq_tape *tape)
{
    return tape->head.size + tape->tail.size;
}

/* `room` is the memory that is left, which tapes may share. */
ptq_status ptq_tape_append(ptq_tape *tape, ptq_bytes bytes, size_t *room, ptq_error *err);

/* Thread-safe. */
ptq_status ptq_tape_read(const ptq_tape *tape, uint64_t offset, void *to, size_t size,
                         ptq_error *err);
void ptq_tape_free(ptq_tape *tape);

#endif
