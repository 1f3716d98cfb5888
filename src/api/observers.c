#include "api/arguments.h"
#include "api/handles.h"

#include "calibration/merge.h"
#include "calibration/observe.h"
#include "calibration/range.h"
#include "storage/codes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

struct ptq_observers {
    ptq_named_statistics named;
};

ptq_status ptq_observers_create(ptq_context *context, ptq_observers **observers)
{
    PTQ_NEED(context, observers);
    *observers = calloc(1, sizeof **observers);
    return ptq_api_end(context, *observers ? PTQ_OK : ptq_no_memory(&context->err));
}

void ptq_observers_free(ptq_observers *observers)
{
    if (observers)
        ptq_arena_free(&observers->named.arena);
    free(observers);
}

/* NULL unless it has seen values. */
static ptq_tensor_stats *find(const ptq_named_statistics *named, const char *name)
{
    for (size_t i = 0; i < named->entries.count; i++) {
        const ptq_observed_tensor *entry = &named->entries.items[i];

        if (strcmp(entry->name, name) == 0)
            return entry->stats && entry->stats->observed ? entry->stats : NULL;
    }
    return NULL;
}

static ptq_status start(ptq_named_statistics *named, const char *name, size_t channels,
                        ptq_tensor_stats **stats, ptq_error *err)
{
    ptq_observed_tensor *entry;

    PTQ_NEW(*stats, &named->arena, 1, err);
    (*stats)->channel_axis = -1;
    (*stats)->channel_count = channels;
    PTQ_TRY(ptq_channels_create(*stats, &named->arena, err));
    PTQ_TRY(ptq_named_statistics_entry(named, name, 0, &entry, err));
    entry->stats = *stats;
    return PTQ_OK;
}

static ptq_status check_channels(const ptq_tensor_stats *stats, size_t channels, ptq_error *err)
{
    if (!stats || stats->channel_count == channels)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA, "it has %zu channels, not %zu; check the channel axis",
                    stats->channel_count, channels);
}

/* `sample` has its channels last. Its content stands for its index, which seeds the histogram and
 * which sets that are merged later could not agree on. */
static ptq_status observe_sample(ptq_observer *observer, ptq_tensor_stats *stats,
                                 const ptq_strided *sample, ptq_error *err)
{
    enum { HASHED_BYTES = 4096 };
    const int64_t channels = (int64_t)stats->channel_count;
    ptq_arena work = {0};
    ptq_tensor rows;
    ptq_status status = ptq_strided_load(sample, PTQ_F32, &work, &rows, err);

    if (status == PTQ_OK) {
        observer->sample = XXH3_64bits(rows.data, PTQ_MIN(ptq_tensor_bytes(&rows), HASHED_BYTES));
        rows.shape = (ptq_shape){2, {(int64_t)ptq_tensor_count(&rows) / channels, channels}};
        status = ptq_observe(observer, stats, &rows, err);
    }
    ptq_arena_free(&work);
    return status;
}

static ptq_status observe(ptq_named_statistics *named, ptq_observer *observer, const ptq_view *view,
                          int axis, ptq_error *err)
{
    ptq_tensor_stats *stats = find(named, view->name);
    ptq_strided sample;
    size_t channels = 1;

    PTQ_TRY(ptq_view_read(view, &sample, err));
    if (!ptq_dtypes[sample.tensor.type].is_float)
        return ptq_fail(err, PTQ_ERR_DATA, "it is %s; only floats are observed",
                        ptq_dtypes[sample.tensor.type].name);
    if (axis != PTQ_NO_CHANNELS) {
        PTQ_TRY(ptq_axis_read(&axis, &sample.tensor.shape, err));
        channels = (size_t)view->shape[axis];
        sample = ptq_strided_moved(&sample, axis, view->rank - 1);
    }
    if (!ptq_tensor_count(&sample.tensor))
        return PTQ_OK;
    PTQ_TRY(check_channels(stats, channels, err));
    if (!stats)
        PTQ_TRY(start(named, view->name, channels, &stats, err));
    if (stats->channel_axis != -1)
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "it comes from a model's calibration; use another name");
    if (view->rank < 2)
        return observe_sample(observer, stats, &sample, err);

    const int64_t count = sample.tensor.shape.dims[0];
    const int64_t stride = sample.strides.of[0] * (int64_t)ptq_dtype_size(sample.tensor.type);
    sample.tensor.shape.dims[0] = 1;
    for (int64_t i = 0; i < count; i++) {
        sample.tensor.data = (char *)view->data + i * stride;
        PTQ_TRY(observe_sample(observer, stats, &sample, err));
    }
    return PTQ_OK;
}

static ptq_status end_about(ptq_context *context, const char *name, ptq_status status)
{
    if (status != PTQ_OK)
        ptq_error_locate(&context->err, "tensor '%s'", name);
    return ptq_api_end(context, status);
}

ptq_status ptq_observers_add(ptq_context *context, ptq_observers *observers, const ptq_view *tensor,
                             int channel_axis)
{
    PTQ_NEED(context, observers && tensor && tensor->name);
    const ptq_padding none = {0};
    ptq_observer observer = {.kernels = &context->engine.kernels.statistics, .padding = &none};
    const ptq_status status =
        observe(&observers->named, &observer, tensor, channel_axis, &context->err);

    ptq_observer_free(&observer);
    return end_about(context, tensor->name, status);
}

const char *ptq_observers_name(const ptq_observers *observers, size_t index)
{
    return observers && index < observers->named.entries.count
               ? observers->named.entries.items[index].name
               : NULL;
}

static ptq_status require(const ptq_observers *observers, const char *name,
                          const ptq_tensor_stats **stats, ptq_error *err)
{
    *stats = find(&observers->named, name);
    return *stats ? PTQ_OK : ptq_fail(err, PTQ_ERR_USAGE, "it has not been observed");
}

static ptq_status choose(const ptq_histogram *histogram, const ptq_range_options *options,
                         ptq_interval *range, ptq_error *err)
{
    const char *method = options->method ? options->method : "mse";
    const ptq_levels levels = {exp2(options->bits) - 1, options->symmetric};

    if (options->bits != 4 && options->bits != 8 && options->bits != 16)
        return ptq_fail(err, PTQ_ERR_USAGE, "bits is %d; choose 4, 8 or 16", options->bits);
    if (!(options->percentile > 50 && options->percentile <= 100))
        return ptq_fail(err, PTQ_ERR_USAGE, "the percentile is %g; give one above 50, up to 100",
                        options->percentile);
    if (strcasecmp(method, "mse") == 0)
        *range = ptq_range_mse(histogram, levels, NULL);
    else if (strcasecmp(method, "minmax") == 0)
        *range = ptq_range_minmax(histogram);
    else if (strcasecmp(method, "percentile") == 0)
        *range = ptq_range_percentile(histogram, options->percentile);
    else if (strcasecmp(method, "entropy") == 0)
        *range = ptq_range_entropy(histogram, levels);
    else
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "unknown method '%s'; choose mse, minmax, percentile or entropy", method);
    return PTQ_OK;
}

static ptq_status give_range(const ptq_observers *observers, const char *name,
                             const ptq_range_options *given, ptq_observed_range *result,
                             ptq_error *err)
{
    ptq_range_options options = PTQ_RANGE_OPTIONS_INIT;
    ptq_observed_range range = PTQ_OBSERVED_RANGE_INIT;
    const ptq_tensor_stats *stats;
    ptq_interval chosen;

    PTQ_TRY(ptq_sized_read(given, &options, "PTQ_RANGE_OPTIONS_INIT", err));
    PTQ_TRY(require(observers, name, &stats, err));
    PTQ_TRY(choose(&stats->histogram, &options, &chosen, err));

    const int64_t half = (int64_t)1 << (options.bits - 1);
    ptq_qtype type = {
        .min = -half, .max = half - 1, .scales = &range.scale, .zeros = &range.zero_point};
    ptq_qtype_fit(&type, 0, chosen.low, chosen.high, options.symmetric);
    range.low = (float)chosen.low;
    range.high = (float)chosen.high;
    range.values = stats->positions * stats->channel_count;
    range.channels = stats->channel_count;
    range.flags = stats->unbounded ? PTQ_RANGE_UNBOUNDED : 0;
    return ptq_sized_write(&range, result, "PTQ_OBSERVED_RANGE_INIT", err);
}

ptq_status ptq_observers_range(ptq_context *context, const ptq_observers *observers,
                               const char *name, const ptq_range_options *options,
                               ptq_observed_range *range)
{
    PTQ_NEED(context, observers && name && range);
    return end_about(context, name, give_range(observers, name, options, range, &context->err));
}

ptq_status ptq_observers_extremes(ptq_context *context, const ptq_observers *observers,
                                  const char *name, float *least, float *most, size_t count)
{
    const ptq_tensor_stats *stats;

    PTQ_NEED(context, observers && name && least && most);
    PTQ_TRY(end_about(context, name, require(observers, name, &stats, &context->err)));
    PTQ_TRY(end_about(context, name, check_channels(stats, count, &context->err)));
    for (size_t c = 0; c < count; c++) {
        least[c] = stats->channels[c].min;
        most[c] = stats->channels[c].max;
    }
    return PTQ_OK;
}

/* Through a third set, so that a failure changes nothing and a set may be merged with itself. */
static ptq_status merge(ptq_named_statistics *named, const ptq_named_statistics *other,
                        ptq_error *err)
{
    ptq_named_statistics sum = {0};
    ptq_status status = ptq_named_statistics_merge(&sum, named, err);

    if (status == PTQ_OK)
        status = ptq_named_statistics_merge(&sum, other, err);
    ptq_arena_free(status == PTQ_OK ? &named->arena : &sum.arena);
    if (status == PTQ_OK)
        *named = sum;
    return status;
}

ptq_status ptq_observers_merge(ptq_context *context, ptq_observers *observers,
                               const ptq_observers *other)
{
    PTQ_NEED(context, observers && other);
    return ptq_api_end(context, merge(&observers->named, &other->named, &context->err));
}

ptq_status ptq_observers_save(ptq_context *context, const ptq_observers *observers,
                              const char *path)
{
    PTQ_NEED(context, observers && path);
    return ptq_api_end(context, ptq_named_statistics_save(&observers->named, path, &context->err));
}

ptq_status ptq_observers_load(ptq_context *context, const char *path, ptq_observers **observers)
{
    PTQ_NEED(context, path && observers);
    ptq_observers *made = calloc(1, sizeof *made);
    const ptq_status status = made ? ptq_named_statistics_load(&made->named, path, &context->err)
                                   : ptq_no_memory(&context->err);

    if (status == PTQ_OK) /* the set may change, and is then no longer a model's statistics */
        made->named.provenance = (ptq_provenance){0};
    else
        ptq_observers_free(made);
    *observers = status == PTQ_OK ? made : NULL;
    return ptq_api_end(context, status);
}
