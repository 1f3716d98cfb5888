#include "data/tape.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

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
    size_t done = offset < tape->head.size ? PTQ_MIN(size, tape->head.size - offset) : 0;

    if (done)
        memcpy(to, tape->head.data + offset, done);
    while (done < size) {
        const ssize_t got = pread(tape->tail.descriptor, (char *)to + done, size - done,
                                  (off_t)(offset + done - tape->head.size));

        if (got <= 0)
            return ptq_fail(err, PTQ_ERR_IO, "cannot read the samples back from $TMPDIR: %s",
                            strerror(got ? errno : EIO));
        done += (size_t)got;
    }
    return PTQ_OK;
}

void ptq_tape_free(ptq_tape *tape)
{
    ptq_buffer_free(&tape->head);
    ptq_scratch_close(&tape->tail);
}
