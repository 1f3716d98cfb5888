/* The one thing that the user should do after a job. */
#include "job/check/check.h"
#include "report/findings.h"

static bool any_undecided(const ptq_report *report)
{
    for (size_t i = 0; i < report->requirements.count; i++)
        if (!report->requirements.items[i].decided)
            return true;
    return false;
}

static bool requires_accuracy(const ptq_report *report)
{
    for (size_t i = 0; i < report->requirements.count; i++)
        if (!report->requirements.items[i].is_of_size)
            return true;
    return false;
}

static const char *after_a_miss(const ptq_job *job, const ptq_data *data, bool made_the_file)
{
    if (ptq_is_accurate_enough(job->report))
        return "make the file smaller with narrower weights or fewer float layers, or allow more "
               "in check.require";
    if (!made_the_file)
        return "quantize the float model anew with `quantize run`, and check.on_miss: search";
    if (job->options->check.on_miss == PTQ_ON_MISS_SEARCH ||
        (data->chooses && !job->report->floor.reached))
        return "calibrate on more samples, which are like those of the check, or ask less in "
               "check.require";
    return "set check.on_miss: search, which gives the fewest layers more precision";
}

const char *ptq_next_step(const ptq_job *job, const ptq_data *data, bool made_the_file)
{
    const ptq_report *report = job->report;

    if (!report->passed)
        return after_a_miss(job, data, made_the_file);
    if (data->model->model->cannot_run)
        return job->options->calibration.statistics
                   ? "measure what was lost with llama-perplexity --kl-divergence"
                   : "set calibration.statistics to an importance matrix from llama-imatrix, which "
                     "lowers the error";
    if (!report->check_samples)
        return "set check.data to some real samples, to measure what was lost";
    if (ptq_report_is_doubtful(report))
        return "make sure that the samples are preprocessed as in training; then leave out both "
               "types, so that each layer gets what it needs";
    if (!requires_accuracy(report) && report->detector.units)
        return "set check.require, such as {detections_kept: 0.95}, so that a worse model fails "
               "the job";
    if (!data->chooses && !requires_accuracy(report))
        return "set check.require, such as {sqnr_db: 20}, so that a worse model fails the job";
    if (report->checked_on_calibration)
        return "set check.data to samples that calibration has not seen";
    if (any_undecided(report))
        return "add samples to check.data, since others could have given another verdict";
    return "time it in its runtime, on the machine that will run it";
}
