#include "check/metrics/metrics.h"

#include "base/sizes.h"

#include <math.h>

#define ADDRESS(name) &ptq_##name##_metric,
static const ptq_metric *const metrics[] = {PTQ_METRICS(ADDRESS)};

static const ptq_estimate unmeasured = {NAN, {NAN, NAN}};

ptq_status ptq_output_pair_make(const ptq_output_view *view, const ptq_tensor *want,
                                const ptq_tensor *got, ptq_arena *scratch, ptq_output_pair *pair,
                                ptq_error *err)
{
    ptq_tensor scores;

    PTQ_TRY(ptq_scores_of(view, want, scratch, &scores, err));
    *pair = (ptq_output_pair){view, want, .want_decisions = ptq_decisions_of(view, &scores),
                              .scratch = scratch};
    if (!ptq_shape_equal(&want->shape, &got->shape))
        return PTQ_OK;
    PTQ_TRY(ptq_scores_of(view, got, scratch, &scores, err));
    pair->got = got;
    pair->got_decisions = ptq_decisions_of(view, &scores);
    return PTQ_OK;
}

bool ptq_view_has_figure(const ptq_output_view *view, ptq_output_figure figure)
{
    unsigned given = 0;

    for (size_t i = 0; i < PTQ_METRIC_COUNT; i++)
        given |= metrics[i]->gives(view);
    return given >> figure & 1;
}

ptq_status ptq_output_records_create(const ptq_output_view *view, unsigned wanted, size_t samples,
                                     bool of_a_stream, ptq_arena *arena,
                                     ptq_output_records *records, ptq_error *err)
{
    enum { RUNS_OF_A_STREAM = 32 };

    *records = (ptq_output_records){.view = view};
    for (size_t i = 0; i < PTQ_METRIC_COUNT; i++) {
        ptq_records *own = &records->of[i];

        if (!(metrics[i]->gives(view) & wanted))
            continue;
        own->count = samples;
        own->run = of_a_stream ? ptq_divide_up(samples, RUNS_OF_A_STREAM) : 1;
        PTQ_NEW(own->items, arena, samples, err);
        if (metrics[i]->keeps_vectors)
            PTQ_NEW(own->kept, arena, PTQ_MOST_KEPT, err);
    }
    return PTQ_OK;
}

ptq_status ptq_output_records_add(const ptq_output_records *records, size_t sample,
                                  ptq_output_pair *pair, ptq_arena *arena, ptq_error *err)
{
    if (records->of[PTQ_METRIC_agreement].items) {
        PTQ_TRY(ptq_decisions_settle(&pair->want_decisions, pair->scratch, err));
        if (pair->got)
            PTQ_TRY(ptq_decisions_settle(&pair->got_decisions, pair->scratch, err));
    }
    for (size_t i = 0; i < PTQ_METRIC_COUNT; i++) {
        const ptq_records *own = &records->of[i];
        const size_t every = ptq_divide_up(own->count, PTQ_MOST_KEPT);

        if (own->kept)
            PTQ_TRY(metrics[i]->keeps_vectors(pair, &own->items[sample],
                                              sample % every ? NULL : &own->kept[sample / every],
                                              arena, err));
        else if (own->items)
            own->items[sample] = metrics[i]->measure(pair);
    }
    return PTQ_OK;
}

ptq_output_figures ptq_output_figures_of(const ptq_output_records *records)
{
    ptq_output_figures figures = {0};

    for (size_t i = 0; i < PTQ_FIGURE_COUNT; i++)
        figures.of[i] = unmeasured;
    for (size_t i = 0; i < PTQ_METRIC_COUNT; i++)
        if (records->of[i].items)
            metrics[i]->conclude(&records->of[i], &figures);
    for (size_t i = 0; i < PTQ_FIGURE_COUNT; i++)
        if (!ptq_view_has_figure(records->view, i))
            figures.of[i] = unmeasured;
    figures.decides_alike &= records->view->background == PTQ_NO_CLASS;
    return figures;
}

ptq_output_figures ptq_output_figures_of_first(const ptq_output_records *records, size_t count)
{
    ptq_output_records first = {.view = records->view};

    first.of[PTQ_METRIC_sqnr] = records->of[PTQ_METRIC_sqnr];
    first.of[PTQ_METRIC_sqnr].count = PTQ_MIN(first.of[PTQ_METRIC_sqnr].count, count);
    return ptq_output_figures_of(&first);
}

static double sum_of_run(const ptq_records *records, size_t first, size_t length, int term)
{
    double sum = 0;

    for (size_t i = first; i < PTQ_MIN(first + length, records->count); i++)
        sum += records->items[i].terms[term];
    return sum;
}

double ptq_records_sum(const ptq_records *records, int term)
{
    return sum_of_run(records, 0, records->count, term);
}

ptq_estimate ptq_records_share(const ptq_records *records, int hits, int trials)
{
    ptq_clusters clusters = {0};

    for (size_t first = 0; first < records->count; first += records->run)
        ptq_clusters_add(&clusters, (uint64_t)sum_of_run(records, first, records->run, trials),
                         (uint64_t)sum_of_run(records, first, records->run, hits));
    if (!clusters.trials)
        return unmeasured;
    return (ptq_estimate){(double)clusters.hits / (double)clusters.trials,
                          ptq_clusters_interval(&clusters)};
}

ptq_estimate ptq_records_ratio(const ptq_records *records, int numerator, int denominator)
{
    const double total = ptq_records_sum(records, denominator);
    const double ratio = ptq_records_sum(records, numerator) / total;
    double squares = 0, trials = 0;

    if (!(total > 0))
        return unmeasured;
    for (size_t first = 0; first < records->count; first += records->run) {
        const double above = sum_of_run(records, first, records->run, numerator);
        const double below = sum_of_run(records, first, records->run, denominator);

        squares += (above - ratio * below) * (above - ratio * below);
        trials += above != 0 || below != 0;
    }

    const double reach =
        trials < 2 ? NAN
                   : ptq_standard_errors(trials) * sqrt(squares * trials / (trials - 1)) / total;
    return (ptq_estimate){ratio, {ratio - reach, ratio + reach}};
}
