/* Embeddings as a search uses them: one vector for each item of a batch, the mean over its tokens
 * or pixels. Gives their cosine, and the share of each one's nearest neighbours that stay so. */
#include "check/metrics/metrics.h"

#include "base/sizes.h"

#include <math.h>
#include <string.h>

enum { COSINES, ITEMS };
enum { KEPT, COUNTED };

/* With fewer others than twice the neighbours, chance alone would keep most. */
enum { NEIGHBOURS = 10, FEWEST_ITEMS = 2 * NEIGHBOURS + 1 };

static unsigned gives(const ptq_output_view *view)
{
    return view->kind == PTQ_KIND_EMBEDDING ? PTQ_GIVES(POOLED_COSINE) | PTQ_GIVES(NEIGHBOURS_KEPT)
                                            : 0;
}

/* An item's values are [before, width, after], and pooling leaves the width. */
typedef struct layout {
    size_t items, before, width, after;
} layout;

static layout layout_of(const ptq_output_view *view, const ptq_shape *shape)
{
    const int axis = shape->rank + view->axis;

    if (axis < 1)
        return (layout){1, 1, ptq_shape_count(shape), 1};
    return (layout){(size_t)shape->dims[0], ptq_shape_span(shape, 1, axis),
                    (size_t)shape->dims[axis], ptq_shape_span(shape, axis + 1, shape->rank)};
}

/* A sum serves for the mean, since no length counts. Padding is NaN in `want`. */
static void pool(layout l, const float *want, const float *values, float *pooled)
{
    memset(pooled, 0, l.items * l.width * sizeof *pooled);
    for (size_t item = 0, at = 0; item < l.items; item++)
        for (size_t before = 0; before < l.before; before++)
            for (size_t channel = 0; channel < l.width; channel++)
                for (size_t after = 0; after < l.after; after++, at++)
                    pooled[item * l.width + channel] += isnan(want[at]) ? 0 : values[at];
}

static double product(const float *a, const float *b, size_t count)
{
    enum { LANES = 8 }; /* partial sums, so that the loop vectorizes */
    double lanes[LANES] = {0}, sum = 0;
    size_t i = 0;

    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sum += (double)a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

/* Gives the squared length that it had. */
static double normalize(float *vector, size_t count)
{
    const double squared = product(vector, vector, count);

    for (size_t i = 0; squared > 0 && i < count; i++)
        vector[i] = (float)(vector[i] / sqrt(squared));
    return squared;
}

static ptq_status measure(const ptq_output_pair *pair, ptq_record *record, ptq_kept_vectors *kept,
                          ptq_arena *arena, ptq_error *err)
{
    const layout l = layout_of(pair->view, &pair->want->shape);
    float *want, *got;

    if (!pair->got || !ptq_tensor_count(pair->want))
        return PTQ_OK;
    PTQ_NEW(want, kept ? arena : pair->scratch, 2 * l.items * l.width, err);
    got = want + l.items * l.width;
    pool(l, pair->want->data, pair->want->data, want);
    pool(l, pair->want->data, pair->got->data, got);
    for (size_t first = 0; first < l.items * l.width; first += l.width) {
        const double shared = product(want + first, got + first, l.width);
        const double wanted = normalize(want + first, l.width);

        record->terms[COSINES] +=
            (float)ptq_cosine_of(wanted, normalize(got + first, l.width), shared);
        record->terms[ITEMS]++;
    }
    if (kept)
        *kept = (ptq_kept_vectors){want, got, l.items, l.width};
    return PTQ_OK;
}

/* The nearest first; of equals, the earlier. */
static void find_neighbours(const float *const *vectors, size_t count, size_t width, size_t query,
                            size_t *nearest)
{
    double cosines[NEIGHBOURS];
    size_t found = 0;

    for (size_t other = 0; other < count; other++) {
        const double cosine = product(vectors[query], vectors[other], width);
        size_t at = found;

        if (other == query)
            continue;
        for (; at > 0 && cosines[at - 1] < cosine; at--)
            if (at < NEIGHBOURS) {
                cosines[at] = cosines[at - 1];
                nearest[at] = nearest[at - 1];
            }
        if (at < NEIGHBOURS) {
            cosines[at] = cosine;
            nearest[at] = other;
        }
        found = PTQ_MIN(found + 1, (size_t)NEIGHBOURS);
    }
}

static ptq_estimate neighbours_kept(const ptq_kept_vectors *kept)
{
    const float *want[PTQ_MOST_KEPT], *got[PTQ_MOST_KEPT];
    ptq_record shares[PTQ_MOST_KEPT] = {0};
    size_t count = 0, width = 0;

    for (const ptq_kept_vectors *k = kept; k < kept + PTQ_MOST_KEPT; k++)
        for (size_t i = 0; i < k->count && count < PTQ_MOST_KEPT && (!count || k->width == width);
             i++, count++) {
            width = k->width;
            want[count] = k->want + i * width;
            got[count] = k->got + i * width;
        }
    for (size_t query = 0; count >= FEWEST_ITEMS && query < count; query++) {
        size_t before[NEIGHBOURS], after[NEIGHBOURS];

        find_neighbours(want, count, width, query, before);
        find_neighbours(got, count, width, query, after);
        for (size_t i = 0; i < (size_t)NEIGHBOURS * NEIGHBOURS; i++)
            shares[query].terms[KEPT] += (float)(before[i / NEIGHBOURS] == after[i % NEIGHBOURS]);
        shares[query].terms[COUNTED] = NEIGHBOURS;
    }
    return ptq_records_share(&(ptq_records){shares, count, .run = 1}, KEPT, COUNTED);
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    ptq_estimate *cosine = &figures->of[PTQ_OF_POOLED_COSINE];

    *cosine = ptq_records_ratio(records, COSINES, ITEMS);
    cosine->interval.high = cosine->interval.high > 1 ? 1 : cosine->interval.high;
    figures->of[PTQ_OF_NEIGHBOURS_KEPT] = neighbours_kept(records->kept);
}

const ptq_metric ptq_embedding_metric = {gives, .keeps_vectors = measure, .conclude = conclude};
