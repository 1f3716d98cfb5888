#include "job/micro/flash.h"

#include "config/tuning.h"
#include "formats/footprint.h"
#include "job/precision/precision.h"
#include "search/mix_rules.h"

#include <math.h>

typedef struct saving {
    ptq_pipeline *p;
    const ptq_options *options; /* of the result so far */
    ptq_report before;          /* its lists stay in the report's arena */
    ptq_mix_problem problem;
} saving;

static int8_t code_of(float weight, float scale)
{
    return (int8_t)fmaxf(fminf(rintf(weight / scale), INT8_MAX), -INT8_MAX);
}

/* Rounds the weights to nearest, with the scales that they have and with the largest of those. */
static ptq_status compare_codes(const ptq_layer *layer, const ptq_qtype *type, ptq_arena *scratch,
                                double *saved, ptq_error *err)
{
    const size_t count = layer->rows * layer->columns;
    int8_t *by_channel, *by_layer;
    float *rows, largest = 0;

    PTQ_TRY(ptq_layer_read_rows(layer, scratch, &rows, err));
    PTQ_NEW(by_channel, scratch, count, err);
    PTQ_NEW(by_layer, scratch, count, err);
    for (size_t i = 0; i < type->count; i++)
        largest = fmaxf(largest, type->scales[i]);
    for (size_t i = 0; i < count; i++) {
        by_channel[i] = code_of(rows[i], type->scales[i / layer->columns]);
        by_layer[i] = code_of(rows[i], largest);
    }
    *saved = ptq_entropy_bytes((ptq_bytes){(const uint8_t *)by_channel, count}) -
             ptq_entropy_bytes((ptq_bytes){(const uint8_t *)by_layer, count});
    return PTQ_OK;
}

/* In bytes; 0 for a node that is no layer with a scale for each channel. */
static ptq_status predict_saving(const ptq_plan *plan, ptq_node *node, double *saved,
                                 ptq_error *err)
{
    const ptq_qmatrix *weights = ptq_plan_of(plan, node)->weights;
    ptq_arena scratch = {0};
    ptq_layer layer;

    *saved = 0;
    if (!weights || !ptq_layer_find(node, &layer) || weights->type.count != layer.rows)
        return PTQ_OK;

    const ptq_status status = compare_codes(&layer, &weights->type, &scratch, saved, err);
    ptq_arena_free(&scratch);
    return status;
}

/* Small layers, such as depthwise ones, are left out: they would lose much for a few bytes. */
static ptq_status choose_layers(const saving *s, double flash, ptq_mix *mix, double *saved,
                                ptq_error *err)
{
    const ptq_plan *plan = &s->p->result.choice.best.plan;

    PTQ_EACH_NODE (node, plan->graph) {
        const size_t index = ptq_mix_unit_named(&s->problem, node);
        const ptq_mix_unit *unit = index == PTQ_NO_UNIT ? NULL : &s->problem.units.items[index];
        double bytes;

        if (!unit || !unit->options.items[unit->options.count - 1].precision.one_scale)
            continue;
        PTQ_TRY(predict_saving(plan, node, &bytes, err));
        if (bytes < ptq_least_saving_of_a_layer * flash)
            continue;
        mix[index] = unit->options.count - 1;
        *saved += bytes;
    }
    return PTQ_OK;
}

static ptq_status find_flash(const ptq_pipeline *p, double *bytes, ptq_error *err)
{
    const ptq_loaded *file = &p->result.checked.loaded;
    ptq_footprint footprint;

    PTQ_TRY(ptq_model_footprint(file->model, file->target, &footprint, err));
    *bytes = footprint.compressed_bytes;
    return PTQ_OK;
}

/* Repeats the job, and adds the result to the mixes that were considered. */
static ptq_status make_with(saving *s, const ptq_options *options, bool *passes, ptq_error *err)
{
    ptq_pipeline *p = s->p;
    ptq_report *report = p->job.report;
    ptq_try outcome = {0};

    PTQ_NEW(outcome.excess, &p->arena, ptq_measure_count(&p->data), err);
    PTQ_TRY(ptq_pipeline_restart(p, options, err));
    PTQ_TRY(ptq_pipeline_calibrate(p, err));
    PTQ_TRY(ptq_pipeline_make_result(p, err));

    ptq_mix_report made = ptq_judge_try(&p->job, &p->data, &p->result.checked, &outcome);
    made.chosen = true;
    s->before.mixes.items[s->before.mixes.count - 1].chosen = false;
    PTQ_PUSH(s->before.mixes, &report->arena, err, made);
    report->mixes = s->before.mixes;
    report->rules = s->before.rules;
    for (size_t i = s->options->rules.count; i < options->rules.count; i++) {
        ptq_rule_report entry;

        PTQ_TRY(ptq_rule_to_report(&options->rules.items[i], report, &entry, err));
        PTQ_PUSH(report->rules, &report->arena, err, entry);
    }
    *passes = outcome.passes && (report->passed || !s->before.passed);
    return PTQ_OK;
}

static ptq_status save_flash(saving *s, ptq_error *err)
{
    ptq_pipeline *p = s->p;
    double flash, smaller, predicted = 0;
    ptq_options *options;
    ptq_mix *mix;
    bool passes;

    PTQ_TRY(find_flash(p, &flash, err));
    PTQ_TRY(ptq_list_budgeted(&p->job, &p->data, &p->result.calibrated, &s->problem, err));
    PTQ_NEW(mix, &s->problem.arena, s->problem.units.count, err);
    PTQ_TRY(choose_layers(s, flash, mix, &predicted, err));
    if (predicted <= ptq_least_saving * flash)
        return PTQ_OK;
    PTQ_TRY(ptq_options_for_mix(s->options, &s->problem, mix, p->source.graph,
                                p->source.loaded.target, &p->arena, &options, err));
    PTQ_TRY(make_with(s, options, &passes, err));
    PTQ_TRY(find_flash(p, &smaller, err));
    /* Equalizing the channels may have undone the saving. */
    if (passes && flash - smaller > ptq_least_saving * flash / 2)
        return PTQ_OK;
    return make_with(s, s->options, &passes, err);
}

ptq_status ptq_pipeline_save_flash(ptq_pipeline *p, ptq_error *err)
{
    const ptq_mix_reports *mixes = &p->job.report->mixes;

    if (!p->source.loaded.target->compresses_weights || !p->data.chooses || !mixes->count ||
        mixes->items[mixes->count - 1].margin_db < ptq_margin_for_one_scale_db)
        return PTQ_OK;

    saving s = {p, p->job.options, .before = *p->job.report};
    const ptq_status status = save_flash(&s, err);
    ptq_arena_free(&s.problem.arena);
    return status;
}
