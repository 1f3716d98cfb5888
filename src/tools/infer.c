#include "tools/tools.h"

#include "job/guard.h"
#include "job/inference.h"
#include "job/stream.h"
#include "report/text.h"
#include "report/warnings.h"
#include "rewrite/float32.h"

typedef struct infer_job {
    const char *data, *output;
    ptq_loaded loaded;
    ptq_samples *samples;
    ptq_inference inference;
} infer_job;

static ptq_status open_inputs(infer_job *job, const ptq_engine *engine, const ptq_options *options,
                              ptq_error *err)
{
    PTQ_TRY(ptq_loaded_read(&job->loaded, engine, options->model, options->calibration.signature,
                            options->target, err));
    if (ptq_formats[job->loaded.model->format].skips_half_steps)
        PTQ_TRY(ptq_rewrite_without_half_steps(job->loaded.model->graph, err));
    PTQ_TRY(ptq_loaded_pack(&job->loaded, engine, err));

    ptq_samples_spec spec = ptq_samples_spec_for(options, job->data, job->loaded.model->graph);
    spec.pool = engine->pool;
    spec.whole_if_fits = true;
    PTQ_TRY(ptq_stream_open(&spec, options, &job->loaded, engine, &job->samples, err));
    const size_t left_over = ptq_samples_left_over(job->samples);
    if (left_over)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: the model's fixed batch size leaves %zu row%s over; pad or trim the "
                        "data to whole batches",
                        job->data, left_over, ptq_plural(left_over));
    return PTQ_OK;
}

static ptq_status collect_warnings(const infer_job *job, ptq_report *report, ptq_error *err)
{
    const char *saturation, *note = ptq_samples_note(job->samples);

    PTQ_TRY(ptq_loaded_saturation_warning(&job->loaded, &saturation, err));
    if (saturation)
        PTQ_TRY(ptq_warn(report, false, err, "%s", saturation));
    return note ? ptq_warn(report, false, err, "%s", note) : PTQ_OK;
}

static ptq_status run_samples(infer_job *job, const ptq_engine *engine, ptq_error *err)
{
    const ptq_model *model = job->loaded.model;
    ptq_inference *inference = &job->inference;
    ptq_npz_array *arrays;

    *inference = (ptq_inference){model->graph, ptq_loaded_runnable(&job->loaded), job->samples,
                                 .count = ptq_samples_count(job->samples)};
    PTQ_TRY_AT(ptq_inference_run(inference, "running", engine, err), err, "%s", model->path);
    PTQ_NEW(arrays, &inference->arena, model->graph->outputs.count, err);
    for (size_t i = 0; i < model->graph->outputs.count; i++)
        PTQ_TRY_AT(ptq_inference_join(inference, i, false, &arrays[i], err), err, "%s", job->data);
    return ptq_npz_write(job->output, arrays, model->graph->outputs.count, err);
}

ptq_status ptq_job_infer(const ptq_engine *engine, const ptq_options *options, const char *data,
                         const char *output, bool dry_run, ptq_report *report, ptq_error *err)
{
    infer_job job = {.data = data, .output = output};

    PTQ_TRY(ptq_guard_command(&(ptq_command){options, &data, 1, output, dry_run}, err));
    ptq_status status = open_inputs(&job, engine, options, err);
    if (status == PTQ_OK)
        status = collect_warnings(&job, report, err);
    if (status == PTQ_OK && !dry_run)
        status = run_samples(&job, engine, err);
    ptq_samples_close(job.samples);
    ptq_loaded_close(&job.loaded);
    ptq_arena_free(&job.inference.arena);
    return status;
}
