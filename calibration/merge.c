#include "calibration/merge.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void merge_channel(ptq_channel_stats *channel, const ptq_channel_stats *other)
{
    channel->min = fminf(channel->min, other->min);
    channel->max = fmaxf(channel->max, other->max);
    for (size_t half = 0; half < 2; half++)
        channel->halves[half] = fmaxf(channel->halves[half], other->halves[half]);
    ptq_exact_sum_merge(&channel->sum, &other->sum);
    ptq_exact_sum_merge(&channel->squares, &other->squares);
}

/* Fills from the back, so that no row is overwritten unread. */
void ptq_row_sample_merge(ptq_row_sample *sample, const ptq_row_sample *other)
{
    const size_t width = sample->width;
    size_t own = sample->count, theirs = other->count;

    sample->count = PTQ_MIN(own + theirs, sample->capacity);
    while (theirs) {
        const bool takes_own = own && sample->keys[own - 1] > other->keys[theirs - 1];
        const ptq_row_sample *source = takes_own ? sample : other;
        const size_t from = takes_own ? --own : --theirs, to = own + theirs;

        if (to >= sample->count)
            continue;
        sample->keys[to] = source->keys[from];
        memcpy(sample->rows + to * width, source->rows + from * width, width * sizeof(float));
    }
}

/* A sample read from a file has no room beyond its count. */
static ptq_status make_room(ptq_row_sample *sample, size_t more, ptq_arena *arena, ptq_error *err)
{
    const ptq_row_sample old = *sample;
    const size_t count = PTQ_MIN(old.count + more, old.capacity);

    if (count == old.count)
        return PTQ_OK;
    PTQ_NEW(sample->keys, arena, count, err);
    PTQ_NEW(sample->rows, arena, count * old.width, err);
    sample->count = 0;
    ptq_row_sample_merge(sample, &old);
    return PTQ_OK;
}

static ptq_status make_like(ptq_tensor_stats *stats, const ptq_tensor_stats *other,
                            ptq_arena *arena, ptq_error *err)
{
    stats->channel_axis = other->channel_axis;
    stats->channel_count = other->channel_count;
    PTQ_TRY(ptq_channels_create(stats, arena, err));
    if (other->effective)
        PTQ_NEW(stats->effective, arena, 1, err);
    if (other->logits) {
        PTQ_NEW(stats->logits, arena, 1, err);
        *stats->logits =
            (ptq_row_sample){other->logits->width, .capacity = other->logits->capacity};
    }
    return PTQ_OK;
}

ptq_status ptq_tensor_stats_merge(ptq_tensor_stats *stats, const ptq_tensor_stats *other,
                                  ptq_arena *arena, ptq_error *err)
{
    if (!other->observed)
        return PTQ_OK;
    if (!stats->channels)
        PTQ_TRY(make_like(stats, other, arena, err));
    if (stats->channel_count != other->channel_count || stats->channel_axis != other->channel_axis)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "its statistics are of %zu channels on axis %d, where %zu on axis %d are "
                        "expected; calibrate again",
                        other->channel_count, other->channel_axis, stats->channel_count,
                        stats->channel_axis);

    if (stats->logits && other->logits) {
        PTQ_TRY(make_room(stats->logits, other->logits->count, arena, err));
        ptq_row_sample_merge(stats->logits, other->logits);
    }
    if (stats->effective && other->effective)
        ptq_histogram_merge(stats->effective, other->effective);
    if (!stats->observed || other->shape_sample < stats->shape_sample) {
        stats->shape = other->shape;
        stats->shape_sample = other->shape_sample;
    }
    stats->observed = true;
    stats->unbounded |= other->unbounded;
    stats->not_finite |= other->not_finite;
    stats->has_tokens |= other->has_tokens;
    stats->positions += other->positions;
    for (size_t c = 0; c < stats->channel_count; c++)
        merge_channel(&stats->channels[c], &other->channels[c]);
    ptq_histogram_merge(&stats->histogram, &other->histogram);
    return PTQ_OK;
}

ptq_status ptq_named_statistics_entry(ptq_named_statistics *named, const char *name,
                                      size_t likely_place, ptq_observed_tensor **entry,
                                      ptq_error *err)
{
    const size_t count = named->entries.count;

    for (size_t i = 0; i < count; i++) {
        *entry = &named->entries.items[(likely_place + i) % count];
        if (strcmp((*entry)->name, name) == 0)
            return PTQ_OK;
    }
    const char *copy = ptq_arena_text(&named->arena, name, strlen(name));
    PTQ_TRY_MEMORY(copy, err);
    PTQ_PUSH(named->entries, &named->arena, err, (ptq_observed_tensor){.name = copy});
    *entry = &named->entries.items[count];
    return PTQ_OK;
}

ptq_status ptq_named_statistics_merge(ptq_named_statistics *named,
                                      const ptq_named_statistics *other, ptq_error *err)
{
    for (size_t i = 0; i < other->entries.count; i++) {
        const ptq_observed_tensor *added = &other->entries.items[i];
        ptq_observed_tensor *entry;

        PTQ_TRY(ptq_named_statistics_entry(named, added->name, i, &entry, err));
        if (!added->stats)
            continue;
        if (!entry->stats)
            PTQ_NEW(entry->stats, &named->arena, 1, err);
        PTQ_TRY_AT(ptq_tensor_stats_merge(entry->stats, added->stats, &named->arena, err), err,
                   "tensor '%s'", added->name);
    }
    return PTQ_OK;
}

typedef struct part {
    const char *path;
    ptq_span span;
} part;

typedef PTQ_LIST(part) part_list;

static bool have_same_names(const ptq_named_statistics *a, const ptq_named_statistics *b)
{
    for (size_t i = 0; i < a->entries.count && i < b->entries.count; i++)
        if (strcmp(a->entries.items[i].name, b->entries.items[i].name) != 0)
            return false;
    return a->entries.count == b->entries.count;
}

/* How `other` is foreign to the shards so far, or NULL. */
static const char *difference(const ptq_named_statistics *named, const ptq_named_statistics *other)
{
    const ptq_provenance *a = &named->provenance, *b = &other->provenance;
    const ptq_digest unknown = {0};

    if (!ptq_digest_equal(a->model, b->model) || !a->shard.count != !b->shard.count)
        return "another model";
    if (!a->shard.count)
        return NULL;
    if (!ptq_digest_equal(a->running, b->running))
        return "another signature, state or float type";
    if (a->samples != b->samples)
        return "another number of samples";
    if (!ptq_digest_equal(a->data, b->data) && !ptq_digest_equal(a->data, unknown) &&
        !ptq_digest_equal(b->data, unknown))
        return "other data or preprocessing";
    return have_same_names(named, other) ? NULL : "another release";
}

static ptq_status add_shard(ptq_named_statistics *named, const ptq_named_statistics *other,
                            const char *first_path, ptq_error *err)
{
    const char *foreign = difference(named, other);
    ptq_provenance *provenance = &named->provenance;

    if (foreign)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it comes from %s than %s; calibrate every shard with the same config",
                        foreign, first_path);
    if (ptq_digest_equal(provenance->data, (ptq_digest){0}))
        provenance->data = other->provenance.data;
    if (!provenance->shard.count)
        provenance->samples += other->provenance.samples;
    return ptq_named_statistics_merge(named, other, err);
}

static int by_start(const void *a, const void *b)
{
    return ptq_shard_compare(((const part *)a)->span.from, ((const part *)b)->span.from);
}

static ptq_shard in_lowest_terms(ptq_shard shard)
{
    uint32_t divisor = shard.count;

    for (uint32_t rest = shard.index; rest;) {
        const uint32_t next = divisor % rest;

        divisor = rest;
        rest = next;
    }
    return (ptq_shard){shard.index / divisor, shard.count / divisor};
}

static ptq_status list_parts(const ptq_named_statistics *named, const char *path, ptq_arena *arena,
                             part_list *parts, ptq_error *err)
{
    const ptq_shard shard = named->provenance.shard;

    for (size_t i = 0; i < named->spans.count; i++)
        PTQ_PUSH(*parts, arena, err, (part){path, named->spans.items[i]});
    if (!named->spans.count && shard.count)
        PTQ_PUSH(*parts, arena, err, (part){path, {shard, {shard.index + 1, shard.count}}});
    return PTQ_OK;
}

/* Neighbours are joined and fractions reduced, so that the way of merging leaves no trace. */
static ptq_status join_parts(ptq_named_statistics *named, part *parts, size_t count, ptq_error *err)
{
    qsort(parts, count, sizeof *parts, by_start);
    named->spans.count = 0;
    for (size_t i = 0; i < count; i++) {
        const ptq_span span = {in_lowest_terms(parts[i].span.from),
                               in_lowest_terms(parts[i].span.to)};
        const int order = i ? ptq_shard_compare(parts[i - 1].span.to, span.from) : -1;

        if (order > 0)
            return ptq_fail(err, PTQ_ERR_DATA, "%s: it repeats samples of %s; name each shard once",
                            parts[i].path, parts[i - 1].path);
        if (order == 0)
            named->spans.items[named->spans.count - 1].to = span.to;
        else
            PTQ_PUSH(named->spans, &named->arena, err, span);
    }

    const ptq_span first = named->spans.items[0];
    const bool whole = !first.from.index && first.to.index == first.to.count;
    named->provenance.shard = (ptq_shard){!whole, 1};
    if (whole)
        named->spans.count = 0;
    return PTQ_OK;
}

static ptq_status add_file(ptq_named_statistics *named, const char *first_path, const char *path,
                           ptq_named_statistics *other, part_list *parts, ptq_error *err)
{
    PTQ_TRY(ptq_named_statistics_load(other, path, err));
    PTQ_TRY_AT(add_shard(named, other, first_path, err), err, "%s", path);
    return list_parts(other, path, &named->arena, parts, err);
}

ptq_status ptq_named_statistics_merge_files(ptq_named_statistics *named, const char *const *paths,
                                            size_t count, ptq_error *err)
{
    part_list parts = {0};

    if (!count)
        return ptq_fail(err, PTQ_ERR_USAGE, "there is nothing to merge; name statistics files");
    PTQ_TRY(ptq_named_statistics_load(named, paths[0], err));
    PTQ_TRY(list_parts(named, paths[0], &named->arena, &parts, err));
    for (size_t i = 1; i < count; i++) {
        ptq_named_statistics other = {0};
        const ptq_status status = add_file(named, paths[0], paths[i], &other, &parts, err);

        ptq_arena_free(&other.arena);
        PTQ_TRY(status);
    }
    return parts.count ? join_parts(named, parts.items, parts.count, err) : PTQ_OK;
}

ptq_status ptq_named_statistics_require_whole(const ptq_named_statistics *named, ptq_error *err)
{
    const ptq_shard shard = named->provenance.shard;
    const ptq_span *spans = named->spans.items;

    if (shard.count != 1)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is only shard %" PRIu32 "/%" PRIu32
                        "; join all the shards with 'quantize merge'",
                        shard.index, shard.count);
    if (!named->spans.count)
        return PTQ_OK;

    const ptq_shard end = {1, 1};
    const ptq_span gap =
        spans[0].from.index ? (ptq_span){{0, 1}, spans[0].from}
                            : (ptq_span){spans[0].to, named->spans.count > 1 ? spans[1].from : end};
    return ptq_fail(err, PTQ_ERR_DATA,
                    "it lacks the shards from %" PRIu32 "/%" PRIu32 " up to %" PRIu32 "/%" PRIu32
                    " of the samples; join all the shards with 'quantize merge'",
                    gap.from.index, gap.from.count, gap.to.index, gap.to.count);
}
