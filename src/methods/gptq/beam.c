/* GPTQ takes the nearest code at each place and never looks back. A beam search keeps the best few
 * paths through the codes on both sides, so a cheap early error can avoid a dear later one. */
#include "methods/gptq/panel.h"

#include "methods/gptq/fit.h"

#include <math.h>
#include <string.h>

enum { BATCH = PTQ_PANEL_BATCH, PATHS = 32 };
/* Of the row's own scale. A narrow layer tries them all. */
static const float widenings[] = {1, 0.96F, 1.04F, 0.92F};
static const float unreached = 1e30F;

/* The paths of one row and scale. */
typedef struct beam {
    size_t row;
    float scale;
    float losses[PATHS];
} beam;

/* Its matrices have a run of `width` for each place, in which the beams stand side by side. */
typedef struct search {
    const ptq_panel *panel;
    size_t beam_count, width;
    beam *beams;
    float *errors;
    float *feedback; /* for one batch */
} search;

/* One beam's way through one batch. Each place lists its paths anew, the best first. */
typedef struct batch {
    size_t first, count;
    float feedback[BATCH][PATHS], errors[BATCH][PATHS];
    uint8_t parents[BATCH][PATHS];
} batch;

/* Losses are not negative, so their bits have their order. The lowest bits break ties. */
static void pick_best(const float *losses, uint8_t *picked)
{
    int32_t keys[2 * PATHS];

    memcpy(keys, losses, sizeof keys);
    for (int32_t i = 0; i < 2 * PATHS; i++)
        keys[i] = (keys[i] & (INT32_MAX - (2 * PATHS - 1))) | i;
    for (int32_t i = 0; i < 2 * PATHS; i++) {
        int32_t rank = 0;

        for (int32_t j = 0; j < 2 * PATHS; j++)
            rank += keys[j] < keys[i];
        if (rank < PATHS)
            picked[rank] = (uint8_t)i;
    }
}

static void extend_paths(const ptq_panel *p, beam *b, batch *t, size_t at)
{
    const size_t place = t->first + at;
    const float *row = p->hessian->lower + place * p->hessian->size + t->first, pivot = row[at];
    const float weight = p->weights[place * p->width + b->row], zero = p->zeros[b->row];
    const float least = (float)p->problem->grid.min, most = (float)p->problem->grid.max - 1;
    float errors[2 * PATHS], losses[2 * PATHS];
    uint8_t picked[PATHS];

    for (size_t i = 0; i < PATHS; i++) {
        const float steps = (weight + t->feedback[at][i] / pivot) / b->scale + zero - 0.5F;
        const float below = ptq_round_small(PTQ_MIN(PTQ_MAX(steps, least), most));

        errors[i] = weight - (below - zero) * b->scale;
        errors[PATHS + i] = errors[i] - b->scale;
    }
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < PATHS; i++) {
            const float term = t->feedback[at][i] + pivot * errors[side * PATHS + i];

            losses[side * PATHS + i] = b->losses[i] + term * term;
        }
    pick_best(losses, picked);
    for (size_t i = 0; i < PATHS; i++) {
        t->parents[at][i] = picked[i] % PATHS;
        t->errors[at][i] = errors[picked[i]];
        b->losses[i] = losses[picked[i]];
    }
    for (size_t next = 0; next < at; next++) {
        float inherited[PATHS];

        for (size_t i = 0; i < PATHS; i++)
            inherited[i] = t->feedback[next][t->parents[at][i]];
        for (size_t i = 0; i < PATHS; i++)
            t->feedback[next][i] = inherited[i] + row[next] * t->errors[at][i];
    }
}

/* Gives each surviving path its errors in the batch, and those of its ancestor before. */
static void trace_paths(const search *s, const batch *t, float *errors)
{
    uint8_t paths[PATHS];

    for (size_t i = 0; i < PATHS; i++)
        paths[i] = (uint8_t)i;
    for (size_t at = 0; at < t->count; at++)
        for (size_t i = 0; i < PATHS; i++) {
            errors[(t->first + at) * s->width + i] = t->errors[at][paths[i]];
            paths[i] = t->parents[at][paths[i]];
        }
    for (size_t place = t->first + t->count; place < s->panel->hessian->size; place++) {
        float *run = errors + place * s->width, before[PATHS];

        memcpy(before, run, sizeof before);
        for (size_t i = 0; i < PATHS; i++)
            run[i] = before[paths[i]];
    }
}

static ptq_status run_batch(const search *s, size_t first, size_t end, ptq_error *err)
{
    const ptq_hessian *h = s->panel->hessian;
    batch t = {first, .count = end - first};

    if (end < h->size)
        PTQ_TRY(ptq_multiply_strided(
            h->kernels,
            (ptq_strided_product){t.count, s->width, h->size - end,
                                  ptq_columns_at(h->lower + end * h->size + first, h->size),
                                  ptq_rows_at(s->errors + end * s->width, s->width),
                                  .out = s->feedback},
            err));
    for (size_t i = 0; i < s->beam_count; i++) {
        for (size_t at = 0; at < t.count; at++)
            memcpy(t.feedback[at], s->feedback + at * s->width + i * PATHS, sizeof t.feedback[at]);
        for (size_t at = t.count; at-- > 0;)
            extend_paths(s->panel, &s->beams[i], &t, at);
        trace_paths(s, &t, s->errors + i * PATHS);
    }
    return ptq_pool_poll(s->panel->problem->pool, err);
}

static void offer_best_path(const search *s, size_t index)
{
    const ptq_panel *p = s->panel;
    const beam *b = &s->beams[index];

    if (!(b->losses[0] < fminf(p->losses[b->row], unreached)))
        return;
    p->losses[b->row] = b->losses[0];
    p->scales[b->row] = b->scale;
    for (size_t place = 0, at = b->row; place < p->hessian->size; place++, at += p->width) {
        p->errors[at] = s->errors[place * s->width + index * PATHS];
        p->codes[at] = rintf((p->weights[at] - p->errors[at]) / b->scale + p->zeros[b->row]);
    }
}

ptq_status ptq_beam_search(const ptq_panel *panel, ptq_arena *arena, ptq_error *err)
{
    const size_t size = panel->hessian->size;
    const size_t count = panel->width * (size <= PTQ_NARROW_LAYER ? PTQ_COUNT(widenings) : 1);
    search s = {panel, count, .width = count * PATHS};

    PTQ_NEW(s.beams, arena, count, err);
    PTQ_NEW(s.errors, arena, size * s.width, err);
    PTQ_NEW(s.feedback, arena, BATCH * s.width, err);
    for (size_t i = 0; i < count; i++) {
        const size_t row = i % panel->width;
        const float scale = panel->scales[row] * widenings[i / panel->width];

        s.beams[i] = (beam){row, .scale = ptq_storable_scale(panel->problem, row, scale)};
        for (size_t path = 1; path < PATHS; path++)
            s.beams[i].losses[path] = unreached;
    }
    for (size_t end = size; end > 0; end -= PTQ_MIN(end, (size_t)BATCH))
        PTQ_TRY(run_batch(&s, end - PTQ_MIN(end, (size_t)BATCH), end, err));
    for (size_t i = 0; i < count; i++)
        offer_best_path(&s, i);
    return PTQ_OK;
}
