#include "job/verdict.h"

#include "config/nearest.h"
#include "report/baseline.h"
#include "report/text.h"

#include <math.h>
#include <string.h>

static const ptq_confidence unknown = {NAN, NAN};

bool ptq_requires_samples(const ptq_options *options)
{
    const ptq_requirements *require = &options->check.require;

    return !isnan(require->sqnr_db) || !isnan(require->agreement) ||
           !isnan(require->kl_divergence) || require->outputs.count || options->check.labels ||
           !isnan(options->check.baseline.sqnr_db) || !isnan(options->check.baseline.agreement);
}

static ptq_status check_output_name(const ptq_graph *graph, const ptq_output_requirement *wanted,
                                    ptq_error *err)
{
    ptq_nearest nearest = {.wanted = wanted->output};

    for (size_t i = 0; i < graph->outputs.count; i++) {
        const char *name = graph->outputs.items[i]->name;

        if (strcmp(name, wanted->output) == 0)
            return PTQ_OK;
        ptq_nearest_offer(&nearest, name, strlen(name));
    }
    return ptq_fail(err, PTQ_ERR_CONFIG, "%s: the model has no output '%s'; the nearest are %s",
                    wanted->place, wanted->output, ptq_nearest_print(&nearest).text);
}

/* JSON spells out the bytes of a name that are not UTF-8. Gives NULL where it is absent. */
static ptq_status find_in_baseline(const ptq_job *job, const char *name,
                                   const ptq_output_report **found, ptq_error *err)
{
    ptq_buffer spelt = {0};

    *found = NULL;
    ptq_text_repair(&spelt, name);
    for (size_t i = 0; !spelt.failed && i < job->baseline.outputs.count; i++)
        if (strcmp(job->baseline.outputs.items[i].name, spelt.data) == 0)
            *found = &job->baseline.outputs.items[i];

    const ptq_status status = ptq_buffer_check(&spelt, err);
    ptq_buffer_free(&spelt);
    return status;
}

static ptq_status prepare_baseline(ptq_job *job, ptq_error *err)
{
    const ptq_tolerances *allowed = &job->options->check.baseline;
    const ptq_values *outputs = &job->reference.model->graph->outputs;
    const bool of_outputs = !isnan(allowed->sqnr_db) || !isnan(allowed->agreement);
    const bool any = of_outputs || !isnan(allowed->accuracy) || !isnan(allowed->size);

    if (any != (allowed->report != NULL))
        return ptq_fail(
            err, PTQ_ERR_CONFIG,
            "%s: check.baseline needs a report and how much worse the job may be, as in "
            "{report: last.json, sqnr_db: 1}",
            ptq_config_name(job->options));
    if (!any)
        return PTQ_OK;
    PTQ_TRY(ptq_baseline_read(allowed->report, &job->baseline, err));
    if (!isnan(allowed->accuracy) && isnan(job->baseline.accuracy.of_quantized))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the baseline has no accuracy; make it again with check.labels",
                        allowed->report);
    for (size_t i = 0; of_outputs && i < outputs->count; i++) {
        const ptq_output_report *before;

        PTQ_TRY(find_in_baseline(job, outputs->items[i]->name, &before, err));
        if (!before)
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "%s: the baseline has no figures for output '%s'; give a checked "
                            "report of this model",
                            allowed->report, outputs->items[i]->name);
    }
    return PTQ_OK;
}

ptq_status ptq_verdict_prepare(ptq_job *job, ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_requirements *require = &options->check.require;

    if (!options->check.data && !options->calibration.data && ptq_requires_samples(options))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: check.require and check.labels need samples; set check.data",
                        ptq_config_name(options));
    if (!options->check.labels &&
        (!isnan(require->accuracy_drop) || !isnan(options->check.baseline.accuracy)))
        return ptq_fail(err, PTQ_ERR_CONFIG, "%s: check.%s needs labels; set check.labels",
                        ptq_config_name(options),
                        isnan(require->accuracy_drop) ? "baseline.accuracy"
                                                      : "require.accuracy_drop");
    for (size_t i = 0; i < require->outputs.count; i++)
        PTQ_TRY(check_output_name(job->reference.model->graph, &require->outputs.items[i], err));
    return prepare_baseline(job, err);
}

/* An interval narrows with the root of the samples. */
static ptq_status warn_of_doubt(ptq_job *job, const ptq_requirement_report *r, ptq_error *err)
{
    const double samples = (double)job->report->check_samples, gap = r->required - r->measured;
    const double reach = (gap > 0 ? r->interval.high : r->interval.low) - r->measured;
    const double enough = samples * (reach / gap) * (reach / gap);
    char advice[64] = "check on many more";

    if (enough < 100 * samples)
        snprintf(advice, sizeof advice, "about %.0f or more would tell", ceil(enough / 10) * 10);
    return ptq_job_warn(job, false, err,
                        "%.0f samples are too few to decide %s%s%s: %g lies within its 95%% "
                        "interval, %.4f to %.4f; %s",
                        samples, r->key, r->output ? " at " : "", r->output ? r->output : "",
                        r->required, r->interval.low, r->interval.high, advice);
}

/* What could not be measured is a miss. */
static ptq_status record_within(ptq_job *job, ptq_requirement_report r, double slack,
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

static ptq_status record(ptq_job *job, ptq_requirement_report r, ptq_error *err)
{
    return record_within(job, r, 0, err);
}

/* A drop of 10 in 1000 is 0.01, whatever the subtraction rounds it to. */
static ptq_status record_difference(ptq_job *job, ptq_requirement_report r, ptq_error *err)
{
    return record_within(job, r, 1e-12, err);
}

static double figure_of(const ptq_output_report *output, ptq_output_figure figure)
{
    return figure == PTQ_OF_SQNR ? output->sqnr_db : output->agreement;
}

static ptq_requirement_report of_output(const char *key, const ptq_output_report *output,
                                        ptq_output_figure figure, double least)
{
    return (ptq_requirement_report){key, output->name, least, figure_of(output, figure),
                                    .interval = figure == PTQ_OF_SQNR ? unknown
                                                                      : output->agreement_interval};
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

static double own_requirement(const ptq_requirements *require, const char *name,
                              ptq_output_figure figure)
{
    double least = NAN;

    for (size_t i = 0; i < require->outputs.count; i++)
        if (require->outputs.items[i].figure == figure &&
            strcmp(require->outputs.items[i].output, name) == 0)
            least = require->outputs.items[i].least;
    return least;
}

/* What the job asks of one figure of the outputs. */
typedef struct demand {
    ptq_output_figure figure;
    const char *key, *baseline_key;
    double least, most_fall;
} demand;

/* A requirement on all outputs is recorded for the worst of them. */
static ptq_status judge_outputs(ptq_job *job, const demand *d, ptq_error *err)
{
    ptq_requirement_report worst = {.required = NAN};

    for (size_t i = 0; i < job->report->outputs.count; i++) {
        const ptq_output_report *output = &job->report->outputs.items[i];
        const double own = own_requirement(&job->options->check.require, output->name, d->figure);

        PTQ_TRY(record(job, of_output(d->key, output, d->figure, own), err));
        if (isnan(own))
            keep_worse(&worst, of_output(d->key, output, d->figure, d->least));
    }
    return record(job, worst, err);
}

static ptq_status judge_fall(ptq_job *job, const demand *d, ptq_error *err)
{
    ptq_requirement_report worst = {.required = NAN};

    for (size_t i = 0; !isnan(d->most_fall) && i < job->report->outputs.count; i++) {
        const ptq_output_report *output = &job->report->outputs.items[i], *before;

        PTQ_TRY(find_in_baseline(job, output->name, &before, err));
        if (before)
            keep_worse(&worst, of_output(d->baseline_key, output, d->figure,
                                         figure_of(before, d->figure) - d->most_fall));
    }
    worst.interval = unknown; /* the same samples move both jobs' figures alike */
    return record_difference(job, worst, err);
}

static ptq_status judge_errors(ptq_job *job, ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_report *report = job->report, *baseline = &job->baseline;
    const demand demands[] = {
        {PTQ_OF_SQNR, "sqnr_db", "baseline.sqnr_db", options->check.require.sqnr_db,
         options->check.baseline.sqnr_db},
        {PTQ_OF_AGREEMENT, "agreement", "baseline.agreement", options->check.require.agreement,
         options->check.baseline.agreement},
    };
    ptq_requirement_report drop =
        at_most("accuracy_drop", options->check.require.accuracy_drop,
                report->accuracy.of_float - report->accuracy.of_quantized);

    drop.interval = report->accuracy.drop_interval;
    for (size_t i = 0; i < PTQ_COUNT(demands); i++) {
        PTQ_TRY(judge_outputs(job, &demands[i], err));
        PTQ_TRY(judge_fall(job, &demands[i], err));
    }
    PTQ_TRY(record_difference(job, drop, err));
    PTQ_TRY(record_difference(
        job,
        (ptq_requirement_report){"baseline.accuracy", NULL,
                                 baseline->accuracy.of_quantized - options->check.baseline.accuracy,
                                 report->accuracy.of_quantized, .interval = unknown},
        err));
    PTQ_TRY(record(job,
                   at_most("kl_divergence", options->check.require.kl_divergence,
                           report->tokens.count ? report->tokens.kl_divergence : NAN),
                   err));
    if (!baseline->check_samples || baseline->check_samples == report->check_samples)
        return PTQ_OK;
    return ptq_job_warn(job, false, err,
                        "the baseline was checked on %zu samples and this job on %zu, so their "
                        "figures differ by chance too",
                        baseline->check_samples, report->check_samples);
}

static ptq_status judge_size(ptq_job *job, ptq_error *err)
{
    const ptq_requirements *require = &job->options->check.require;
    const ptq_report *report = job->report;
    const double bytes = (double)report->size.quantized_bytes;
    const double before = (double)job->baseline.size.quantized_bytes;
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

static ptq_status warn_of_poor_result(ptq_job *job, ptq_error *err)
{
    const double poor_db = 15, poor_nats = 0.3;
    const ptq_report *report = job->report;
    ptq_requirement_report worst = {0};

    for (size_t i = 0; i < report->outputs.count; i++)
        keep_worse(&worst, of_output("", &report->outputs.items[i], PTQ_OF_SQNR, poor_db));
    /* Scores of words may shift together, which lowers their SQNR and changes no prediction. */
    if (!worst.key || !(worst.measured < poor_db) ||
        (report->tokens.count && report->tokens.kl_divergence < poor_nats))
        return PTQ_OK;
    return ptq_job_warn(
        job, true, err,
        "output '%s' has an SQNR of only %.1f dB, so the model may be unusable. "
        "Check that the samples are preprocessed as in training; then keep the "
        "worst layers in float with a rule. Set check.require to make this a failure",
        worst.output, worst.measured);
}

ptq_status ptq_verdict_give(ptq_job *job, ptq_error *err)
{
    if (job->report->check_samples)
        PTQ_TRY(judge_errors(job, err));
    if (!job->report->requirements.count)
        PTQ_TRY(warn_of_poor_result(job, err));
    return judge_size(job, err);
}

bool ptq_is_accurate_enough(const ptq_report *report)
{
    for (size_t i = 0; i < report->requirements.count; i++)
        if (!report->requirements.items[i].met && !report->requirements.items[i].is_of_size)
            return false;
    return true;
}
