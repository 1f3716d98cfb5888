/* The samples that quantization changed most: by their wrong decisions, and then by their SQNR. */
#include "job/check/check.h"

#include <math.h>
#include <stdlib.h>

typedef struct scored_sample {
    size_t index;
    double wrong_decisions, sqnr_db;
} scored_sample;

typedef struct ranking {
    const ptq_trial *trial;
    ptq_report *report;
    scored_sample *samples;
    size_t count;
} ranking;

static int by_sqnr(const void *first, const void *second)
{
    const scored_sample *a = first, *b = second;

    if (a->sqnr_db != b->sqnr_db)
        return a->sqnr_db < b->sqnr_db ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static int by_loss(const void *first, const void *second)
{
    const scored_sample *a = first, *b = second;

    if (a->wrong_decisions != b->wrong_decisions)
        return a->wrong_decisions > b->wrong_decisions ? -1 : 1;
    return by_sqnr(first, second);
}

static ptq_status list_worst(const ranking *r, size_t most, ptq_sample_reports *list,
                             ptq_error *err)
{
    qsort(r->samples, r->count, sizeof *r->samples, by_loss);
    for (const scored_sample *s = r->samples; s < r->samples + PTQ_MIN(r->count, most); s++) {
        const ptq_sample_report sample = {
            ptq_samples_name(r->trial->samples, s->index, &r->report->arena), s->sqnr_db,
            (uint64_t)s->wrong_decisions};

        PTQ_TRY_MEMORY(sample.name, err);
        PTQ_PUSH(*list, &r->report->arena, err, sample);
    }
    return PTQ_OK;
}

static ptq_status rank(ranking *r, const ptq_comparison *comparison, ptq_error *err)
{
    enum { FOR_AN_OUTPUT = 5, FOR_THE_MODEL = 10 };
    const size_t *chosen = r->trial->chosen, outputs = r->report->outputs.count;

    for (size_t i = 0; i < outputs; i++) {
        r->count = 0;
        for (size_t turn = 0; turn < r->trial->chosen_count; turn++) {
            const scored_sample own = {chosen[turn],
                                       ptq_sample_wrong_decisions(&comparison->outputs[i], turn),
                                       ptq_sample_sqnr_db(&comparison->outputs[i], turn)};

            if (!isnan(own.sqnr_db))
                r->samples[r->count++] = own;
        }
        PTQ_TRY(list_worst(r, FOR_AN_OUTPUT, &r->report->outputs.items[i].worst_samples, err));
    }
    for (r->count = 0; r->count < r->trial->chosen_count; r->count++) {
        scored_sample *own = &r->samples[r->count];

        *own = (scored_sample){chosen[r->count], 0,
                               ptq_comparison_sample_db(comparison, outputs, r->count)};
        for (size_t i = 0; i < outputs; i++)
            own->wrong_decisions += ptq_sample_wrong_decisions(&comparison->outputs[i], r->count);
    }
    qsort(r->samples, r->count, sizeof *r->samples, by_sqnr);
    r->report->study.median_sample_db = r->samples[r->count / 2].sqnr_db;
    return list_worst(r, FOR_THE_MODEL, &r->report->study.samples, err);
}

ptq_status ptq_list_worst_samples(const ptq_job *job, const ptq_trial *trial,
                                  const ptq_comparison *comparison, ptq_error *err)
{
    ranking r = {trial, job->report, .samples = calloc(trial->chosen_count, sizeof *r.samples)};
    const ptq_status status = r.samples ? rank(&r, comparison, err) : ptq_no_memory(err);

    free(r.samples);
    return status;
}
