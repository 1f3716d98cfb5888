/* The search for a site's change of basis. */
#include "config/tuning.h"
#include "exec/tasks.h"
#include "methods/awq/survey.h"

#include <math.h>
#include <stdlib.h>

/* How much of the inputs' spread moves into the weights. */
static const float strengths[] = {0.1F, 0.2F, 0.3F, 0.5F};
enum { STRENGTHS_BEFORE_GPTQ = 3 }; /* which makes up for large inputs by itself */

typedef struct candidate {
    ptq_basis_change change;
    double noise;
} candidate;

typedef struct search {
    ptq_survey survey;
    const ptq_engine *engine;
    ptq_arena arena;
    candidate tried[PTQ_COUNT(strengths) + 1], best;
    bool rounds_input; /* coarsely, in the runtime; GPTQ cannot make up for that */
} search;

static ptq_status measure(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    search *s = (search *)context;
    candidate *c = &s->tried[index];

    return ptq_noise_of_steps(&s->survey,
                              (ptq_basis_change){0, c->change.order, .scales = c->change.scales},
                              scratch, &c->noise, err);
}

static ptq_status try_candidates(search *s, size_t count, ptq_error *err)
{
    PTQ_TRY(ptq_run_tasks(s->engine->pool, count, (ptq_tasks){measure, s}, err));
    for (size_t i = 0; i < count; i++)
        if (s->tried[i].noise < ptq_basis_noise_share * s->best.noise)
            s->best = s->tried[i];
    return PTQ_OK;
}

/* Columns that come from one row of the layer before must have one scale. */
static ptq_status find_scales(search *s, float strength, const float **found, ptq_error *err)
{
    const ptq_survey *v = &s->survey;
    float *scales, *inputs, *weights;

    PTQ_NEW(scales, &s->arena, v->width, err);
    PTQ_NEW(inputs, &s->arena, v->width, err);
    PTQ_NEW(weights, &s->arena, v->width, err);
    for (size_t i = 0; i < v->width; i++) {
        inputs[ptq_site_row(v->site, i)] += v->energies[i];
        weights[ptq_site_row(v->site, i)] += v->weight_energies[i];
    }
    for (size_t i = 0; i < v->width; i++)
        scales[i] = powf(inputs[ptq_site_row(v->site, i)], strength / 2) /
                    powf(weights[ptq_site_row(v->site, i)],
                         PTQ_MIN(1 - strength, ptq_most_weight_evening) / 2);

    const float typical = ptq_geometric_mean(scales, v->width);
    for (size_t i = 0; i < v->width; i++)
        scales[i] = fminf(fmaxf(scales[i] / typical, 1 / ptq_largest_folded_scale),
                          ptq_largest_folded_scale);
    *found = scales;
    return PTQ_OK;
}

static ptq_status try_scales(search *s, size_t rotation, ptq_error *err)
{
    ptq_survey *v = &s->survey;
    const size_t most =
        v->inputs.rows && !s->rounds_input ? STRENGTHS_BEFORE_GPTQ : PTQ_COUNT(strengths);
    const size_t count = v->site->norm || v->site->scaled.node ? most : 0;

    PTQ_TRY(ptq_survey_take(v, rotation, &s->arena, err));
    for (size_t i = 0; i <= count; i++) {
        s->tried[i] = (candidate){.change.rotation = rotation};
        if (i)
            PTQ_TRY(find_scales(s, strengths[i - 1], &s->tried[i].change.scales, err));
    }
    return try_candidates(s, count + 1, err);
}

static int by_key(const void *a, const void *b, void *context)
{
    const float *keys = context;
    const size_t i = *(const size_t *)a, j = *(const size_t *)b;

    return keys[i] != keys[j] ? (keys[i] > keys[j]) - (keys[i] < keys[j]) : (i > j) - (i < j);
}

/* Puts like channels into one block: by their inputs' or their weights' size, after the scales. */
static ptq_status sort_channels(search *s, const float *scales, bool by_inputs, candidate *c,
                                ptq_error *err)
{
    const ptq_survey *v = &s->survey;
    float *keys, *sorted;
    size_t *order;

    PTQ_NEW(keys, &s->arena, v->width, err);
    PTQ_NEW(sorted, &s->arena, v->width, err);
    PTQ_NEW(order, &s->arena, v->width, err);
    for (size_t i = 0; i < v->width; i++) {
        const float square = scales ? scales[i] * scales[i] : 1;

        order[i] = i;
        keys[i] = by_inputs ? v->energies[i] / square : v->weight_energies[i] * square;
    }
    qsort_r(order, v->width, sizeof *order, by_key, keys);
    for (size_t i = 0; scales && i < v->width; i++)
        sorted[i] = scales[order[i]];
    *c = (candidate){.change = {.order = order, .scales = scales ? sorted : NULL}};
    return PTQ_OK;
}

static ptq_status try_orders(search *s, ptq_error *err)
{
    enum { ORDERS = 4 };

    for (size_t i = 0; i < ORDERS; i++)
        PTQ_TRY(sort_channels(s, i / 2 ? s->best.change.scales : NULL, i % 2, &s->tried[i], err));
    return try_candidates(s, ORDERS, err);
}

/* An order or a rotation changes which errors GPTQ can make up for, which the steps do not show. */
static ptq_status confirm(search *s, candidate rival, ptq_error *err)
{
    ptq_basis_change changes[] = {rival.change, s->best.change};
    double errors[PTQ_COUNT(changes)];

    changes[0].rotation = s->survey.rotation; /* which undoes the survey's */
    changes[1].rotation = 0;
    for (size_t i = 0; i < PTQ_COUNT(changes); i++) {
        ptq_arena scratch = {0};
        const ptq_status status =
            ptq_noise_after_fit(&s->survey, changes[i], s->engine, &scratch, &errors[i], err);

        ptq_arena_free(&scratch);
        PTQ_TRY(status);
    }
    s->best = errors[1] < ptq_confirmed_noise_share * errors[0] ? s->best : rival;
    return PTQ_OK;
}

static ptq_status search_site(search *s, ptq_error *err)
{
    const ptq_site *site = s->survey.site;
    const size_t rotation = site->head_size & -site->head_size; /* its largest power of two */

    PTQ_TRY(try_scales(s, 0, err));

    const candidate scaled = s->best;
    if (rotation > 1)
        PTQ_TRY(try_scales(s, rotation, err));
    else if (site->reordered_count)
        PTQ_TRY(try_orders(s, err));
    if (!s->survey.inputs.held || s->best.noise == scaled.noise)
        return PTQ_OK;
    if (s->best.noise < ptq_confirmed_noise_share * scaled.noise)
        return s->rounds_input ? PTQ_OK : confirm(s, scaled, err);
    s->best = scaled;
    return PTQ_OK;
}

ptq_status ptq_choose_basis(const ptq_plan *plan, const ptq_site *site, ptq_site_inputs inputs,
                            const ptq_engine *engine, ptq_arena *arena, ptq_basis_change *best,
                            ptq_error *err)
{
    const size_t width = site->readers->columns;
    search s = {{plan, site, inputs, .width = width},
                engine,
                .best.noise = INFINITY,
                .rounds_input = ptq_plan_of(plan, site->readers->node)->input.type};
    ptq_status status = search_site(&s, err);

    *best = s.best.change;
    if (best->order && !(best->order = ptq_arena_copy(arena, best->order, width * sizeof(size_t))))
        status = ptq_no_memory(err);
    if (best->scales &&
        !(best->scales = ptq_arena_copy(arena, best->scales, width * sizeof(float))))
        status = ptq_no_memory(err);
    ptq_arena_free(&s.arena);
    return status;
}
