#include "calibration/store.h"

#include "data/scratch.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct kept {
    ptq_tensor tensor; /* its data is NULL once spilled */
    uint64_t offset;
} kept;

struct ptq_shelf {
    ptq_store *store;
    pthread_mutex_t file_lock;
    ptq_scratch file;
    kept samples[];
};

ptq_status ptq_shelf_create(ptq_store *store, ptq_shelf **shelf, ptq_error *err)
{
    *shelf = calloc(1, sizeof **shelf + store->samples * sizeof(kept));
    PTQ_TRY_MEMORY(*shelf, err);
    (*shelf)->store = store;
    pthread_mutex_init(&(*shelf)->file_lock, NULL);
    return PTQ_OK;
}

void ptq_shelf_free(ptq_shelf *shelf)
{
    if (!shelf)
        return;
    for (size_t i = 0; i < shelf->store->samples; i++) {
        const ptq_tensor *tensor = &shelf->samples[i].tensor;

        if (tensor->data)
            shelf->store->used -= ptq_tensor_bytes(tensor);
        free(tensor->data);
    }
    ptq_scratch_close(&shelf->file);
    pthread_mutex_destroy(&shelf->file_lock);
    free(shelf);
}

ptq_status ptq_shelf_put(ptq_shelf *shelf, size_t sample, const ptq_tensor *tensor, ptq_error *err)
{
    const size_t bytes = ptq_tensor_bytes(tensor);
    kept *slot = &shelf->samples[sample];

    slot->tensor =
        (ptq_tensor){.type = tensor->type, .shape = tensor->shape, .layout = tensor->layout};
    if (!bytes)
        return PTQ_OK;
    if (atomic_fetch_add(&shelf->store->used, bytes) + bytes <= shelf->store->cap)
        slot->tensor.data = malloc(bytes);
    if (slot->tensor.data) {
        memcpy(slot->tensor.data, tensor->data, bytes);
        return PTQ_OK;
    }
    shelf->store->used -= bytes;

    pthread_mutex_lock(&shelf->file_lock);
    slot->offset = shelf->file.size;
    const ptq_status status = ptq_scratch_append(&shelf->file, tensor->data, bytes, err);
    pthread_mutex_unlock(&shelf->file_lock);
    return status;
}

ptq_status ptq_shelf_get(const ptq_shelf *shelf, size_t sample, ptq_arena *arena,
                         ptq_tensor *tensor, ptq_error *err)
{
    const kept *slot = &shelf->samples[sample];
    const size_t bytes = ptq_tensor_bytes(&slot->tensor);

    *tensor = slot->tensor;
    if (tensor->data)
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_alloc(tensor, arena, err));
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = pread(shelf->file.descriptor, (char *)tensor->data + done, bytes - done,
                                  (off_t)(slot->offset + done));

        if (got <= 0)
            return ptq_fail(err, PTQ_ERR_IO, "cannot read activations back from $TMPDIR: %s",
                            strerror(got ? errno : EIO));
        done += (size_t)got;
    }
    return PTQ_OK;
}

const ptq_shape *ptq_shelf_shape(const ptq_shelf *shelf, size_t sample)
{
    return &shelf->samples[sample].tensor.shape;
}
