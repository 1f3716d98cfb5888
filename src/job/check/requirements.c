#include "job/check/check.h"
#include "job/check/user_metric.h"
#include "report/baseline.h"
#include "report/text.h"

#include <math.h>
#include <string.h>

static bool any_given(const double *figures)
{
    for (size_t i = 0; i < PTQ_REQUIRABLE_COUNT; i++)
        if (!isnan(figures[i]))
            return true;
    return false;
}

bool ptq_requires_samples(const ptq_options *options)
{
    const ptq_requirements *require = &options->check.require;
    const ptq_tolerances *baseline = &options->check.baseline;

    return any_given(require->figures) || !isnan(require->kl_divergence) ||
           require->outputs.count || options->check.labels || options->metric ||
           any_given(baseline->figures) || !isnan(baseline->kl_divergence);
}

/* JSON spells out the bytes of a name that are not UTF-8. */
ptq_status ptq_find_in_baseline(const ptq_report *baseline, const char *name,
                                const ptq_output_report **found, ptq_error *err)
{
    ptq_buffer spelt = {0};

    *found = NULL;
    ptq_text_repair(&spelt, name);
    for (size_t i = 0; !spelt.failed && i < baseline->outputs.count; i++)
        if (strcmp(baseline->outputs.items[i].name, spelt.data) == 0)
            *found = &baseline->outputs.items[i];

    const ptq_status status = ptq_buffer_check(&spelt, err);
    ptq_buffer_free(&spelt);
    return status;
}

static ptq_status read_baseline(const ptq_options *options, const ptq_values *outputs,
                                ptq_report *baseline, ptq_error *err)
{
    const ptq_tolerances *allowed = &options->check.baseline;
    const bool of_outputs = any_given(allowed->figures);
    const bool any = of_outputs || !isnan(allowed->accuracy) || !isnan(allowed->top5_accuracy) ||
                     !isnan(allowed->kl_divergence) || !isnan(allowed->size);

    if (any != (allowed->report != NULL))
        return ptq_fail(
            err, PTQ_ERR_CONFIG,
            "%s: check.baseline needs a report and how much worse the job may be, as in "
            "{report: last.json, sqnr_db: 1}",
            ptq_config_name(options));
    if (!any)
        return PTQ_OK;
    PTQ_TRY(ptq_baseline_read(allowed->report, baseline, err));
    if (!isnan(allowed->kl_divergence) && !baseline->tokens.count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the baseline has no KL divergence; give a checked report of a model "
                        "that predicts tokens",
                        allowed->report);
    if ((!isnan(allowed->accuracy) && isnan(baseline->accuracy.of_quantized)) ||
        (!isnan(allowed->top5_accuracy) && isnan(baseline->top5_accuracy.of_quantized)))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the baseline has no accuracy; make it again with check.labels",
                        allowed->report);
    for (size_t i = 0; of_outputs && i < outputs->count; i++) {
        const ptq_output_report *before;

        PTQ_TRY(ptq_find_in_baseline(baseline, outputs->items[i]->name, &before, err));
        if (!before)
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "%s: the baseline has no figures for output '%s'; give a checked "
                            "report of this model",
                            allowed->report, outputs->items[i]->name);
    }
    return PTQ_OK;
}

static ptq_status check_output_names(const ptq_options *options, const ptq_graph *graph,
                                     ptq_error *err)
{
    size_t index;

    for (size_t i = 0; i < options->check.require.outputs.count; i++)
        PTQ_TRY(ptq_output_index(graph, options->check.require.outputs.items[i].output,
                                 options->check.require.outputs.items[i].place, &index, err));
    for (size_t i = 0; i < options->outputs.count; i++)
        PTQ_TRY(ptq_output_index(graph, options->outputs.items[i].name,
                                 options->outputs.items[i].place, &index, err));
    if (!options->check.labels_output)
        return PTQ_OK;
    return ptq_output_index(graph, options->check.labels_output, ptq_config_name(options), &index,
                            err);
}

/* The first key that is set and takes labels, or NULL. */
static const char *key_for_labels(const ptq_options *options, bool of_top5)
{
    const ptq_requirements *require = &options->check.require;
    const ptq_tolerances *baseline = &options->check.baseline;

    if (!of_top5 && !isnan(require->accuracy_drop))
        return "require.accuracy_drop";
    if (!of_top5 && !isnan(baseline->accuracy))
        return "baseline.accuracy";
    if (!isnan(require->top5_accuracy_drop))
        return "require.top5_accuracy_drop";
    return isnan(baseline->top5_accuracy) ? NULL : "baseline.top5_accuracy";
}

ptq_status ptq_requirements_read(const ptq_options *options, const ptq_graph *graph,
                                 ptq_report *baseline, ptq_error *err)
{
    const ptq_requirements *require = &options->check.require;

    PTQ_TRY(ptq_user_metric_check_settings(options, err));
    if (!options->check.data && !options->calibration.data && ptq_requires_samples(options))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: check.require and check.labels need samples; set check.data",
                        ptq_config_name(options));
    if (!options->check.labels && key_for_labels(options, false))
        return ptq_fail(err, PTQ_ERR_CONFIG, "%s: check.%s needs labels; set check.labels",
                        ptq_config_name(options), key_for_labels(options, false));
    for (size_t i = 0; i < PTQ_REQUIRABLE_COUNT; i++)
        if (ptq_figure_names[i].unit == PTQ_IN_SHARE && require->figures[i] == 0)
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "%s: every model meets check.require.%s: 0; give the least share to "
                            "keep, such as 0.98",
                            ptq_config_name(options), ptq_figure_names[i].key);
    PTQ_TRY(check_output_names(options, graph, err));
    return read_baseline(options, &graph->outputs, baseline, err);
}

static const char *kind_with(ptq_output_figure figure)
{
    if (figure == PTQ_OF_IOU)
        return "mask";
    if (figure == PTQ_OF_POOLED_COSINE || figure == PTQ_OF_NEIGHBOURS_KEPT)
        return "embedding";
    if (figure == PTQ_OF_SI_SDR)
        return "signal";
    return figure == PTQ_OF_DECISIONS_KEPT ? "scores" : "classes";
}

/* The figure has to have a meaning for one of the outputs from `first` up to `end`. */
static ptq_status need_figure(const ptq_data *data, const char *place, ptq_output_figure figure,
                              size_t first, size_t end, ptq_error *err)
{
    for (size_t i = first; i < end; i++)
        if (ptq_view_has_figure(&data->trial.views[i], figure))
            return PTQ_OK;
    if (first == end)
        return PTQ_OK;

    const char *name = data->model->model->graph->outputs.items[first]->name;
    const char *others = end - first > 1 ? ", or for any other" : "";
    if (figure == PTQ_OF_DETECTIONS_KEPT || figure == PTQ_OF_BOX_IOU)
        return ptq_fail(err, PTQ_ERR_CONFIG, "%s: %s has no meaning for output '%s'%s: %s", place,
                        ptq_figure_names[figure].key, name, others,
                        data->trial.detector ? "require it of the one with the boxes"
                                             : PTQ_NO_DETECTOR);
    if (data->trial.views[first].has_chosen_rows)
        return ptq_fail(
            err, PTQ_ERR_CONFIG,
            "%s: %s has no meaning for output '%s'%s, since the model chooses its rows; "
            "require detections_kept instead",
            place, ptq_figure_names[figure].key, name, others);
    if (figure == PTQ_OF_SQNR)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: sqnr_db has no meaning for output '%s', which holds labels%s; require "
                        "agreement instead",
                        place, name, others);
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: %s has no meaning for output '%s', which is read as %s%s; require "
                    "sqnr_db instead, or say what it is for, as in outputs: {'%s': {kind: %s}}",
                    place, ptq_figure_names[figure].key, name,
                    ptq_output_kind_names[data->trial.views[first].kind], others, name,
                    kind_with(figure));
}

static ptq_status need_tokens(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    for (size_t i = 0; i < data->model->model->graph->outputs.count; i++)
        if (data->trial.views[i].kind == PTQ_KIND_TOKENS)
            return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: kl_divergence needs a model that predicts tokens, and no "
                    "output has a score for each word; require sqnr_db or agreement instead",
                    ptq_config_name(job->options));
}

ptq_status ptq_requirements_try(const ptq_job *job, ptq_data *data, ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_requirements *require = &options->check.require;
    const ptq_tolerances *baseline = &options->check.baseline;
    const ptq_graph *graph = data->model->model->graph;
    const char *config = ptq_config_name(options);
    size_t index;

    if (!data->trial.samples || !(ptq_requires_samples(options) || options->outputs.count))
        return PTQ_OK;
    PTQ_TRY(ptq_view_outputs(job, data, &data->trial, err));
    for (size_t i = 0; i < PTQ_REQUIRABLE_COUNT; i++)
        if (!isnan(require->figures[i]) || !isnan(baseline->figures[i]))
            PTQ_TRY(need_figure(data, config, i, 0, graph->outputs.count, err));
    if (key_for_labels(options, true) && data->trial.labelled_classes <= 5)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: check.%s needs scores for over five classes; require accuracy_drop "
                        "instead",
                        config, key_for_labels(options, true));
    for (size_t i = 0; i < require->outputs.count; i++) {
        const ptq_output_requirement *own = &require->outputs.items[i];

        PTQ_TRY(ptq_output_index(graph, own->output, own->place, &index, err));
        PTQ_TRY(need_figure(data, own->place, own->figure, index, index + 1, err));
    }
    return isnan(require->kl_divergence) && isnan(baseline->kl_divergence)
               ? PTQ_OK
               : need_tokens(job, data, err);
}

ptq_status ptq_refuse_guessed_labels(const ptq_job *job, const ptq_data *data,
                                     const ptq_accuracy *accuracy, ptq_error *err)
{
    const ptq_options *options = job->options;
    const double of_float = job->report->accuracy.of_float;

    if (accuracy->like_a_guess)
        return ptq_fail(
            err, PTQ_ERR_DATA,
            "%s: the float model gets %s of the %zu labels right at output '%s', and a guess would "
            "get %s, so no loss could show; make sure that check.labels follows the samples and "
            "the model's classes, and that the samples are preprocessed as in training",
            data->trial_path, ptq_percent_figure(of_float).text, (size_t)accuracy->labelled,
            data->model->model->graph->outputs.items[data->trial.labelled_output]->name,
            ptq_percent_figure(accuracy->chance).text);
    if (options->check.require.accuracy_drop >= of_float)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: every model meets check.require.accuracy_drop: %g, since the float "
                        "one's accuracy is %g; give a fraction, such as 0.01 for one point",
                        ptq_config_name(options), options->check.require.accuracy_drop, of_float);
    return PTQ_OK;
}
