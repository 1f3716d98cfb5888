/* The floor, and by how much a try misses it or the job's requirements. */
#include "config/tuning.h"
#include "job/check/check.h"
#include "job/precision/precision.h"
#include "report/findings.h"
#include "report/text.h"

#include <math.h>
#include <string.h>

/* Logits that are stored as codes are clipped on purpose. */
static ptq_output_figure floor_sqnr(const ptq_job *job, const ptq_data *data,
                                    const ptq_output_view *view)
{
    const bool as_codes =
        data->model->target->integer_only || job->options->interface == PTQ_INTERFACE_INTEGER;

    return as_codes && view->logits && view->rule == PTQ_OVER_THRESHOLD ? PTQ_OF_TASK_SQNR
                                                                        : PTQ_OF_SQNR;
}

/* What the floor asks of a figure at one output, or the requirement that takes its place. NAN for
 * nothing. */
static double floor_of(const ptq_job *job, const ptq_data *data, const ptq_output_view *view,
                       size_t output, ptq_output_figure figure)
{
    enum { FEWEST_VALUES = 8 }; /* fewer are often all near 0 by chance, and then no quiet sample */
    const ptq_value *value = data->model->model->graph->outputs.items[output];
    const char *name = value->name;
    const double required = ptq_required_of(job->options, name, figure);
    const bool is_share = figure == PTQ_OF_DECISIONS_KEPT ||
                          (figure == PTQ_OF_DETECTIONS_KEPT && view->has_chosen_rows);
    const bool is_low = figure == PTQ_OF_LOW_SQNR && !view->rule && !view->has_chosen_rows &&
                        view->values >= FEWEST_VALUES;

    if (!data->chooses || view->is_state || !ptq_view_has_figure(view, figure))
        return NAN;
    if (!isnan(required) && (is_share || figure == PTQ_OF_SQNR || figure == PTQ_OF_LOW_SQNR))
        return is_share && required == 0 ? NAN : required;
    /* Indices, as of chosen rows, change places under any noise. */
    if (!view->rule && !ptq_dtypes[value->type ? value->type : PTQ_F32].is_float)
        return NAN;
    if (is_low) /* a stream's frames are no samples of their own, and many are silent */
        return fmin(data->trial.state_sources ? ptq_floor_of_frames_db : ptq_floor_db,
                    ptq_required_of(job->options, name, PTQ_OF_SQNR));
    if (is_share)
        return ptq_floor_share;
    return figure == floor_sqnr(job, data, view) && !view->has_chosen_rows ? ptq_floor_db : NAN;
}

static size_t measure_of(ptq_output_figure figure)
{
    return figure == PTQ_OF_SQNR       ? PTQ_PLAIN_NOISE
           : figure == PTQ_OF_LOW_SQNR ? PTQ_SAMPLE_NOISE
                                       : PTQ_TASK_NOISE;
}

/* A share that is lost grows with the noise at first, and then only with its root. */
static double excess_of(ptq_figure_unit unit, double measured, double least)
{
    const double excess = unit == PTQ_IN_DECIBELS
                              ? pow(10, (least - measured) / 10)
                              : pow((1 - measured) / fmax(1 - least, 1e-4), 1.5);

    return isnan(excess) ? 0 : fmin(excess, 1e12);
}

/* The samples that a model was chosen on flatter it, the more so the less they agree. */
static double corrected_db(ptq_estimate own)
{
    return own.value - fmin(fmax(own.value - own.interval.low, 0), ptq_most_margin_db);
}

/* And those that it was fitted to flatter it more than the first few, which were held back. */
ptq_output_figures ptq_corrected_figures(const ptq_data *data, const ptq_output_records *records)
{
    const ptq_output_figure corrected[] = {PTQ_OF_SQNR, PTQ_OF_TASK_SQNR};
    const ptq_output_figures unseen =
        ptq_output_figures_of_first(records, data->split.held ? data->split.held : SIZE_MAX);
    ptq_output_figures figures = ptq_output_figures_of(records);

    for (size_t i = 0; i < PTQ_COUNT(corrected); i++) {
        ptq_estimate *own = &figures.of[corrected[i]];

        own->value = fmin(corrected_db(*own), corrected_db(unseen.of[corrected[i]]));
        own->interval.low = own->value < own->interval.low ? own->value : own->interval.low;
    }
    return figures;
}

/* The figure that other samples may give. */
static double cautious_figure(const ptq_output_figures *figures, ptq_output_figure figure)
{
    const ptq_estimate own = figures->of[figure], risk = figures->of[PTQ_OF_DECISIONS_AT_RISK];

    if (figure == PTQ_OF_LOW_SQNR || figure == PTQ_OF_DETECTIONS_KEPT)
        return own.value;
    if (figure != PTQ_OF_DECISIONS_KEPT)
        return own.value - ptq_spare_db;

    const double lost = fmax(1 - own.value, risk.value);
    const double margin = risk.interval.high / risk.value;
    return 1 - lost * fmax(fmin(margin, ptq_most_margin_of_loss), ptq_least_margin_of_loss);
}

/* Raises each of `excess` to what the evidence shows, and gives the largest. */
static double weigh_evidence(const ptq_job *job, const ptq_data *data, const ptq_comparison *found,
                             double *excess)
{
    double most = 0;

    for (size_t i = 0; i < data->model->model->graph->outputs.count; i++) {
        const ptq_output_figures figures = ptq_corrected_figures(data, &found->outputs[i]);

        for (size_t figure = 0; figure < PTQ_REQUIRABLE_COUNT; figure++) {
            const size_t at = i * PTQ_MEASURES_FOR_AN_OUTPUT + measure_of(figure);
            const double least = floor_of(job, data, found->outputs[i].view, i, figure);
            const double own =
                excess_of(ptq_figure_names[figure].unit, cautious_figure(&figures, figure), least);

            most = fmax(most, isnan(least) ? 0 : own);
            if (!isnan(least))
                excess[at] = fmax(excess[at], own);
        }
    }
    return most;
}

ptq_status ptq_gather_evidence(const ptq_job *job, const ptq_data *data, ptq_checked *checked,
                               ptq_error *err)
{
    checked->evidence_trial = checked->trial;
    checked->evidence = checked->comparison;
    if (!data->chooses || data->trial.chosen == data->evidence.chosen)
        return PTQ_OK;
    checked->evidence_trial = data->evidence;
    return ptq_compare_file(job, data, &checked->evidence_trial, checked, &checked->evidence, err);
}

static ptq_status judge_figure(const ptq_job *job, const ptq_data *data, ptq_output_figure figure,
                               ptq_error *err)
{
    ptq_report *report = job->report;
    ptq_requirement_report worst = {0};

    for (size_t i = 0; i < report->outputs.count; i++) {
        const ptq_output_report *output = &report->outputs.items[i];
        const ptq_estimate own = output->figures.of[figure];
        const double least = floor_of(job, data, &data->trial.views[i], i, figure);

        if (!(own.value < least))
            continue;
        report->floor.reached = false;
        if (isnan(ptq_required_of(job->options, output->name, figure)) &&
            (!worst.key || own.value - least < worst.measured - worst.required))
            worst = (ptq_requirement_report){ptq_figure_names[figure].floor_key,
                                             output->name,
                                             least,
                                             own.value,
                                             own.interval,
                                             .decided = !(own.interval.high > least)};
    }
    if (!worst.key)
        return PTQ_OK;
    report->passed = false;
    PTQ_PUSH(report->requirements, &report->arena, err, worst);
    return PTQ_OK;
}

static double fewest_decisions(const ptq_data *data, const ptq_comparison *found)
{
    double fewest = INFINITY;

    for (size_t i = 0; i < data->model->model->graph->outputs.count; i++)
        fewest = fmin(fewest,
                      ptq_output_figures_of(&found->outputs[i]).of[PTQ_OF_CLEAR_DECISIONS].value);
    return fewest;
}

ptq_status ptq_judge_floor(const ptq_job *job, const ptq_data *data, const ptq_checked *checked,
                           ptq_error *err)
{
    const double too_few = 1 / (1 - ptq_floor_share);
    ptq_report *report = job->report;
    const double decisions = fewest_decisions(data, &checked->evidence);

    report->floor = (ptq_floor_report){checked->evidence_trial.chosen_count, .reached = true};
    for (size_t figure = 0; figure < PTQ_REQUIRABLE_COUNT; figure++)
        PTQ_TRY(judge_figure(job, data, figure, err));
    if (!(decisions < too_few))
        return PTQ_OK;
    return ptq_warn(
        report, false, err,
        "an output makes only %.0f clear decision%s on the %zu samples that the precision "
        "was chosen on, too few to judge how many it keeps; add samples with something "
        "to find",
        decisions, ptq_plural((size_t)decisions), report->floor.samples);
}

/* PTQ_FIGURE_COUNT for a requirement on the whole model. */
static ptq_output_figure figure_of(const ptq_requirement_report *requirement)
{
    const char *dot = strchr(requirement->key, '.');
    ptq_output_figure figure = 0;

    while (figure < PTQ_FIGURE_COUNT &&
           strcmp(dot ? dot + 1 : requirement->key, ptq_figure_names[figure].key) != 0)
        figure++;
    return requirement->output ? figure : PTQ_FIGURE_COUNT;
}

/* Without `on_miss: search`, only the floor and what takes its place are searched for. */
static bool is_searched_for(const ptq_job *job, const ptq_data *data,
                            const ptq_requirement_report *requirement, size_t output)
{
    const ptq_output_figure figure = figure_of(requirement);

    if (job->options->check.on_miss == PTQ_ON_MISS_SEARCH)
        return !requirement->is_of_size;
    return figure < PTQ_FIGURE_COUNT &&
           strcmp(requirement->key, ptq_figure_names[figure].baseline_key) != 0 &&
           !isnan(floor_of(job, data, &data->trial.views[output], output, figure));
}

/* A miss that is small, or of a figure that only steps, still takes a good deal less noise. */
static void add_requirement(const ptq_job *job, const ptq_data *data,
                            const ptq_requirement_report *r, ptq_try *result)
{
    const ptq_output_figure figure = figure_of(r);
    const double of_model = r->required > 0 ? fmax(r->measured / r->required, 2) : 4;

    for (size_t i = 0; i < job->report->outputs.count; i++) {
        double *own = &result->excess[i * PTQ_MEASURES_FOR_AN_OUTPUT + measure_of(figure)];

        if ((r->output && r->output != job->report->outputs.items[i].name) ||
            !is_searched_for(job, data, r, i))
            continue;
        result->meets &= r->met;
        if (figure < PTQ_FIGURE_COUNT)
            *own = fmax(*own, excess_of(ptq_figure_names[figure].unit, r->measured, r->required));
        else if (!r->met && !job->report->outputs.items[i].is_state)
            *own = fmax(*own, of_model);
    }
}

ptq_mix_report ptq_judge_try(const ptq_job *job, const ptq_data *data, const ptq_checked *checked,
                             ptq_try *result)
{
    const ptq_report *report = job->report;

    result->meets = true;
    for (size_t i = 0; i < report->requirements.count; i++)
        add_requirement(job, data, &report->requirements.items[i], result);
    result->passes = result->meets;
    if (data->chooses)
        result->passes &= weigh_evidence(job, data, &checked->evidence, result->excess) <= 1;

    const ptq_output_report *deciding = ptq_report_lowest(report, PTQ_OF_DECISIONS_KEPT);
    double most = 0;
    for (size_t m = 0; m < ptq_measure_count(data); m++)
        most = fmax(most, result->excess[m]);
    return (ptq_mix_report){report->size.quantized_bytes, ptq_report_lowest_sqnr(report),
                            deciding ? deciding->figures.of[PTQ_OF_DECISIONS_KEPT].value : NAN,
                            .margin_db = -10 * log10(most)};
}

ptq_status ptq_warn_of_failed_search(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    const char *rest = ", short of the float model itself; relax check.require";

    if (data->model->target->integer_only)
        rest = " in int8 or int16, and the target has no floats; relax check.require";
    else if (job->options->interface == PTQ_INTERFACE_INTEGER)
        rest = " with integer inputs and outputs, which add an error of their own; set interface: "
               "float, or relax check.require";
    else if (data->chooses && job->options->rules.count && !job->options->rules.items->is_chosen)
        rest = " under the job's rules, short of the float model itself; relax those, or "
               "check.require";
    return ptq_warn(job->report, true, err,
                    "the search found no model that meets the requirements%s", rest);
}
