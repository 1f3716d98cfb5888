#include "config/tuning.h"
#include "job/check/check.h"
#include "report/findings.h"
#include "report/text.h"

#include <math.h>
#include <string.h>

static const ptq_confidence unknown = {NAN, NAN};

/* An interval narrows with the root of the samples. */
static ptq_status warn_of_doubt(const ptq_job *job, const ptq_requirement_report *r, ptq_error *err)
{
    const double samples = (double)job->report->check_samples, gap = r->required - r->measured;
    const double reach = (gap > 0 ? r->interval.high : r->interval.low) - r->measured;
    const double enough = samples * (reach / gap) * (reach / gap);
    char advice[64] = "check on many more";

    if (enough < 100 * samples)
        snprintf(advice, sizeof advice, "about %.0f or more would tell", ceil(enough / 10) * 10);
    return ptq_warn(job->report, false, err,
                    "%.0f samples are too few to decide %s%s%s: %g lies within its 95%% "
                    "interval, %.4f to %.4f; %s",
                    samples, r->key, r->output ? " at " : "", r->output ? r->output : "",
                    r->required, r->interval.low, r->interval.high, advice);
}

/* What could not be measured is a miss. */
static ptq_status record_within(const ptq_job *job, ptq_requirement_report r, double slack,
                                ptq_error *err)
{
    ptq_report *report = job->report;

    if (isnan(r.required))
        return PTQ_OK;
    r.met = r.is_ceiling ? r.measured <= r.required + slack : r.measured >= r.required - slack;
    r.decided = !(r.interval.low < r.required && r.required < r.interval.high);
    report->passed &= r.met;
    PTQ_PUSH(report->requirements, &report->arena, err, r);
    return r.decided ? PTQ_OK : warn_of_doubt(job, &r, err);
}

static ptq_status record(const ptq_job *job, ptq_requirement_report r, ptq_error *err)
{
    return record_within(job, r, 0, err);
}

/* A drop of 10 in 1000 is 0.01, whatever the subtraction rounds it to. And a baseline's figures
 * have only twelve digits. */
static ptq_status record_difference(const ptq_job *job, ptq_requirement_report r, ptq_error *err)
{
    return record_within(job, r, fmax(1e-12, 1e-11 * fabs(r.required)), err);
}

static ptq_requirement_report of_output(const char *key, const ptq_output_report *output,
                                        ptq_output_figure figure, double least)
{
    const ptq_estimate *own = &output->figures.of[figure];

    return (ptq_requirement_report){key, output->name, least, own->value,
                                    .interval = own->interval};
}

static ptq_requirement_report at_most(const char *key, double most, double measured)
{
    return (ptq_requirement_report){key, NULL, most, measured, unknown, .is_ceiling = true};
}

static void keep_worse(ptq_requirement_report *worst, ptq_requirement_report other)
{
    if (isnan(other.required))
        return;
    if (!worst->key || isnan(other.measured) ||
        other.measured - other.required < worst->measured - worst->required)
        *worst = other;
}

static bool has_own_requirement(const ptq_requirements *require, const char *name,
                                ptq_output_figure figure)
{
    for (size_t i = 0; i < require->outputs.count; i++)
        if (require->outputs.items[i].figure == figure &&
            strcmp(require->outputs.items[i].output, name) == 0)
            return true;
    return false;
}

/* A share is not measured where the samples hold nothing for it to count. An SQNR that could not be
 * measured is a miss. */
static bool counts(const ptq_job *job, const ptq_data *data, size_t index, ptq_output_figure figure)
{
    return ptq_view_has_figure(&data->trial.views[index], figure) &&
           (ptq_figure_names[figure].unit == PTQ_IN_DECIBELS ||
            !isnan(job->report->outputs.items[index].figures.of[figure].value));
}

static ptq_status refuse_unmeasured(const ptq_data *data, const char *output,
                                    ptq_output_figure figure, ptq_error *err)
{
    if (figure == PTQ_OF_NEIGHBOURS_KEPT)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it gives too few embeddings at output '%s' to have ten nearest "
                        "neighbours among others; set check.data to a hundred samples or more",
                        data->trial_path, output);
    return ptq_fail(err, PTQ_ERR_DATA,
                    "%s: neither model finds anything %s at output '%s', so its %s cannot be "
                    "measured; set check.data to samples with something to find, or require "
                    "sqnr_db instead",
                    data->trial_path,
                    figure == PTQ_OF_AGREEMENT || figure == PTQ_OF_IOU ||
                            figure == PTQ_OF_TOP5_AGREEMENT
                        ? "but background"
                        : "clearly",
                    output, ptq_figure_names[figure].key);
}

/* Its range may clip on purpose, and the other outputs show what that costs. */
static bool is_integer_state(const ptq_report *report, const ptq_output_report *output)
{
    for (size_t i = 0; output->is_state && i < report->ports.count; i++)
        if (strcmp(report->ports.items[i].name, output->name) == 0)
            return true;
    return false;
}

/* A requirement on all outputs is recorded for the worst of them. */
static ptq_status judge_outputs(const ptq_job *job, const ptq_data *data, ptq_output_figure figure,
                                ptq_error *err)
{
    const ptq_figure_name *name = &ptq_figure_names[figure];
    const double least = job->options->check.require.figures[figure];
    const bool of_decisions = figure == PTQ_OF_AGREEMENT || figure == PTQ_OF_DECISIONS_KEPT;
    ptq_requirement_report worst = {.required = NAN};
    const char *unmeasured = NULL;
    bool any_counts = false;

    for (size_t i = 0; i < job->report->outputs.count; i++) {
        const ptq_output_report *output = &job->report->outputs.items[i];
        const double own = has_own_requirement(&job->options->check.require, output->name, figure)
                               ? ptq_required_of(job->options, output->name, figure)
                               : NAN;

        if (name->unit == PTQ_IN_SHARE && own == 0) /* it exempts the output */
            continue;
        if (!counts(job, data, i, figure) && !isnan(own))
            return refuse_unmeasured(data, output->name, figure, err);
        if (!counts(job, data, i, figure)) {
            if (ptq_view_has_figure(&data->trial.views[i], figure))
                unmeasured = output->name;
            continue;
        }
        if (of_decisions && output->figures.decides_alike && !isnan(fmax(own, least)))
            PTQ_TRY(ptq_warn(
                job->report, false, err,
                "the float model makes the same decision on every sample at output '%s', so a "
                "model that always makes it would agree too; check on samples of several classes",
                ptq_short_name(output->name).text));
        any_counts = true;
        PTQ_TRY(record(job, of_output(name->key, output, figure, own), err));
        if (isnan(own) && !is_integer_state(job->report, output))
            keep_worse(&worst, of_output(name->key, output, figure, least));
    }
    if (unmeasured && !any_counts && !isnan(least))
        return refuse_unmeasured(data, unmeasured, figure, err);
    return record(job, worst, err);
}

static ptq_status judge_fall(const ptq_job *job, const ptq_data *data, ptq_output_figure figure,
                             ptq_error *err)
{
    const ptq_figure_name *name = &ptq_figure_names[figure];
    const double most_fall = job->options->check.baseline.figures[figure];
    ptq_requirement_report worst = {.required = NAN};

    if (isnan(most_fall))
        return PTQ_OK;
    for (size_t i = 0; i < job->report->outputs.count; i++) {
        const ptq_output_report *output = &job->report->outputs.items[i], *before;

        PTQ_TRY(ptq_find_in_baseline(&data->baseline, output->name, &before, err));
        if (before && counts(job, data, i, figure))
            keep_worse(&worst, of_output(name->baseline_key, output, figure,
                                         before->figures.of[figure].value - most_fall));
    }
    if (!worst.key)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: no output has its %s measured both there and in this job; make the "
                        "baseline again, or leave out check.%s",
                        job->options->check.baseline.report, name->key, name->baseline_key);
    worst.interval = unknown; /* the same samples move both jobs' figures alike */
    return record_difference(job, worst, err);
}

static ptq_requirement_report drop_of(const char *key, double most, const ptq_accuracy_report *own)
{
    return (ptq_requirement_report){
        key, NULL, most, own->of_float - own->of_quantized, own->drop_interval, .is_ceiling = true};
}

static ptq_status judge_errors(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    const ptq_requirements *require = &job->options->check.require;
    const ptq_tolerances *allowed = &job->options->check.baseline;
    const ptq_report *report = job->report, *baseline = &data->baseline;
    const double divergence = report->tokens.count ? report->tokens.kl_divergence : NAN;
    const ptq_requirement_report differences[] = {
        drop_of("accuracy_drop", require->accuracy_drop, &report->accuracy),
        drop_of("top5_accuracy_drop", require->top5_accuracy_drop, &report->top5_accuracy),
        {"baseline.accuracy", NULL, baseline->accuracy.of_quantized - allowed->accuracy,
         report->accuracy.of_quantized, .interval = unknown},
        {"baseline.top5_accuracy", NULL,
         baseline->top5_accuracy.of_quantized - allowed->top5_accuracy,
         report->top5_accuracy.of_quantized, .interval = unknown},
        at_most("baseline.kl_divergence", baseline->tokens.kl_divergence + allowed->kl_divergence,
                divergence),
    };
    ptq_requirement_report of_tokens = at_most("kl_divergence", require->kl_divergence, divergence);

    for (size_t figure = 0; figure < PTQ_REQUIRABLE_COUNT; figure++) {
        PTQ_TRY(judge_outputs(job, data, figure, err));
        PTQ_TRY(judge_fall(job, data, figure, err));
    }
    for (size_t i = 0; i < PTQ_COUNT(differences); i++)
        PTQ_TRY(record_difference(job, differences[i], err));
    of_tokens.interval = report->tokens.kl_divergence_interval;
    PTQ_TRY(record(job, of_tokens, err));
    PTQ_TRY(record_within(job, at_most("metric_drop", require->metric_drop, report->metric.drop),
                          1e-12 * fabs(report->metric.of_float), err));
    if (!baseline->check_samples || baseline->check_samples == report->check_samples)
        return PTQ_OK;
    return ptq_warn(job->report, false, err,
                    "the baseline was checked on %zu samples and this job on %zu, so their "
                    "figures differ by chance too",
                    baseline->check_samples, report->check_samples);
}

static ptq_status judge_size(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    const ptq_requirements *require = &job->options->check.require;
    const ptq_report *report = job->report;
    const double bytes = (double)report->size.quantized_bytes;
    const double before = (double)data->baseline.size.quantized_bytes;
    ptq_requirement_report sizes[] = {
        at_most("size_bytes", require->size_bytes, bytes),
        at_most("size_ratio", require->size_ratio, bytes / (double)report->size.float_bytes),
        at_most("bits_per_weight", require->bits_per_weight, report->size.bits_per_weight),
        at_most("baseline.size", floor(before * (1 + job->options->check.baseline.size)), bytes),
    };

    for (size_t i = 0; i < PTQ_COUNT(sizes); i++) {
        sizes[i].is_of_size = true;
        PTQ_TRY(record(job, sizes[i], err));
    }
    return PTQ_OK;
}

/* Far-out logits may be clipped on purpose, so a threshold's scores go by their probabilities. */
static ptq_output_figure telling_sqnr(const ptq_output_view *view)
{
    return view->has_chosen_rows || (view->logits && view->rule == PTQ_OVER_THRESHOLD)
               ? PTQ_OF_TASK_SQNR
               : PTQ_OF_SQNR;
}

static ptq_status warn_of_poor_result(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    const ptq_output_figure shares[] = {PTQ_OF_AGREEMENT, PTQ_OF_DECISIONS_KEPT,
                                        PTQ_OF_DETECTIONS_KEPT};
    const ptq_report *report = job->report;
    ptq_requirement_report worst = {0};

    /* Scores of words may shift together, which lowers their SQNR and changes no prediction. */
    if (report->tokens.count && report->tokens.kl_divergence < ptq_poor_nats)
        return PTQ_OK;
    for (size_t i = 0; i < report->outputs.count; i++) {
        const ptq_requirement_report own = of_output(
            "", &report->outputs.items[i], telling_sqnr(&data->trial.views[i]), ptq_poor_db);

        if (!isnan(own.measured) && !report->outputs.items[i].is_state)
            keep_worse(&worst, own);
    }
    if (worst.key && worst.measured < ptq_poor_db)
        return ptq_warn(job->report, true, err,
                        "output '%s' has an SQNR of only %.1f dB, so the model may be unusable",
                        ptq_short_name(worst.output).text, worst.measured);
    for (size_t i = 0; i < PTQ_COUNT(shares); i++) {
        const ptq_output_report *deciding = ptq_report_lowest(report, shares[i]);

        if (deciding && deciding->figures.of[shares[i]].interval.high < ptq_poor_agreement)
            return ptq_warn(job->report, true, err,
                            "output '%s' keeps only %s of its %s, so the model may be "
                            "unusable",
                            ptq_short_name(deciding->name).text,
                            ptq_percent_figure(deciding->figures.of[shares[i]].value).text,
                            shares[i] == PTQ_OF_DETECTIONS_KEPT ? "detections" : "decisions");
    }
    return PTQ_OK;
}

ptq_status ptq_verdict_give(const ptq_job *job, const ptq_data *data, ptq_error *err)
{
    if (job->report->check_samples)
        PTQ_TRY(judge_errors(job, data, err));
    PTQ_TRY(warn_of_poor_result(job, data, err));
    return judge_size(job, data, err);
}

bool ptq_is_accurate_enough(const ptq_report *report)
{
    for (size_t i = 0; i < report->requirements.count; i++)
        if (!report->requirements.items[i].met && !report->requirements.items[i].is_of_size)
            return false;
    return true;
}
