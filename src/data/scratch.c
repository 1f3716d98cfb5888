#include "data/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *ptq_scratch_folder(void)
{
    const char *chosen = getenv("TMPDIR");

    return chosen && *chosen ? chosen : "/tmp";
}

static ptq_status cannot_write(ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_IO,
                    "cannot write a temporary file in %s: %s; set TMPDIR to a folder with room",
                    ptq_scratch_folder(), strerror(errno));
}

static ptq_status create(ptq_scratch *scratch, ptq_error *err)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/ptq-XXXXXX", ptq_scratch_folder());
    scratch->descriptor = mkostemp(path, O_CLOEXEC);
    if (scratch->descriptor < 0)
        return cannot_write(err);
    unlink(path);
    scratch->is_open = true;
    return PTQ_OK;
}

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
        PTQ_TRY(create(scratch, err));
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(scratch->descriptor, (const char *)data + done, size - done);

        if (written < 0)
            return cannot_write(err);
        done += (size_t)written;
    }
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
