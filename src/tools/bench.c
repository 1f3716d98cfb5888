#include "tools/tools.h"

#include "base/files/memory_file.h"
#include "data/constants.h"
#include "exec/stopwatch.h"
#include "job/stream.h"
#include "report/timings.h"
#include "tensor/convert.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double timing_seconds = 1, profiling_seconds = 0.3;
/* It survives the halvings of any usual network. */
enum { IMAGE_SIDE = 256 };
enum { FEWEST_RUNS = 3, MOST_RUNS = 100000 };

/* A node in a loop runs many times in one run of the model. */
typedef struct node_clock {
    const ptq_node *node;
    double this_run, best;
} node_clock;

typedef struct benchmark {
    ptq_arena arena;
    ptq_loaded loaded;
    ptq_samples *samples;
    ptq_runner *runner;
    ptq_tensor *inputs;
    double *seconds;    /* of each timed run */
    node_clock *clocks; /* by the id of a node's first output */
    double last_tick;
} benchmark;

/* Four axes, with few channels and a dynamic width. */
static bool is_open_image(const ptq_shape *shape)
{
    enum { MOST_CHANNELS = 4 };
    const int64_t *dims = shape->dims;

    return shape->rank == 4 && ((dims[1] > 0 && dims[1] <= MOST_CHANNELS && dims[3] < 0) ||
                                (dims[3] > 0 && dims[3] <= MOST_CHANNELS && dims[2] < 0));
}

static ptq_status make_input(const ptq_value *value, ptq_arena *arena, ptq_tensor *input,
                             ptq_error *err)
{
    *input = (ptq_tensor){.type = value->type, .shape = value->shape};
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (input->shape.dims[axis] < 0)
            input->shape.dims[axis] = axis && is_open_image(&value->shape) ? IMAGE_SIDE : 1;
    if (value->type == PTQ_NO_TYPE || !value->has_shape || !ptq_shape_valid(&input->shape))
        return ptq_fail(err, PTQ_ERR_MODEL, "input '%s' states no usable type and shape",
                        value->name);
    PTQ_TRY(ptq_tensor_alloc(input, arena, err));

    /* Integers stay 0, since they may be indices. Floats spread over [0, 1). */
    const size_t count = ptq_dtypes[input->type].is_float ? ptq_tensor_count(input) : 0;
    for (size_t i = 0; i < count; i++)
        ptq_element_set_real(input->data, input->type, i,
                             (uint32_t)((i + 1) * 2654435761U) / 0x1p32);
    return PTQ_OK;
}

static ptq_status run_on_made_inputs(benchmark *job, const ptq_constant_inputs *constants,
                                     ptq_error *err)
{
    const ptq_values *inputs = &job->loaded.model->graph->inputs;
    ptq_values others;

    PTQ_TRY(ptq_constants_bind(constants, inputs, &job->arena, &others, err));
    for (size_t i = 0; i < inputs->count; i++) {
        const ptq_value *input = inputs->items[i];
        const ptq_constant_input *constant = ptq_constant_of(constants, input);

        PTQ_TRY(make_input(input, &job->arena, &job->inputs[i], err));
        if (constant)
            PTQ_TRY(ptq_constant_fill(constant, input, (ptq_fed){inputs, job->inputs}, &job->arena,
                                      &job->inputs[i], err));
    }
    return ptq_runner_run(job->runner, job->inputs, NULL, err);
}

/* The first run also plans, and touches the buffers. */
static ptq_status warm_up(benchmark *job, const ptq_engine *engine, const ptq_options *options,
                          const char *data, ptq_error *err)
{
    const ptq_model *model = job->loaded.model;
    ptq_samples_spec spec = ptq_samples_spec_for(options, data, model->graph);

    PTQ_TRY(ptq_runner_create(job->loaded.program, &job->runner, err));
    ptq_runner_narrow_taps(job->runner, NULL);
    PTQ_NEW(job->inputs, &job->arena, model->graph->inputs.count, err);
    if (!data) {
        PTQ_TRY_AT(run_on_made_inputs(job, &options->calibration.constants, err), err,
                   "%s, on made-up inputs (give real ones with --data)", model->path);
        return PTQ_OK;
    }
    spec.limit = 1;
    PTQ_TRY(ptq_stream_open(&spec, options, &job->loaded, engine, &job->samples, err));
    PTQ_TRY(ptq_samples_read(job->samples, 0, &job->arena, job->inputs, err));
    PTQ_TRY_AT(ptq_runner_run(job->runner, job->inputs, NULL, err), err, "%s", model->path);
    return PTQ_OK;
}

static ptq_status timed_run(void *context, size_t index, size_t worker, ptq_error *err)
{
    benchmark *job = context;
    const double start = ptq_seconds();

    (void)worker;
    PTQ_TRY(ptq_runner_run(job->runner, job->inputs, NULL, err));
    job->seconds[index] = ptq_seconds() - start;
    return PTQ_OK;
}

static size_t runs_within(double budget, double each)
{
    return (size_t)fmax(FEWEST_RUNS, fmin(MOST_RUNS, budget / fmax(each, 1e-9)));
}

static ptq_status time_model(benchmark *job, const ptq_progress *progress, ptq_timings *timings,
                             ptq_error *err)
{
    PTQ_NEW(job->seconds, &job->arena, MOST_RUNS, err);
    PTQ_TRY(timed_run(job, 0, 0, err));
    timings->runs = runs_within(timing_seconds, job->seconds[0]);
    PTQ_TRY(ptq_progress_run(progress, "timing", NULL, timings->runs, timed_run, job, err));
    timings->median_ms = 1e3 * ptq_median_seconds(job->seconds, timings->runs);
    timings->best_ms = 1e3 * job->seconds[0];
    return PTQ_OK;
}

static ptq_status tick(void *user, const ptq_node *node, const ptq_tensor *outputs, ptq_error *err)
{
    benchmark *job = user;
    const double now = ptq_seconds();
    const ptq_value *output = NULL;

    (void)outputs, (void)err;
    for (size_t slot = 0; slot < node->outputs.count && !output; slot++)
        output = node->outputs.items[slot];
    if (output) {
        node_clock *clock = &job->clocks[output->id];

        if (!clock->node)
            *clock = (node_clock){.node = node, .best = INFINITY};
        clock->this_run += now - job->last_tick;
    }
    job->last_tick = now;
    return PTQ_OK;
}

static ptq_status profiled_run(void *context, size_t index, size_t worker, ptq_error *err)
{
    benchmark *job = context;

    (void)index, (void)worker;
    job->last_tick = ptq_seconds();
    PTQ_TRY(ptq_runner_run(job->runner, job->inputs, &(ptq_tap){tick, .user = job}, err));
    for (size_t i = 0; i < job->loaded.fused->values.count; i++) {
        job->clocks[i].best = fmin(job->clocks[i].best, job->clocks[i].this_run);
        job->clocks[i].this_run = 0;
    }
    return PTQ_OK;
}

static void add_node(ptq_timings *timings, const node_clock *clock)
{
    const ptq_time_spent node = {ptq_node_label(clock->node), clock->node->op,
                                 clock->node->fusion.inputs != NULL, 1, 1e3 * clock->best};
    ptq_time_spent *op = timings->operators, *end = op + timings->operator_count;

    timings->nodes[timings->node_count++] = node;
    while (op < end && (op->integer != node.integer || strcmp(op->op, node.op) != 0))
        op++;
    timings->operator_count += op == end;
    *op = (ptq_time_spent){NULL, node.op, node.integer, op->count + 1, op->ms + node.ms};
}

static int slowest_first(const void *a, const void *b)
{
    const double first = ((const ptq_time_spent *)a)->ms, second = ((const ptq_time_spent *)b)->ms;

    return (first < second) - (first > second);
}

/* In runs of their own, because reading the clock after each node slows a small model down. */
static ptq_status time_nodes(benchmark *job, const ptq_progress *progress, ptq_timings *timings,
                             ptq_error *err)
{
    const size_t count = job->loaded.fused->values.count;
    const size_t runs = runs_within(profiling_seconds, timings->median_ms / 1e3);

    PTQ_NEW(job->clocks, &job->arena, count, err);
    PTQ_NEW(timings->nodes, &job->arena, count, err);
    PTQ_NEW(timings->operators, &job->arena, count, err);
    PTQ_TRY(ptq_progress_run(progress, "profiling", NULL, runs, profiled_run, job, err));
    for (size_t i = 0; i < count; i++)
        if (job->clocks[i].node)
            add_node(timings, &job->clocks[i]);
    qsort(timings->nodes, timings->node_count, sizeof(ptq_time_spent), slowest_first);
    qsort(timings->operators, timings->operator_count, sizeof(ptq_time_spent), slowest_first);
    return PTQ_OK;
}

static ptq_status measure(benchmark *job, const ptq_engine *engine, const ptq_options *options,
                          const char *data, ptq_timings *timings, ptq_error *err)
{
    PTQ_TRY(ptq_loaded_open(&job->loaded, engine, options->model, options->calibration.signature,
                            options->target, err));
    timings->target = job->loaded.target->name;
    PTQ_TRY(warm_up(job, engine, options, data, err));
    timings->inputs = &job->loaded.model->graph->inputs;
    timings->fed = job->inputs;
    PTQ_TRY(time_model(job, &engine->progress, timings, err));
    return time_nodes(job, &engine->progress, timings, err);
}

ptq_status ptq_job_bench(const ptq_engine *engine, const ptq_options *options, const char *data,
                         bool as_json, ptq_buffer *out, ptq_error *err)
{
    const ptq_engine one_thread = {.kernels = engine->kernels, .progress = engine->progress};
    ptq_timings timings = {.model = ptq_path_shown(options->model),
                           .isa = ptq_isa_names[engine->kernels.isa]};
    benchmark job = {0};
    ptq_status status = measure(&job, &one_thread, options, data, &timings, err);

    if (status == PTQ_OK)
        status = (as_json ? ptq_timings_json : ptq_timings_text)(&timings, out, err);
    ptq_runner_free(job.runner);
    ptq_samples_close(job.samples);
    ptq_loaded_close(&job.loaded);
    ptq_arena_free(&job.arena);
    return status;
}
