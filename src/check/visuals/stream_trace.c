#include "check/visuals/stream_trace.h"

#include <math.h>

enum { MOST_TRACES = 4, MOST_POINTS = 256 };

static ptq_status add_point(const ptq_trial *trial, const ptq_output_records *records, size_t first,
                            size_t end, ptq_arena *arena, ptq_stream_trace *trace, ptq_error *err)
{
    ptq_trace_point point = {trial->chosen[first], .lowest_db = INFINITY};
    size_t worst = 0, count = 0;

    for (size_t turn = first; turn < end; turn++) {
        const double db = ptq_sample_sqnr_db(records, turn);

        point.wrong_decisions += (uint64_t)ptq_sample_wrong_decisions(records, turn);
        for (size_t i = trial->chosen[turn]; turn && i > trial->chosen[turn - 1]; i--)
            point.restarts |= ptq_samples_starts_stream(trial->samples, i);
        if (isnan(db))
            continue;
        point.mean_db += (db - point.mean_db) / (double)++count;
        worst = db < point.lowest_db ? turn : worst;
        point.lowest_db = fmin(point.lowest_db, db);
    }
    if (!count)
        return PTQ_OK;
    PTQ_TRY_MEMORY(point.worst = ptq_samples_name(trial->samples, trial->chosen[worst], arena),
                   err);
    PTQ_PUSH(trace->points, arena, err, point);
    return PTQ_OK;
}

static ptq_status add_trace(const ptq_trial *trial, const ptq_comparison *comparison, size_t output,
                            ptq_arena *arena, ptq_stream_traces *traces, ptq_error *err)
{
    const size_t count = trial->chosen_count, run = ptq_divide_up(count, MOST_POINTS);
    ptq_stream_trace trace = {
        .output =
            ptq_arena_printf(arena, "%s", trial->reference.graph->outputs.items[output]->name)};

    PTQ_TRY_MEMORY(trace.output, err);
    for (size_t first = 0; first < count; first += run)
        PTQ_TRY(add_point(trial, &comparison->outputs[output], first, PTQ_MIN(first + run, count),
                          arena, &trace, err));
    if (trace.points.count > 1)
        PTQ_PUSH(*traces, arena, err, trace);
    return PTQ_OK;
}

ptq_status ptq_trace_streams(const ptq_trial *trial, const ptq_comparison *comparison,
                             ptq_arena *arena, ptq_stream_traces *traces, ptq_error *err)
{
    for (size_t i = 0; i < trial->reference.graph->outputs.count && traces->count < MOST_TRACES;
         i++)
        PTQ_TRY(add_trace(trial, comparison, i, arena, traces, err));
    return PTQ_OK;
}
