/* The statistics file. Users store these, so every release reads version 1 as it is here. */
#include "calibration/named_statistics.h"

#include "base/codec.h"
#include "base/files/mapping.h"
#include "base/files/output.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static const char magic[8] = {'P', 'T', 'Q', 'S', 'T', 'A', 'T', 'S'};

enum { VERSION = 1 };
enum {
    OBSERVED = 1,
    UNBOUNDED = 2,
    HAS_TOKENS = 4,
    EFFECTIVE = 8,
    LOGITS = 16,
    NOT_FINITE = 32,
    ALL_FLAGS = 63
};
enum {
    LIMBS = 9,
    LEAST_CHANNEL_BYTES = 4 * sizeof(float) + 2 * LIMBS,
    MOST_OBSERVED = 1 << 16, /* a few bytes of file become histograms of 64 kB */
    MOST_ROWS = 1 << 16,
};

static_assert(PTQ_HISTOGRAM_BINS == 2048 && sizeof(ptq_exact_sum) == LIMBS * sizeof(int64_t),
              "the format fixes the bins and the limbs");

/* Each side lists its bins from the first that is in use to the last. */
static void put_histogram(ptq_buffer *out, const ptq_histogram *histogram)
{
    ptq_put_float(out, histogram->min);
    ptq_put_float(out, histogram->max);
    for (int side = 0; side < 2; side++) {
        const uint64_t *counts = histogram->counts[side];
        size_t first = 0, end = PTQ_HISTOGRAM_BINS;

        while (end > 0 && !counts[end - 1])
            end--;
        while (first < end && !counts[first])
            first++;
        ptq_put_number(out, first);
        ptq_put_number(out, end - first);
        for (size_t bin = first; bin < end; bin++)
            ptq_put_number(out, counts[bin]);
    }
}

static void take_histogram(ptq_cursor *in, ptq_histogram *histogram)
{
    histogram->min = ptq_take_float(in);
    histogram->max = ptq_take_float(in);
    ptq_expect(in, histogram->min <= 0 && histogram->max >= 0);
    for (int side = 0; side < 2; side++) {
        const uint64_t first = ptq_take_number(in), count = ptq_take_number(in);

        ptq_expect(in, first <= PTQ_HISTOGRAM_BINS && count <= PTQ_HISTOGRAM_BINS - first);
        for (size_t i = 0; i < count && !in->failed; i++)
            histogram->counts[side][first + i] = ptq_take_number(in);
    }
}

static void put_channel(ptq_buffer *out, const ptq_channel_stats *channel)
{
    ptq_put_float(out, channel->min);
    ptq_put_float(out, channel->max);
    ptq_put_float(out, channel->halves[0]);
    ptq_put_float(out, channel->halves[1]);
    for (size_t i = 0; i < LIMBS; i++)
        ptq_put_signed(out, channel->sum.limbs[i]);
    for (size_t i = 0; i < LIMBS; i++)
        ptq_put_signed(out, channel->squares.limbs[i]);
}

static void take_channel(ptq_cursor *in, ptq_channel_stats *channel)
{
    channel->min = ptq_take_float(in);
    channel->max = ptq_take_float(in);
    channel->halves[0] = ptq_take_float(in);
    channel->halves[1] = ptq_take_float(in);
    ptq_expect(in,
               channel->min <= channel->max && channel->halves[0] >= 0 && channel->halves[1] >= 0);
    for (size_t i = 0; i < LIMBS; i++)
        channel->sum.limbs[i] = ptq_take_signed(in);
    for (size_t i = 0; i < LIMBS; i++)
        channel->squares.limbs[i] = ptq_take_signed(in);
}

static void put_rows(ptq_buffer *out, const ptq_row_sample *sample)
{
    ptq_put_number(out, sample->capacity);
    ptq_put_number(out, sample->count);
    for (size_t row = 0; row < sample->count; row++) {
        ptq_put_number(out, sample->keys[row]);
        for (size_t i = 0; i < sample->width; i++)
            ptq_put_float(out, sample->rows[row * sample->width + i]);
    }
}

static ptq_status take_rows(ptq_cursor *in, ptq_arena *arena, ptq_row_sample *sample,
                            ptq_error *err)
{
    sample->capacity = ptq_take_number(in);
    sample->count = ptq_take_count(in, 1 + sample->width * sizeof(float));
    ptq_expect(in, sample->count <= sample->capacity && sample->capacity <= MOST_ROWS);
    PTQ_NEW(sample->keys, arena, sample->count, err);
    PTQ_NEW(sample->rows, arena, sample->count * sample->width, err);
    for (size_t row = 0; row < sample->count; row++) {
        sample->keys[row] = ptq_take_number(in);
        ptq_expect(in, !row || sample->keys[row - 1] <= sample->keys[row]);
        for (size_t i = 0; i < sample->width; i++)
            sample->rows[row * sample->width + i] = ptq_take_float(in);
    }
    return PTQ_OK;
}

static void put_shape(ptq_buffer *out, const ptq_shape *shape)
{
    ptq_put_number(out, (uint64_t)shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        ptq_put_number(out, (uint64_t)shape->dims[axis]);
}

static void take_shape(ptq_cursor *in, ptq_shape *shape)
{
    const uint64_t rank = ptq_take_number(in);

    ptq_expect(in, rank <= PTQ_MAX_RANK);
    shape->rank = in->failed ? 0 : (int)rank;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = (int64_t)ptq_take_number(in);
    ptq_expect(in, ptq_shape_valid(shape));
}

static void put_tensor(ptq_buffer *out, const ptq_tensor_stats *stats)
{
    if (!stats || !stats->observed) {
        ptq_put_number(out, 0);
        return;
    }
    ptq_put_number(out, OBSERVED | (stats->unbounded ? UNBOUNDED : 0) |
                            (stats->not_finite ? NOT_FINITE : 0) |
                            (stats->has_tokens ? HAS_TOKENS : 0) |
                            (stats->effective ? EFFECTIVE : 0) | (stats->logits ? LOGITS : 0));
    put_shape(out, &stats->shape);
    ptq_put_number(out, stats->shape_sample);
    ptq_put_signed(out, stats->channel_axis);
    ptq_put_number(out, stats->positions);
    ptq_put_number(out, stats->channel_count);
    for (size_t c = 0; c < stats->channel_count; c++)
        put_channel(out, &stats->channels[c]);
    put_histogram(out, &stats->histogram);
    if (stats->effective)
        put_histogram(out, stats->effective);
    if (stats->logits)
        put_rows(out, stats->logits);
}

static ptq_status take_tensor(ptq_cursor *in, uint64_t flags, ptq_arena *arena,
                              ptq_tensor_stats *stats, ptq_error *err)
{
    stats->observed = true;
    stats->unbounded = flags & UNBOUNDED;
    stats->not_finite = flags & NOT_FINITE;
    stats->has_tokens = flags & HAS_TOKENS;
    take_shape(in, &stats->shape);
    stats->shape_sample = ptq_take_number(in);

    const int64_t axis = ptq_take_signed(in);
    stats->channel_axis = (int)axis;
    stats->positions = ptq_take_number(in);
    stats->channel_count = ptq_take_count(in, LEAST_CHANNEL_BYTES);
    ptq_expect(in, flags & OBSERVED && flags <= ALL_FLAGS && axis >= -PTQ_MAX_RANK &&
                       axis < PTQ_MAX_RANK && stats->positions && stats->channel_count);
    PTQ_NEW(stats->channels, arena, stats->channel_count, err);
    for (size_t c = 0; c < stats->channel_count; c++)
        take_channel(in, &stats->channels[c]);
    take_histogram(in, &stats->histogram);
    if (flags & EFFECTIVE) {
        PTQ_NEW(stats->effective, arena, 1, err);
        take_histogram(in, stats->effective);
    }
    if (!(flags & LOGITS))
        return PTQ_OK;
    PTQ_NEW(stats->logits, arena, 1, err);
    stats->logits->width = stats->channel_count;
    return take_rows(in, arena, stats->logits, err);
}

static void put_shard(ptq_buffer *out, ptq_shard shard)
{
    ptq_put_number(out, shard.index);
    ptq_put_number(out, shard.count);
}

static ptq_shard take_shard(ptq_cursor *in)
{
    const uint64_t index = ptq_take_number(in), count = ptq_take_number(in);

    ptq_expect(in, count <= UINT32_MAX && index <= count);
    return (ptq_shard){(uint32_t)index, (uint32_t)count};
}

static bool lists_spans(ptq_shard shard)
{
    return shard.index == 1 && shard.count == 1;
}

static void put_provenance(ptq_buffer *out, const ptq_provenance *provenance)
{
    ptq_buffer_append(out, &provenance->model, sizeof(ptq_digest));
    ptq_buffer_append(out, &provenance->running, sizeof(ptq_digest));
    ptq_buffer_append(out, &provenance->data, sizeof(ptq_digest));
    ptq_put_number(out, provenance->samples);
    put_shard(out, provenance->shard);
}

static void take_provenance(ptq_cursor *in, ptq_provenance *provenance)
{
    ptq_take_bytes(in, &provenance->model, sizeof(ptq_digest));
    ptq_take_bytes(in, &provenance->running, sizeof(ptq_digest));
    ptq_take_bytes(in, &provenance->data, sizeof(ptq_digest));
    provenance->samples = ptq_take_number(in);

    const ptq_shard shard = take_shard(in);
    ptq_expect(in, shard.index < shard.count || !shard.index || lists_spans(shard));
    provenance->shard = shard;
}

static void put_spans(ptq_buffer *out, const ptq_named_statistics *named)
{
    ptq_put_number(out, named->spans.count);
    for (size_t i = 0; i < named->spans.count; i++) {
        put_shard(out, named->spans.items[i].from);
        put_shard(out, named->spans.items[i].to);
    }
}

static ptq_status take_spans(ptq_cursor *in, ptq_named_statistics *named, ptq_error *err)
{
    const size_t count = ptq_take_count(in, 4);

    ptq_expect(in, count > 0);
    for (size_t i = 0; i < count && !in->failed; i++) {
        ptq_span span;

        span.from = take_shard(in);
        span.to = take_shard(in);
        ptq_expect(in, ptq_shard_compare(span.from, span.to) < 0 &&
                           (!i || ptq_shard_compare(named->spans.items[i - 1].to, span.from) < 0));
        PTQ_PUSH(named->spans, &named->arena, err, span);
    }
    return PTQ_OK;
}

static ptq_status take_entries(ptq_cursor *in, ptq_named_statistics *named, ptq_error *err)
{
    const size_t count = ptq_take_count(in, 2);
    ptq_arena *arena = &named->arena;
    ptq_names names = {0};
    size_t observed = 0;

    for (size_t i = 0; i < count && !in->failed; i++) {
        ptq_observed_tensor entry = {.name = ptq_take_text(in, arena)};
        const uint64_t flags = ptq_take_number(in);

        PTQ_TRY_MEMORY(entry.name, err);
        observed += flags != 0;
        ptq_expect(in, !ptq_names_get(&names, entry.name) && observed <= MOST_OBSERVED);
        PTQ_TRY(ptq_names_set(&names, arena, entry.name, named, err));
        if (flags) {
            PTQ_NEW(entry.stats, arena, 1, err);
            PTQ_TRY(take_tensor(in, flags, arena, entry.stats, err));
        }
        PTQ_PUSH(named->entries, arena, err, entry);
    }
    return PTQ_OK;
}

ptq_status ptq_named_statistics_encode(const ptq_named_statistics *named, ptq_buffer *out,
                                       ptq_error *err)
{
    size_t observed = 0;

    ptq_buffer_append(out, magic, sizeof magic);
    ptq_put_number(out, VERSION);
    put_provenance(out, &named->provenance);
    if (lists_spans(named->provenance.shard))
        put_spans(out, named);
    ptq_put_number(out, named->entries.count);
    for (size_t i = 0; i < named->entries.count; i++) {
        const ptq_observed_tensor *entry = &named->entries.items[i];

        observed += entry->stats && entry->stats->observed;
        ptq_put_text(out, entry->name);
        put_tensor(out, entry->stats);
    }
    if (observed > MOST_OBSERVED)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "a statistics file holds at most %d tensors, and there are %zu; quantize "
                        "from the data",
                        MOST_OBSERVED, observed);
    ptq_put_seal(out);
    return ptq_buffer_check(out, err);
}

ptq_status ptq_named_statistics_decode(ptq_named_statistics *named, ptq_bytes file, ptq_error *err)
{
    char start[sizeof magic];

    if (file.size < sizeof magic || memcmp(file.data, magic, sizeof magic) != 0)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is not a statistics file; 'quantize calibrate' makes those");
    ptq_cursor in = ptq_unseal(file);
    ptq_take_bytes(&in, start, sizeof start);

    const uint64_t version = ptq_take_number(&in);
    if (version > VERSION)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "its format is version %" PRIu64
                        ", and this release reads up to %d; upgrade, or calibrate again",
                        version, VERSION);
    take_provenance(&in, &named->provenance);
    if (lists_spans(named->provenance.shard))
        PTQ_TRY(take_spans(&in, named, err));
    PTQ_TRY(take_entries(&in, named, err));
    if (in.failed || in.rest.size || !version)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is damaged or truncated; copy it again, or calibrate again");
    return PTQ_OK;
}

ptq_status ptq_named_statistics_save(const ptq_named_statistics *named, const char *path,
                                     ptq_error *err)
{
    ptq_buffer file = {0};
    ptq_status status = ptq_named_statistics_encode(named, &file, err);

    if (status == PTQ_OK)
        status = ptq_file_replace(path, file.data, file.size, err);
    ptq_buffer_free(&file);
    return status;
}

ptq_status ptq_named_statistics_load(ptq_named_statistics *named, const char *path, ptq_error *err)
{
    ptq_bytes file;

    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    const ptq_status status = ptq_named_statistics_decode(named, file, err);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s", path);
    return PTQ_OK;
}
