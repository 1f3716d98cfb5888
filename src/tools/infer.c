#include "tools/tools.h"

#include "data/npy.h"
#include "data/samples.h"
#include "exec/runner.h"
#include "job/guard.h"
#include "job/stream.h"
#include "report/text.h"
#include "report/warnings.h"
#include "rewrite/float32.h"
#include "tensor/convert.h"

#include <string.h>

typedef struct worker_state {
    ptq_runner *runner;
    ptq_arena inputs, results;
} worker_state;

typedef struct inference {
    ptq_arena arena;
    const char *data, *output;
    ptq_loaded loaded;
    ptq_samples *samples;
    worker_state *workers;
    ptq_tensor *results; /* each sample's outputs in turn */
} inference;

/* In a type that NumPy has, so that every piece is whole bytes. */
static ptq_status keep(const ptq_tensor *output, ptq_arena *arena, ptq_tensor *kept, ptq_error *err)
{
    *kept = (ptq_tensor){.type = ptq_numpy_type(output->type), .shape = output->shape};
    PTQ_TRY(ptq_tensor_alloc(kept, arena, err));
    if (ptq_tensor_count(kept))
        ptq_convert(kept->data, kept->type, output->data, output->type, ptq_tensor_count(kept));
    return PTQ_OK;
}

static ptq_status run_sample(void *context, size_t index, size_t worker_index, ptq_error *err)
{
    const inference *job = context;
    worker_state *worker = &job->workers[worker_index];
    const ptq_model *model = job->loaded.model;
    const size_t count = model->graph->outputs.count;
    ptq_tensor *inputs;

    if (!worker->runner)
        PTQ_TRY(ptq_runner_create(job->loaded.program, &worker->runner, err));
    ptq_arena_free(&worker->inputs);
    PTQ_NEW(inputs, &worker->inputs, model->graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read(job->samples, index, &worker->inputs, inputs, err));
    PTQ_TRY_AT(ptq_runner_run(worker->runner, inputs, NULL, err), err, "%s, on sample %zu (%s)",
               model->path, index, ptq_samples_place(job->samples, index).text);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(keep(&ptq_runner_outputs(worker->runner)[i], &worker->results,
                     &job->results[index * count + i], err));
    return PTQ_OK;
}

/* What a sample's output adds along axis 0. Rows and scalars get a new axis for it. */
static ptq_status piece_shape(const inference *job, const ptq_shape *shape, ptq_shape *piece,
                              ptq_error *err)
{
    *piece = *shape;
    if (shape->rank && ptq_samples_cut_of(job->samples) != PTQ_CUT_ROWS)
        return PTQ_OK;
    if (shape->rank == PTQ_MAX_RANK)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it has too many axes to stack; run one sample at a time");
    *piece = (ptq_shape){shape->rank + 1, {1}};
    memcpy(piece->dims + 1, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    return PTQ_OK;
}

static ptq_status stack(inference *job, size_t output, ptq_tensor *stacked, ptq_error *err)
{
    const size_t count = ptq_samples_count(job->samples);
    const size_t stride = job->loaded.model->graph->outputs.count;
    const ptq_tensor *parts = &job->results[output];

    *stacked = parts[0];
    if (count == 1 && ptq_samples_cut_of(job->samples) == PTQ_CUT_NONE)
        return PTQ_OK;
    PTQ_TRY(piece_shape(job, &parts[0].shape, &stacked->shape, err));
    for (size_t i = 1; i < count; i++) {
        ptq_shape piece;

        PTQ_TRY(piece_shape(job, &parts[i * stride].shape, &piece, err));
        stacked->shape.dims[0] += piece.dims[0];
        piece.dims[0] = stacked->shape.dims[0];
        if (!ptq_shape_equal(&piece, &stacked->shape) || parts[i * stride].type != stacked->type)
            return ptq_fail(
                err, PTQ_ERR_DATA,
                "it is %s for sample 0 and %s for sample %zu (%s), which do not stack; run "
                "them separately",
                ptq_shape_print(&parts[0].shape).text,
                ptq_shape_print(&parts[i * stride].shape).text, i,
                ptq_samples_place(job->samples, i).text);
    }
    PTQ_TRY(ptq_tensor_alloc(stacked, &job->arena, err));

    char *to = stacked->data;
    for (size_t i = 0; i < count; i++)
        to = mempcpy(to, parts[i * stride].data, ptq_tensor_bytes(&parts[i * stride]));
    return PTQ_OK;
}

static ptq_status write_outputs(inference *job, ptq_error *err)
{
    const ptq_values *outputs = &job->loaded.model->graph->outputs;
    const char **names;
    ptq_tensor *tensors;

    PTQ_NEW(names, &job->arena, outputs->count, err);
    PTQ_NEW(tensors, &job->arena, outputs->count, err);
    for (size_t i = 0; i < outputs->count; i++) {
        names[i] = outputs->items[i]->name;
        PTQ_TRY_AT(stack(job, i, &tensors[i], err), err, "%s: output '%s'", job->data, names[i]);
    }
    return ptq_npz_write(job->output, names, tensors, outputs->count, err);
}

static ptq_status open_inputs(inference *job, const ptq_engine *engine, const ptq_options *options,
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

static ptq_status collect_warnings(const inference *job, ptq_report *report, ptq_error *err)
{
    const char *saturation, *note = ptq_samples_note(job->samples);

    PTQ_TRY(ptq_loaded_saturation_warning(&job->loaded, &saturation, err));
    if (saturation)
        PTQ_TRY(ptq_warn(report, false, err, "%s", saturation));
    return note ? ptq_warn(report, false, err, "%s", note) : PTQ_OK;
}

static ptq_status run_samples(inference *job, const ptq_engine *engine, ptq_error *err)
{
    const size_t count = ptq_samples_count(job->samples);
    const size_t sample_size = job->loaded.model->graph->outputs.count * sizeof *job->results;

    job->results = ptq_arena_alloc(&job->arena, count, sample_size);
    PTQ_TRY_MEMORY(job->results, err);
    PTQ_NEW(job->workers, &job->arena, ptq_pool_size(engine->pool), err);
    PTQ_TRY(
        ptq_progress_run(&engine->progress, "running", engine->pool, count, run_sample, job, err));
    return write_outputs(job, err);
}

ptq_status ptq_job_infer(const ptq_engine *engine, const ptq_options *options, const char *data,
                         const char *output, bool dry_run, ptq_report *report, ptq_error *err)
{
    inference job = {.data = data, .output = output};

    PTQ_TRY(ptq_guard_command(&(ptq_command){options, &data, 1, output, dry_run}, err));
    ptq_status status = open_inputs(&job, engine, options, err);
    if (status == PTQ_OK)
        status = collect_warnings(&job, report, err);
    if (status == PTQ_OK && !dry_run)
        status = run_samples(&job, engine, err);
    for (size_t i = 0; job.workers && i < ptq_pool_size(engine->pool); i++) {
        ptq_runner_free(job.workers[i].runner);
        ptq_arena_free(&job.workers[i].inputs);
        ptq_arena_free(&job.workers[i].results);
    }
    ptq_samples_close(job.samples);
    ptq_loaded_close(&job.loaded);
    ptq_arena_free(&job.arena);
    return status;
}
