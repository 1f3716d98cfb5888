#include "calibration/recall.h"

#include <float.h>

/* A language model's scores for every word are larger, and as quick to compute again. */
enum { MOST_OUTPUT_BYTES = 4 << 20 };
enum { BYTES_IN_MEMORY = 2 << 20 };

ptq_status ptq_recall_start(ptq_recall *recall, const ptq_graph *graph, const size_t *samples,
                            size_t count, ptq_arena *arena, ptq_error *err)
{
    recall->samples = samples;
    recall->store.samples = count;
    recall->store.cap = BYTES_IN_MEMORY;
    recall->output_count = graph->outputs.count;
    PTQ_TRY(ptq_watch_create(&recall->watch, graph, arena, err));
    PTQ_NEW(recall->seconds, arena, count, err);
    PTQ_NEW(recall->shelves, arena, recall->output_count + 1, err);
    for (size_t i = 0; i <= recall->output_count; i++)
        PTQ_TRY(ptq_shelf_create(&recall->store, &recall->shelves[i], err));
    return PTQ_OK;
}

void ptq_recall_free(ptq_recall *recall)
{
    for (size_t i = 0; recall->shelves && i <= recall->output_count; i++)
        ptq_shelf_free(recall->shelves[i]);
    *recall = (ptq_recall){0};
}

/* The count of samples for one that is not among them. */
static size_t place_of(const ptq_recall *recall, size_t sample)
{
    size_t place = 0;

    while (place < recall->store.samples && recall->samples[place] != sample)
        place++;
    return place;
}

bool ptq_recall_wants(const ptq_recall *recall, size_t sample)
{
    return recall && place_of(recall, sample) < recall->store.samples;
}

bool ptq_recall_holds(const ptq_recall *recall, const size_t *samples, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!ptq_recall_wants(recall, samples[i]) || !recall->seconds[place_of(recall, samples[i])])
            return false;
    return recall;
}

void ptq_recall_keep(ptq_recall *recall, size_t sample, const ptq_float_run *run)
{
    const size_t place = place_of(recall, sample);
    const ptq_tensor excerpts = {
        .type = PTQ_U8,
        .shape = {1, {(int64_t)(recall->watch.count * sizeof(ptq_excerpt))}},
        .data = (void *)run->excerpts};
    size_t bytes = 0;
    ptq_error unheard;

    for (size_t i = 0; i < recall->output_count; i++)
        bytes += ptq_tensor_bytes(&run->outputs[i]);
    if (bytes > MOST_OUTPUT_BYTES)
        return;
    for (size_t i = 0; i <= recall->output_count; i++) {
        const ptq_tensor *tensor = i < recall->output_count ? &run->outputs[i] : &excerpts;

        if (ptq_shelf_put(recall->shelves[i], place, tensor, &unheard) != PTQ_OK)
            return;
    }
    recall->seconds[place] = PTQ_MAX(run->seconds, DBL_MIN);
}

ptq_status ptq_recall_get(const ptq_recall *recall, size_t sample, ptq_arena *arena,
                          ptq_float_run *run, ptq_error *err)
{
    const size_t place = place_of(recall, sample);
    ptq_tensor *tensors;

    PTQ_NEW(tensors, arena, recall->output_count + 1, err);
    for (size_t i = 0; i <= recall->output_count; i++)
        PTQ_TRY(ptq_shelf_get(recall->shelves[i], place, arena, &tensors[i], err));
    *run = (ptq_float_run){tensors, tensors[recall->output_count].data, recall->seconds[place]};
    return PTQ_OK;
}
