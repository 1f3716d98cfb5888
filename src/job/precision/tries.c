/* The tries that a choice of precision takes. Each is a whole job under the rules of one mix, so
 * the rules that are found give the same bytes again. */
#include "config/tuning.h"
#include "job/pipeline.h"
#include "job/precision/precision.h"
#include "search/mix_rules.h"

typedef struct chooser {
    ptq_pipeline *p;
    ptq_job given; /* with the options before any choice */
    ptq_mix_problem problem;
    ptq_mix_reports tried; /* in the report's arena */
} chooser;

static ptq_status calibrate_with(ptq_pipeline *p, const ptq_options *options, ptq_error *err)
{
    PTQ_TRY(ptq_pipeline_restart(p, options, err));
    return ptq_pipeline_calibrate(p, err);
}

static ptq_status make_mix(chooser *c, const ptq_mix *mix, ptq_error *err)
{
    ptq_pipeline *p = c->p;
    const bool is_fresh = p->job.options == c->given.options && !p->result.staging.folder[0];
    ptq_options *options;

    PTQ_TRY(ptq_options_for_mix(c->given.options, &c->problem, mix, p->source.graph,
                                p->source.loaded.target, &p->arena, &options, err));
    if (!is_fresh || options->rules.count > c->given.options->rules.count)
        PTQ_TRY(calibrate_with(p, options, err));
    return ptq_pipeline_make_result(p, err);
}

static ptq_status judge(chooser *c, ptq_try *outcome, ptq_error *err)
{
    const ptq_pipeline *p = c->p;

    PTQ_PUSH(c->tried, &p->job.report->arena, err,
             ptq_judge_try(&p->job, &p->data, &p->result.checked, outcome));
    return PTQ_OK;
}

static ptq_status try_mix(void *context, const ptq_mix *mix, ptq_try *outcome, ptq_error *err)
{
    chooser *c = context;
    const ptq_status status = make_mix(c, mix, err);

    /* A mix that the format cannot hold, or settings that do not go with the new types. */
    if (mix != c->problem.tried && (status == PTQ_ERR_MODEL || status == PTQ_ERR_CONFIG))
        return PTQ_OK;
    return status == PTQ_OK ? judge(c, outcome, err) : status;
}

static ptq_status search(chooser *c, ptq_error *err)
{
    ptq_pipeline *p = c->p;
    ptq_try outcome = {0};

    PTQ_NEW(outcome.excess, &p->arena, ptq_measure_count(&p->data), err);
    PTQ_TRY(judge(c, &outcome, err));
    if (outcome.passes)
        return PTQ_OK;
    ptq_arena_free(&c->problem.arena);
    PTQ_TRY(ptq_measure_mixes(&c->given, &p->data, &p->result.choice.best, &p->result.checked,
                              &outcome, &c->problem, err));
    PTQ_TRY(
        ptq_search_precision(&(ptq_search_task){&c->problem, &outcome,
                                                p->data.chooses ? ptq_least_saving : 0, try_mix, c},
                             err));
    p->job.report->searched = !p->data.chooses;
    ptq_judge_try(&p->job, &p->data, &p->result.checked, &outcome);
    return outcome.meets ? PTQ_OK : ptq_warn_of_failed_search(&p->job, &p->data, err);
}

static ptq_status reach_floor(chooser *c, ptq_error *err)
{
    ptq_pipeline *p = c->p;
    ptq_mix *fastest;

    PTQ_TRY(ptq_pipeline_calibrate(p, err));
    PTQ_TRY(
        ptq_find_fastest_mix(&p->job, &p->data, &p->result.calibrated, &c->problem, &fastest, err));
    PTQ_TRY(make_mix(c, fastest, err));
    return search(c, err);
}

static ptq_status fill_budget(chooser *c, ptq_error *err)
{
    ptq_pipeline *p = c->p;
    const ptq_options *given = c->given.options;
    ptq_budget budget = {&c->given, &p->data, &p->result.calibrated, .problem = &c->problem};
    ptq_options *options;
    ptq_try outcome;

    if (p->source.qat)
        return ptq_fail(
            err, PTQ_ERR_CONFIG,
            "%s: training has chosen this model's types, so no budget can; leave it out, "
            "or require size_bytes",
            given->model);
    PTQ_NEW(options, &p->arena, 1, err);
    PTQ_NEW(outcome.excess, &p->arena, ptq_measure_count(&p->data), err);
    PTQ_TRY(ptq_options_with_precision(given,
                                       ptq_budgeted_activations(given, p->source.loaded.target),
                                       false, &p->arena, options, err));
    PTQ_TRY(calibrate_with(p, options, err));
    PTQ_TRY(ptq_list_budgeted(&c->given, &p->data, budget.start, &c->problem, err));
    PTQ_TRY(ptq_budget_start(&budget, err));
    PTQ_TRY(ptq_model_is_decoder(p->source.loaded.model)
                ? ptq_measure_checkpoint(&budget, err)
                : ptq_measure_budgeted(&c->given, &p->data, budget.start, &c->problem, err));
    PTQ_TRY(ptq_budget_fill(&budget, err));
    PTQ_TRY(make_mix(c, budget.mix, err));
    while (ptq_bytes_to_spare(given, &p->result.checked.loaded) < 0) {
        PTQ_TRY(ptq_budget_give_way(&budget, -ptq_bytes_to_spare(given, &p->result.checked.loaded),
                                    err));
        PTQ_TRY(make_mix(c, budget.mix, err));
    }
    PTQ_TRY(ptq_budget_list_others(&budget,
                                   ptq_judge_try(&p->job, &p->data, &p->result.checked, &outcome),
                                   p->job.report, &c->tried, err));
    return judge(c, &outcome, err);
}

static ptq_status choose(chooser *c, ptq_error *err)
{
    ptq_pipeline *p = c->p;

    if (ptq_options_have_budget(c->given.options))
        return fill_budget(c, err);
    if (p->data.chooses)
        return reach_floor(c, err);
    PTQ_TRY(ptq_pipeline_calibrate(p, err));
    PTQ_TRY(ptq_pipeline_make_result(p, err));
    if (p->job.report->check_samples && c->given.options->check.on_miss == PTQ_ON_MISS_SEARCH)
        return search(c, err);
    return PTQ_OK;
}

static ptq_status report_choice(const chooser *c, ptq_error *err)
{
    const ptq_options *options = c->p->job.options;
    ptq_report *report = c->given.report;

    report->mixes = c->tried;
    if (report->mixes.count)
        report->mixes.items[report->mixes.count - 1].chosen = true;
    for (size_t i = c->given.options->rules.count; i < options->rules.count; i++) {
        ptq_rule_report entry;

        PTQ_TRY(ptq_rule_to_report(&options->rules.items[i], report, &entry, err));
        PTQ_PUSH(report->rules, &report->arena, err, entry);
    }
    return PTQ_OK;
}

ptq_status ptq_pipeline_choose(ptq_pipeline *p, ptq_error *err)
{
    chooser c = {p, .given = p->job};
    const ptq_status status = choose(&c, err);

    ptq_arena_free(&c.problem.arena);
    return status == PTQ_OK ? report_choice(&c, err) : status;
}
