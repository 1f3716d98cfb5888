/* What a job measures for the HTML report, or to explain a poor result. */
#include "config/tuning.h"
#include "job/check/check.h"
#include "report/findings.h"
#include "search/sensitivity.h"
#include "search/suggestions.h"

#include <math.h>
#include <string.h>

static ptq_status list_layers(const ptq_job *job, const ptq_checked *checked, ptq_error *err)
{
    ptq_report *report = job->report;

    for (size_t i = 0; i < report->layers.count; i++) {
        ptq_layer_study layer = {.own_db = NAN, .alone_db = NAN};

        if (checked->loaded.target->saturates_pairs)
            PTQ_TRY(ptq_breaks_pair_limit(checked->layers.items[i], &layer.saturates, err));
        PTQ_PUSH(report->study.layers, &report->arena, err, layer);
    }
    return PTQ_OK;
}

typedef struct measuring {
    const ptq_job *job;
    ptq_checked *checked;
    ptq_trial trial;
    ptq_program *program; /* of the reference, where that takes one of its own */
    ptq_parts parts;
} measuring;

/* Equalizing and smoothing change what a tensor holds, so a layer is compared with the graph that
 * it was quantized from. */
static ptq_status choose_reference(measuring *m, const ptq_loaded *model, const ptq_candidate *made,
                                   ptq_error *err)
{
    const ptq_graph *graph = made && !made->start->qat ? made->plan.graph : model->model->graph;
    ptq_graph *fused;

    m->trial.quantized = ptq_loaded_runnable(&m->checked->loaded);
    m->trial.reference = ptq_loaded_runnable(model);
    if (graph == model->model->graph && model->program)
        return PTQ_OK;
    PTQ_TRY(ptq_make_runnable(graph, model->target, m->job->engine, &m->checked->arena, &fused,
                              &m->program, err));
    m->trial.reference = (ptq_runnable){graph, fused, m->program};
    return PTQ_OK;
}

static bool is_quantized(const ptq_layer_report *layer, const ptq_node *node)
{
    return node->fusion.inputs || (layer->weights && strcmp(layer->weights, "float") != 0);
}

static double noise_of(const ptq_layer_study *layer)
{
    return fmin(pow(10, -layer->alone_db / 10), 1e30);
}

static void share_blame(ptq_report *report)
{
    const ptq_layer_study *studies = report->study.layers.items;
    double total = 0;

    for (size_t i = 0; i < report->layers.count; i++)
        total += isnan(studies[i].alone_db) ? 0 : noise_of(&studies[i]);
    for (size_t i = 0; i < report->layers.count; i++)
        if (!isnan(studies[i].alone_db))
            report->layers.items[i].blame = total > 0 ? noise_of(&studies[i]) / total : 0;
}

static ptq_status measure(measuring *m, double work, ptq_error *err)
{
    ptq_report *report = m->job->report;
    ptq_checked *checked = m->checked;
    ptq_node **nodes;
    ptq_sensitivity *found;
    ptq_noise_measure *measures;
    size_t count = 0;

    PTQ_NEW(measures, &checked->arena, report->outputs.count, err);
    for (size_t i = 0; i < report->outputs.count; i++)
        if (!m->trial.views[i].is_state)
            measures[count++] = (ptq_noise_measure){i, .of_task = true};
    PTQ_NEW(nodes, &checked->arena, report->layers.count, err);
    for (size_t i = 0; i < report->layers.count; i++)
        if (is_quantized(&report->layers.items[i], checked->layers.items[i]))
            nodes[i] = checked->layers.items[i];
    PTQ_TRY(ptq_parts_cut(&m->trial, nodes, report->layers.count, checked->loaded.target,
                          m->job->engine, &checked->arena, &m->parts, err));
    PTQ_TRY(ptq_sensitivity_measure(
        &(ptq_sensitivity_task){&m->trial, &m->parts, measures, count, .most_work = work},
        m->job->engine, &checked->arena, &found, &report->study.blame_samples, err));
    for (size_t i = 0; i < m->parts.list.count; i++) {
        ptq_layer_study *layer = &report->study.layers.items[m->parts.list.items[i].layer];
        double noise = 0;

        for (size_t output = 0; output < count; output++)
            noise += found[i].noise[output] / (double)count;
        *layer = (ptq_layer_study){found[i].own_db,  -10 * log10(noise), found[i].estimated,
                                   layer->saturates, found[i].input,     found[i].output};
    }
    share_blame(report);
    return PTQ_OK;
}

/* Gives the report's layers their sensitivity and blame. A summary gets a tenth of a page's work.
 */
static ptq_status measure_layers(const ptq_job *job, const ptq_data *data,
                                 const ptq_candidate *made, ptq_checked *checked, bool thorough,
                                 ptq_error *err)
{
    const ptq_options *options = job->options;
    measuring m = {job, checked, .trial = checked->trial};

    /* Measuring holds the quantized weights once more, which a summary is not worth. */
    if (!thorough && ptq_exceeds_memory(job, data->model->model))
        return PTQ_OK;
    PTQ_TRY(list_layers(job, checked, err));
    if (!job->report->check_samples)
        return PTQ_OK;

    ptq_status status = choose_reference(&m, data->model, made, err);
    if (status == PTQ_OK)
        status = measure(&m, ptq_sensitivity_work[options->effort] / (thorough ? 1 : 10), err);
    ptq_parts_free(&m.parts);
    ptq_program_free(m.program);
    if (status != PTQ_ERR_MODEL)
        return status;
    /* A model that runs whole but not in parts still gets its verdict. */
    return ptq_warn(job->report, false, err, "the layers could not be measured one by one: %s",
                    err->message);
}

ptq_status ptq_explain(const ptq_job *job, const ptq_data *data, const ptq_candidate *made,
                       ptq_checked *checked, ptq_error *err)
{
    ptq_report *report = job->report;
    const bool for_page = job->options->report.html;
    const bool poor = !ptq_is_accurate_enough(report) || ptq_report_is_doubtful(report);

    report->next_step = ptq_next_step(job, data, made);
    if (for_page || (poor && report->check_samples))
        PTQ_TRY(measure_layers(job, data, made, checked, for_page, err));
    return made ? ptq_suggest_promotions(&made->plan, data->model->model->graph, report, err)
                : PTQ_OK;
}
