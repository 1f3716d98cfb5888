#include "calibration/output_cache.h"

#include <float.h>

/* A language model's scores for every word are larger, and as quick to compute again. */
enum { MOST_OUTPUT_BYTES = 4 << 20 };
enum { BYTES_IN_MEMORY = 2 << 20, MOST_BYTES_WITHOUT_EXCERPTS = 128 << 20 };

ptq_status ptq_output_cache_start(ptq_output_cache *cache, const ptq_graph *graph,
                                  const size_t *samples, size_t count, size_t excerpted,
                                  ptq_arena *arena, ptq_error *err)
{
    cache->samples = samples;
    cache->excerpted = excerpted;
    cache->store.samples = count;
    cache->store.cap = BYTES_IN_MEMORY;
    cache->output_count = graph->outputs.count;
    PTQ_TRY(ptq_watch_create(&cache->watch, graph, arena, err));
    PTQ_NEW(cache->seconds, arena, count, err);
    PTQ_NEW(cache->activations, arena, cache->output_count + 1, err);
    for (size_t i = 0; i <= cache->output_count; i++)
        PTQ_TRY(ptq_activations_create(&cache->store, &cache->activations[i], err));
    return PTQ_OK;
}

void ptq_output_cache_free(ptq_output_cache *cache)
{
    for (size_t i = 0; cache->activations && i <= cache->output_count; i++)
        ptq_activations_free(cache->activations[i]);
    *cache = (ptq_output_cache){0};
}

/* The count of samples for one that is not among them. */
static size_t place_of(const ptq_output_cache *cache, size_t sample)
{
    size_t place = 0;

    while (place < cache->store.samples && cache->samples[place] != sample)
        place++;
    return place;
}

bool ptq_output_cache_wants(const ptq_output_cache *cache, size_t sample)
{
    return cache && place_of(cache, sample) < cache->store.samples;
}

bool ptq_output_cache_wants_excerpts(const ptq_output_cache *cache, size_t sample)
{
    return cache && place_of(cache, sample) < cache->excerpted;
}

bool ptq_output_cache_holds(const ptq_output_cache *cache, const size_t *samples, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!ptq_output_cache_wants(cache, samples[i]) ||
            !cache->seconds[place_of(cache, samples[i])])
            return false;
    return cache;
}

void ptq_output_cache_keep(ptq_output_cache *cache, size_t sample, const ptq_float_run *run)
{
    const size_t place = place_of(cache, sample);
    const bool excerpted = place < cache->excerpted;
    const ptq_tensor excerpts = {
        .type = PTQ_U8,
        .shape = {1, {(int64_t)(excerpted * cache->watch.count * sizeof(ptq_excerpt))}},
        .data = (void *)run->excerpts};
    size_t bytes = 0;
    ptq_error ignored;

    for (size_t i = 0; i < cache->output_count; i++)
        bytes += ptq_tensor_bytes(&run->outputs[i]);
    if (bytes > MOST_OUTPUT_BYTES ||
        (!excerpted && bytes * cache->store.samples > MOST_BYTES_WITHOUT_EXCERPTS))
        return;
    for (size_t i = 0; i <= cache->output_count; i++) {
        const ptq_tensor *tensor = i < cache->output_count ? &run->outputs[i] : &excerpts;

        if (ptq_activations_put(cache->activations[i], place, tensor, &ignored) != PTQ_OK)
            return;
    }
    cache->seconds[place] = PTQ_MAX(run->seconds, DBL_MIN);
}

ptq_status ptq_output_cache_get(const ptq_output_cache *cache, size_t sample, bool with_excerpts,
                                ptq_arena *arena, ptq_float_run *run, ptq_error *err)
{
    const size_t place = place_of(cache, sample);
    ptq_tensor *tensors;

    PTQ_NEW(tensors, arena, cache->output_count + 1, err);
    for (size_t i = 0; i < cache->output_count + with_excerpts; i++)
        PTQ_TRY(ptq_activations_get(cache->activations[i], place, arena, &tensors[i], err));
    *run = (ptq_float_run){tensors, tensors[cache->output_count].data, cache->seconds[place]};
    return PTQ_OK;
}
