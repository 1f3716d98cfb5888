#include "data/scratch.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

ptq_status ptq_scratch_admit(const ptq_scratch *scratch, uint64_t size, ptq_error *err)
{
    if (scratch->size + size <= PTQ_MOST_UNPACKED_BYTES)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA,
                    "the samples would unpack to more than %" PRIu64
                    " GiB; use fewer, or save them uncompressed and in C order",
                    PTQ_MOST_UNPACKED_BYTES >> 30);
}

ptq_status ptq_scratch_append(ptq_scratch *scratch, const void *data, size_t size, ptq_error *err)
{
    PTQ_TRY(ptq_pool_poll(scratch->pool, err));
    if (!scratch->is_open)
        PTQ_TRY(ptq_temporary_open(&scratch->descriptor, err));
    scratch->is_open = true;
    PTQ_TRY(ptq_temporary_append(scratch->descriptor, data, size, err));
    scratch->size += size;
    return PTQ_OK;
}

ptq_status ptq_scratch_read(const ptq_scratch *scratch, uint64_t offset, void *data, size_t size,
                            ptq_error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got =
            pread(scratch->descriptor, (char *)data + done, size - done, (off_t)(offset + done));

        if (got <= 0)
            return ptq_fail(err, PTQ_ERR_IO, "cannot read a temporary file in %s: %s",
                            ptq_scratch_folder(), strerror(got ? errno : EIO));
        done += (size_t)got;
    }
    return PTQ_OK;
}

void ptq_scratch_close(ptq_scratch *scratch)
{
    if (scratch->is_open)
        close(scratch->descriptor);
    *scratch = (ptq_scratch){0};
}

ptq_status ptq_spill_buffer_append(ptq_spill_buffer *spill, const ptq_tensor *tensor, size_t *room,
                                   ptq_error *err)
{
    const ptq_bytes bytes = {tensor->data, ptq_tensor_bytes(tensor)};
    const size_t kept = PTQ_MIN(bytes.size, *room);

    if (kept)
        ptq_buffer_append(&spill->head, bytes.data, kept);
    *room -= kept;
    PTQ_TRY(ptq_buffer_check(&spill->head, err));
    if (kept == bytes.size)
        return PTQ_OK;
    return ptq_scratch_append(&spill->tail, bytes.data + kept, bytes.size - kept, err);
}

ptq_status ptq_spill_buffer_read(const ptq_spill_buffer *spill, uint64_t offset, void *to,
                                 size_t size, ptq_error *err)
{
    const size_t held = offset < spill->head.size ? PTQ_MIN(size, spill->head.size - offset) : 0;

    if (held)
        memcpy(to, spill->head.data + offset, held);
    if (held == size)
        return PTQ_OK;
    return ptq_scratch_read(&spill->tail, offset + held - spill->head.size, (char *)to + held,
                            size - held, err);
}

void ptq_spill_buffer_free(ptq_spill_buffer *spill)
{
    ptq_buffer_free(&spill->head);
    ptq_scratch_close(&spill->tail);
}
