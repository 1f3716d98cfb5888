#include "calibration/observe.h"

#include "base/hash.h"
#include "graph/convert.h"
#include "graph/strided.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* No activation comes near this, and the constants of attention masks lie beyond it. */
static const float largest_activation = 0x1p28F;

static ptq_status reserve(ptq_spare *spare, size_t count, ptq_error *err)
{
    if (count <= spare->capacity)
        return PTQ_OK;
    free(spare->data);
    *spare = (ptq_spare){.data = malloc(count * sizeof(float))};
    PTQ_TRY_MEMORY(spare->data, err);
    spare->capacity = count;
    return PTQ_OK;
}

void ptq_observer_free(ptq_observer *observer)
{
    free(observer->totals.data);
    free(observer->widened.data);
    free(observer->reordered.data);
    free(observer->unpadded.data);
}

/* Gives the values as float32, with the channels varying fastest. */
static ptq_status as_rows(ptq_observer *observer, const ptq_tensor_stats *stats, ptq_tensor *tensor,
                          ptq_error *err)
{
    const size_t count = ptq_tensor_count(tensor);
    const ptq_layout layout = stats->channel_axis == 1 ? PTQ_CHANNELS_LAST : PTQ_PLAIN;

    if (tensor->type != PTQ_F32) {
        PTQ_TRY(reserve(&observer->widened, count, err));
        ptq_convert(observer->widened.data, PTQ_F32, tensor->data, tensor->type, count);
        tensor->type = PTQ_F32;
        tensor->data = observer->widened.data;
    }
    if (stats->channel_count > 1 && tensor->layout != layout &&
        !ptq_layouts_coincide(&tensor->shape)) {
        const ptq_tensor original = *tensor;

        PTQ_TRY(reserve(&observer->reordered, count, err));
        tensor->layout = layout;
        tensor->data = observer->reordered.data;
        ptq_tensor_copy(tensor, &original);
    }
    return PTQ_OK;
}

/* Leaves a matrix of the real tokens' rows. */
static ptq_status drop_padding(ptq_observer *observer, ptq_tensor *tensor, ptq_error *err)
{
    const ptq_row_mask mask = ptq_padding_rows(observer->padding, observer->inputs, &tensor->shape);

    if (!mask.entries || tensor->layout != PTQ_PLAIN)
        return PTQ_OK;
    const size_t count = ptq_tensor_count(tensor), rows = ptq_tensor_count(mask.entries);
    const size_t width = count / rows;
    size_t kept = 0;

    PTQ_TRY(reserve(&observer->unpadded, count, err));
    for (size_t row = 0; row < rows; row++)
        if (ptq_row_is_real(mask, row))
            memcpy(observer->unpadded.data + kept++ * width,
                   (const float *)tensor->data + row * width, width * sizeof(float));
    tensor->data = observer->unpadded.data;
    tensor->shape = (ptq_shape){2, {(int64_t)kept, (int64_t)width}};
    return PTQ_OK;
}

/* One sample's figures for each channel, and over all of them. */
typedef struct summary {
    ptq_column_totals totals;
    float min, max;
    bool bounded;
} summary;

static void merge_column(ptq_column_totals totals, size_t to, size_t from)
{
    totals.min[to] = PTQ_MIN(totals.min[to], totals.min[from]);
    totals.max[to] = PTQ_MAX(totals.max[to], totals.max[from]);
    totals.sum[to] += totals.sum[from];
    totals.squares[to] += totals.squares[from];
}

static ptq_status summarize(ptq_observer *observer, const float *x, size_t count, size_t channels,
                            summary *s, ptq_error *err)
{
    /* Narrow rows are taken several at a time, to fill whole vectors. */
    const size_t together = channels % 8 == 0 || channels > 128 ? ptq_divide_up(32, channels)
                                                                : 8 * ptq_divide_up(4, channels);
    const size_t width = together * channels;

    PTQ_TRY(reserve(&observer->totals, 4 * width, err));
    float *memory = observer->totals.data;
    *s = (summary){{memory, memory + width, memory + 2 * width, memory + 3 * width},
                   INFINITY,
                   -INFINITY,
                   true};
    for (size_t i = 0; i < width; i++) {
        s->totals.min[i] = INFINITY;
        s->totals.max[i] = -INFINITY;
        s->totals.sum[i] = s->totals.squares[i] = 0;
    }
    observer->kernels->add_rows(s->totals, x, count / width, width);
    observer->kernels->add_rows(s->totals, x + count - count % width, 1, count % width);
    for (size_t first = channels; first < width; first += channels)
        for (size_t c = 0; c < channels; c++)
            merge_column(s->totals, c, first + c);
    for (size_t c = 0; c < channels; c++) {
        s->min = PTQ_MIN(s->min, s->totals.min[c]);
        s->max = PTQ_MAX(s->max, s->totals.max[c]);
        s->bounded &= !isnan(s->totals.sum[c]);
    }
    s->bounded &= s->min > -largest_activation && s->max < largest_activation;
    return PTQ_OK;
}

static void offer_row(ptq_row_sample *sample, uint64_t key, const float *row)
{
    size_t at = sample->count;

    while (at > 0 && sample->keys[at - 1] > key)
        at--;
    if (at == sample->capacity)
        return;
    sample->count += sample->count < sample->capacity;

    const size_t later = sample->count - 1 - at, row_bytes = sample->width * sizeof *row;
    float *place = sample->rows + at * sample->width;
    memmove(sample->keys + at + 1, sample->keys + at, later * sizeof key);
    memmove(place + sample->width, place, later * row_bytes);
    sample->keys[at] = key;
    memcpy(place, row, row_bytes);
}

static void record(const ptq_observer *observer, ptq_tensor_stats *stats, const ptq_tensor *tensor,
                   const summary *s)
{
    const size_t count = ptq_tensor_count(tensor), rows = count / stats->channel_count;
    const size_t half = ptq_hash_pair(observer->sample, 0) % 2;
    const float *x = tensor->data;

    stats->positions += rows;
    for (size_t c = 0; c < stats->channel_count; c++) {
        ptq_channel_stats *channel = &stats->channels[c];
        const float reach = PTQ_MAX(s->totals.max[c], -s->totals.min[c]);

        channel->min = PTQ_MIN(channel->min, s->totals.min[c]);
        channel->max = PTQ_MAX(channel->max, s->totals.max[c]);
        channel->halves[half] = PTQ_MAX(channel->halves[half], reach);
        ptq_exact_sum_add(&channel->sum, s->totals.sum[c]);
        ptq_exact_sum_add(&channel->squares, s->totals.squares[c]);
    }
    ptq_histogram_add(&stats->histogram, observer->kernels, x, count, s->min, s->max,
                      observer->sample);
    for (size_t row = 0; stats->logits && row < rows; row++)
        offer_row(stats->logits, ptq_hash_pair(observer->sample, row),
                  x + row * stats->channel_count);
}

ptq_status ptq_observe(ptq_observer *observer, ptq_tensor_stats *stats, const ptq_tensor *tensor,
                       ptq_error *err)
{
    size_t count = ptq_tensor_count(tensor);
    ptq_tensor rows = *tensor;
    summary s;

    /* A count that does not suit the channels is an error that the layer itself will report. */
    if (!ptq_dtypes[tensor->type].is_float || !count || count % stats->channel_count)
        return PTQ_OK;
    PTQ_TRY(as_rows(observer, stats, &rows, err));
    if (stats->channel_axis == -1)
        PTQ_TRY(drop_padding(observer, &rows, err));
    count = ptq_tensor_count(&rows);
    if (!count || count % stats->channel_count)
        return PTQ_OK;
    if (!stats->observed || observer->sample < stats->shape_sample) {
        stats->shape = tensor->shape;
        stats->shape_sample = observer->sample;
    }
    stats->observed = true;

    PTQ_TRY(summarize(observer, rows.data, count, stats->channel_count, &s, err));
    if (!s.bounded) {
        const float *x = rows.data;

        PTQ_TRY(reserve(&observer->widened, count, err));
        for (size_t i = 0; i < count; i++)
            observer->widened.data[i] = fabsf(x[i]) < largest_activation ? x[i] : 0;
        rows.data = observer->widened.data;
        stats->unbounded = true;
        PTQ_TRY(summarize(observer, rows.data, count, stats->channel_count, &s, err));
    }
    stats->has_tokens |= tensor->shape.rank > 2;
    record(observer, stats, &rows, &s);
    return PTQ_OK;
}

static bool alike(const ptq_tensor *a, const ptq_tensor *b)
{
    return a && a->type == b->type && a->layout == b->layout &&
           ptq_shape_equal(&a->shape, &b->shape);
}

ptq_status ptq_observe_addend(ptq_observer *observer, ptq_tensor_stats *stats,
                              const ptq_tensor *tensor, const ptq_tensor *other,
                              const ptq_tensor *sum, ptq_error *err)
{
    const size_t count = ptq_tensor_count(tensor);
    const float *effective = tensor->data;
    summary s;

    if (tensor->type != PTQ_F32 || !count)
        return PTQ_OK;
    if (alike(tensor, sum) && alike(other, sum)) {
        const float *total = sum->data, *addend = other->data;

        PTQ_TRY(reserve(&observer->widened, count, err));
        for (size_t i = 0; i < count; i++)
            observer->widened.data[i] = total[i] - addend[i];
        effective = observer->widened.data;
    }
    PTQ_TRY(summarize(observer, effective, count, 1, &s, err));
    if (s.bounded)
        ptq_histogram_add(stats->effective, observer->kernels, effective, count, s.min, s.max,
                          observer->sample);
    return PTQ_OK;
}
