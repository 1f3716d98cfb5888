#include "calibration/collect.h"

#include "calibration/observe.h"
#include "exec/runner.h"

#include <math.h>
#include <pthread.h>

/* Threads share one set of statistics. They are seldom at the same tensor, so they seldom wait. */
enum { LOCK_COUNT = 61 };

typedef struct collector collector;

typedef struct worker {
    collector *shared;
    ptq_runner *runner;
    ptq_observer observer;
    ptq_arena sample_arena;
} worker;

struct collector {
    ptq_statistics *statistics;
    const ptq_graph *graph;
    const ptq_program *program;
    const ptq_samples *samples;
    const bool *skipped;
    ptq_padding padding;
    worker *workers;
    pthread_mutex_t locks[LOCK_COUNT];
};

static ptq_tensor_stats *stats_for(const worker *self, const ptq_value *value)
{
    const ptq_statistics *statistics = self->shared->statistics;

    return value && value->id < statistics->value_count ? statistics->of[value->id] : NULL;
}

static ptq_status observe(worker *self, const ptq_value *value, const ptq_tensor *tensor,
                          ptq_error *err)
{
    ptq_tensor_stats *stats = stats_for(self, value);

    if (!stats)
        return PTQ_OK;
    pthread_mutex_t *lock = &self->shared->locks[value->id % LOCK_COUNT];
    pthread_mutex_lock(lock);
    const ptq_status status = ptq_observe(&self->observer, stats, tensor, err);
    pthread_mutex_unlock(lock);
    return status;
}

static ptq_status observe_addend(worker *self, const ptq_node *add, size_t slot,
                                 const ptq_tensor *sum, ptq_error *err)
{
    const ptq_value *value = add->inputs.items[slot];
    ptq_tensor_stats *stats = stats_for(self, value);

    if (!stats || !stats->effective)
        return PTQ_OK;
    pthread_mutex_t *lock = &self->shared->locks[value->id % LOCK_COUNT];
    pthread_mutex_lock(lock);
    const ptq_status status =
        ptq_observe_addend(&self->observer, stats, ptq_runner_peek(self->runner, value),
                           ptq_runner_peek(self->runner, add->inputs.items[!slot]), sum, err);
    pthread_mutex_unlock(lock);
    return status;
}

static ptq_status after_node(void *user, const ptq_node *node, const ptq_tensor *outputs,
                             ptq_error *err)
{
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        PTQ_TRY(observe(user, node->outputs.items[slot], &outputs[slot], err));
    if (node->fusion.clamps && ptq_node_is(node, "Add"))
        for (size_t slot = 0; slot < 2; slot++)
            PTQ_TRY(observe_addend(user, node, slot, outputs, err));
    return PTQ_OK;
}

static ptq_status collect_sample(void *context, size_t task, size_t worker_index, ptq_error *err)
{
    const collector *shared = context;
    const ptq_graph *graph = shared->graph;
    const size_t index = ptq_samples_share(shared->samples).first + task;
    worker *self = &shared->workers[worker_index];
    ptq_tensor *inputs;

    if (shared->skipped && shared->skipped[index])
        return PTQ_OK;
    ptq_arena_free(&self->sample_arena);
    self->observer.sample = index;
    if (!self->runner)
        PTQ_TRY(ptq_runner_create(shared->program, &self->runner, err));
    PTQ_NEW(inputs, &self->sample_arena, graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read_sound(shared->samples, index, &self->sample_arena, inputs, err));
    self->observer.inputs = inputs;
    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_TRY(observe(self, graph->inputs.items[i], &inputs[i], err));

    PTQ_TRY(ptq_runner_run(self->runner, inputs, &(ptq_tap){after_node, self}, err));
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (!ptq_tensor_is_below(&ptq_runner_outputs(self->runner)[i], INFINITY))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "sample %zu overflows the float model: output '%s' has NaN or "
                            "infinity; check the preprocessing, and the model's weights",
                            index, graph->outputs.items[i]->name);
    return PTQ_OK;
}

static bool is_constant(const ptq_tensor_stats *stats)
{
    for (size_t c = 0; c < stats->channel_count; c++)
        if (stats->channels[c].min != stats->channels[0].min ||
            stats->channels[c].max != stats->channels[0].min)
            return false;
    return true;
}

/* One input may well be constant, such as a state of zeros, but not all of them. */
ptq_status ptq_refuse_constant_data(const ptq_statistics *statistics, const ptq_graph *graph,
                                    ptq_error *err)
{
    const ptq_tensor_stats *stats = NULL;

    for (size_t i = graph->inputs.count; i-- > 0;) {
        stats = ptq_statistics_of(statistics, graph->inputs.items[i]);
        if (!stats || stats->unbounded || !is_constant(stats))
            return PTQ_OK;
    }
    if (!stats)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA,
                    "input '%s' is %g everywhere in every sample; calibrate on real samples",
                    graph->inputs.items[0]->name, stats->channels[0].min);
}

ptq_status ptq_collect(ptq_statistics *statistics, const ptq_graph *graph,
                       const ptq_program *program, const ptq_samples *samples, const bool *skipped,
                       const ptq_engine *engine, ptq_error *err)
{
    const size_t worker_count = ptq_pool_size(engine->pool);
    collector shared = {.statistics = statistics,
                        .graph = graph,
                        .program = program,
                        .samples = samples,
                        .skipped = skipped};

    statistics->samples = ptq_samples_count(samples);
    PTQ_TRY(ptq_padding_find(graph, &statistics->arena, &shared.padding, err));
    PTQ_NEW(shared.workers, &statistics->arena, worker_count, err);
    for (size_t i = 0; i < worker_count; i++)
        shared.workers[i] = (worker){
            .shared = &shared,
            .observer = {.kernels = &engine->kernels.statistics, .padding = &shared.padding}};
    for (size_t i = 0; i < LOCK_COUNT; i++)
        pthread_mutex_init(&shared.locks[i], NULL);

    const ptq_sample_range share = ptq_samples_share(samples);
    const ptq_status status =
        ptq_progress_run(&engine->progress, "calibrating", engine->pool, share.end - share.first,
                         collect_sample, &shared, err);
    for (size_t i = 0; i < LOCK_COUNT; i++)
        pthread_mutex_destroy(&shared.locks[i]);
    for (size_t i = 0; i < worker_count; i++) {
        ptq_runner_free(shared.workers[i].runner);
        ptq_observer_free(&shared.workers[i].observer);
        ptq_arena_free(&shared.workers[i].sample_arena);
    }
    return status;
}
