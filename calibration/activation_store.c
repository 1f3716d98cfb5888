#include "calibration/activation_store.h"

#include "data/scratch.h"

#include <float.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct kept {
    ptq_tensor tensor; /* its data is NULL once spilled */
    uint64_t offset;
    float scale; /* where the tensor has codes in place of float32; otherwise 0 */
} kept;

struct ptq_activations {
    ptq_activation_store *store;
    pthread_mutex_t file_lock;
    ptq_scratch file;
    const ptq_vector_kernels *kernels; /* NULL unless it compresses */
    ptq_coding coding;                 /* without a scale for 16 bits */
    kept samples[];
};

ptq_status ptq_activations_create(ptq_activation_store *store, ptq_activations **activations,
                                  ptq_error *err)
{
    *activations = calloc(1, sizeof **activations + store->samples * sizeof(kept));
    PTQ_TRY_MEMORY(*activations, err);
    (*activations)->store = store;
    pthread_mutex_init(&(*activations)->file_lock, NULL);
    return PTQ_OK;
}

void ptq_activations_compress(ptq_activations *activations, const ptq_vector_kernels *kernels,
                              const ptq_coding *coding)
{
    activations->kernels = kernels;
    activations->coding = coding ? *coding : (ptq_coding){0};
}

void ptq_activations_drop(ptq_activations *activations, size_t sample)
{
    ptq_tensor *tensor = &activations->samples[sample].tensor;

    if (tensor->data)
        activations->store->used -= ptq_tensor_bytes(tensor);
    free(tensor->data);
    tensor->data = NULL;
}

void ptq_activations_free(ptq_activations *activations)
{
    if (!activations)
        return;
    for (size_t i = 0; i < activations->store->samples; i++)
        ptq_activations_drop(activations, i);
    ptq_scratch_close(&activations->file);
    pthread_mutex_destroy(&activations->file_lock);
    free(activations);
}

/* 0 for a tensor that stays as it is. */
static float scale_for(const ptq_activations *activations, const ptq_tensor *tensor)
{
    if (!activations->kernels || tensor->type != PTQ_F32 || !ptq_tensor_count(tensor))
        return 0;
    if (activations->coding.scale)
        return activations->coding.scale;

    const ptq_bounds bounds =
        activations->kernels->extremes(tensor->data, ptq_tensor_count(tensor));
    const float scale = PTQ_MAX(-bounds.min, bounds.max) / INT16_MAX;
    return scale >= FLT_MIN && scale <= FLT_MAX ? scale : 0;
}

/* Beside 1.5 · 2²³ a float is whole, and its low bits are that number. NaN is no error this way. */
static void round_to_shorts(uint16_t *restrict to, const float *restrict from, size_t count,
                            float inverse)
{
    for (size_t i = 0; i < count; i++) {
        const float whole = from[i] * inverse + 0x1.8p23F;
        uint32_t bits;

        memcpy(&bits, &whole, sizeof bits);
        to[i] = (uint16_t)bits;
    }
}

static void encode(const ptq_activations *activations, const kept *slot, const ptq_tensor *tensor)
{
    const size_t count = ptq_tensor_count(tensor);

    if (!slot->scale)
        memcpy(slot->tensor.data, tensor->data, ptq_tensor_bytes(tensor));
    else if (slot->tensor.type == PTQ_I16)
        round_to_shorts(slot->tensor.data, tensor->data, count, 1 / slot->scale);
    else
        activations->kernels->quantize_by(slot->tensor.data, tensor->data, count, 1 / slot->scale,
                                          &activations->coding);
}

static ptq_status spill(ptq_activations *activations, kept *slot, const void *data, ptq_error *err)
{
    pthread_mutex_lock(&activations->file_lock);
    slot->offset = activations->file.size;
    const ptq_status status =
        ptq_scratch_append(&activations->file, data, ptq_tensor_bytes(&slot->tensor), err);
    pthread_mutex_unlock(&activations->file_lock);
    return status;
}

ptq_status ptq_activations_put(ptq_activations *activations, size_t sample,
                               const ptq_tensor *tensor, ptq_error *err)
{
    ptq_activation_store *store = activations->store;
    kept *slot = &activations->samples[sample];

    *slot = (kept){{tensor->type, tensor->shape, .layout = tensor->layout},
                   .scale = scale_for(activations, tensor)};
    if (slot->scale)
        slot->tensor.type = activations->coding.scale ? PTQ_U8 : PTQ_I16;

    const size_t bytes = ptq_tensor_bytes(&slot->tensor);
    if (!bytes)
        return PTQ_OK;

    const bool fits = atomic_fetch_add(&store->used, bytes) + bytes <= store->cap;
    slot->tensor.data = fits || slot->scale ? malloc(bytes) : NULL;
    if (!slot->tensor.data) {
        store->used -= bytes;
        return slot->scale ? ptq_no_memory_for(err, bytes, 1)
                           : spill(activations, slot, tensor->data, err);
    }
    encode(activations, slot, tensor);
    if (fits)
        return PTQ_OK;

    const ptq_status status = spill(activations, slot, slot->tensor.data, err);
    ptq_activations_drop(activations, sample);
    return status;
}

static ptq_status decode(const ptq_activations *activations, float scale, ptq_arena *arena,
                         ptq_tensor *tensor, ptq_error *err)
{
    const size_t count = ptq_tensor_count(tensor);
    float *reals;

    PTQ_RESERVE(reals, arena, count, err);
    if (tensor->type == PTQ_I16)
        for (size_t i = 0; i < count; i++)
            reals[i] = (float)((const int16_t *)tensor->data)[i] * scale;
    else
        activations->kernels->dequantize(reals, tensor->data, count, &activations->coding);
    tensor->type = PTQ_F32;
    tensor->data = reals;
    return PTQ_OK;
}

ptq_status ptq_activations_get(const ptq_activations *activations, size_t sample, ptq_arena *arena,
                               ptq_tensor *tensor, ptq_error *err)
{
    const kept *slot = &activations->samples[sample];
    const size_t bytes = ptq_tensor_bytes(&slot->tensor);

    *tensor = slot->tensor;
    if (!tensor->data) {
        PTQ_TRY_MEMORY(tensor->data = ptq_arena_reserve(arena, bytes, 1), err);
        PTQ_TRY(ptq_scratch_read(&activations->file, slot->offset, tensor->data, bytes, err));
    }
    return slot->scale ? decode(activations, slot->scale, arena, tensor, err) : PTQ_OK;
}

const ptq_shape *ptq_activations_shape(const ptq_activations *activations, size_t sample)
{
    return &activations->samples[sample].tensor.shape;
}
