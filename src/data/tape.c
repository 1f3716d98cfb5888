#include "data/tape.h"

#include <string.h>

ptq_status ptq_tape_append(ptq_tape *tape, ptq_bytes bytes, size_t *room, ptq_error *err)
{
    const size_t kept = PTQ_MIN(bytes.size, *room);

    if (kept)
        ptq_buffer_append(&tape->head, bytes.data, kept);
    *room -= kept;
    PTQ_TRY(ptq_buffer_check(&tape->head, err));
    if (kept == bytes.size)
        return PTQ_OK;
    return ptq_scratch_append(&tape->tail, bytes.data + kept, bytes.size - kept, err);
}

ptq_status ptq_tape_read(const ptq_tape *tape, uint64_t offset, void *to, size_t size,
                         ptq_error *err)
{
    const size_t held = offset < tape->head.size ? PTQ_MIN(size, tape->head.size - offset) : 0;

    if (held)
        memcpy(to, tape->head.data + offset, held);
    if (held == size)
        return PTQ_OK;
    return ptq_scratch_read(&tape->tail, offset + held - tape->head.size, (char *)to + held,
                            size - held, err);
}

void ptq_tape_free(ptq_tape *tape)
{
    ptq_buffer_free(&tape->head);
    ptq_scratch_close(&tape->tail);
}
