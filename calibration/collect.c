#include "calibration/collect.h"

#include "calibration/observe.h"
#include "calibration/padding.h"
#include "exec/overflow.h"
#include "exec/stopwatch.h"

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
    ptq_excerpt *excerpts;
    bool counted, cached, excerpted; /* of the sample that it runs */
} worker;

struct collector {
    ptq_statistics *statistics;
    ptq_collection given;
    ptq_padding padding;
    bool *tapped, *discards_nan; /* by value id */
    worker *workers;
    pthread_mutex_t locks[LOCK_COUNT];
};

static ptq_tensor_stats *stats_for(const worker *self, const ptq_value *value)
{
    const ptq_statistics *statistics = self->shared->statistics;

    return self->counted && value && value->id < statistics->value_count ? statistics->of[value->id]
                                                                         : NULL;
}

static ptq_status observe(worker *self, const ptq_value *value, const ptq_tensor *tensor,
                          ptq_error *err)
{
    ptq_tensor_stats *stats = stats_for(self, value);

    if (self->excerpted && value)
        ptq_excerpts_keep(&self->shared->given.output_cache->watch, self->excerpts,
                          self->observer.sample, value, tensor);
    if (!stats)
        return PTQ_OK;
    self->observer.skips_nan = self->shared->discards_nan[value->id];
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
    if (node->fusion.clamps && ptq_node_operation(node) == PTQ_ADDITION)
        for (size_t slot = 0; slot < 2; slot++)
            PTQ_TRY(observe_addend(user, node, slot, outputs, err));
    return PTQ_OK;
}

static void after_tile(void *user, const ptq_value *value, const ptq_tensor *tensor, size_t ready)
{
    worker *self = user;
    const ptq_tensor_stats *stats = stats_for(self, value);

    if (stats)
        ptq_observe_tile(&self->observer, stats, tensor, ready);
}

static ptq_status refuse_overflow(worker *self, const ptq_tensor *inputs, const ptq_value *output,
                                  ptq_error *err)
{
    const ptq_value *first;

    PTQ_TRY(ptq_overflow_find(self->shared->given.program, inputs, output, &self->sample_arena,
                              &first, err));
    return ptq_fail(
        err, PTQ_ERR_DATA,
        "sample %zu (%s) overflows the float model: NaN or infinity first appears in tensor "
        "'%s', from %s, and reaches output '%s'; check the preprocessing, and the "
        "model's weights",
        self->observer.sample,
        ptq_samples_place(self->shared->given.samples, self->observer.sample).text, first->name,
        first->producer ? first->producer->op : "a constant", output->name);
}

static ptq_status collect_sample(void *context, size_t task, size_t worker_index, ptq_error *err)
{
    const collector *shared = context;
    const ptq_collection *given = &shared->given;
    const ptq_graph *graph = given->graph;
    const size_t index = ptq_samples_share(given->samples).first + task;
    worker *self = &shared->workers[worker_index];
    ptq_tensor *inputs;
    double seconds;

    self->counted = !given->skipped || !given->skipped[index];
    self->cached = ptq_output_cache_wants(given->output_cache, index);
    if (!self->counted && !self->cached)
        return PTQ_OK;
    self->excerpted = ptq_output_cache_wants_excerpts(given->output_cache, index);
    if (self->excerpted)
        ptq_excerpts_clear(&given->output_cache->watch, self->excerpts);
    ptq_arena_free(&self->sample_arena);
    self->observer.sample = index;
    self->observer.followed = NULL;
    if (!self->runner) {
        PTQ_TRY(ptq_runner_create(given->program, &self->runner, err));
        ptq_runner_narrow_taps(self->runner, shared->tapped);
    }
    PTQ_NEW(inputs, &self->sample_arena, graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read_finite(given->samples, index, &self->sample_arena, inputs, err));
    self->observer.inputs = inputs;
    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_TRY(observe(self, graph->inputs.items[i], &inputs[i], err));

    const ptq_tap tap = {after_node, self, after_tile};
    PTQ_TRY_AT(ptq_runner_run_timed(self->runner, inputs, &tap, &seconds, err), err,
               "sample %zu (%s)", index, ptq_samples_place(given->samples, index).text);
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (!ptq_tensor_is_below(&ptq_runner_outputs(self->runner)[i], INFINITY))
            return refuse_overflow(self, inputs, graph->outputs.items[i], err);
    if (self->cached)
        ptq_output_cache_keep(
            given->output_cache, index,
            &(ptq_float_run){ptq_runner_outputs(self->runner), self->excerpts, seconds});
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

static void mark_sum(const ptq_value *addend, bool *tapped)
{
    const ptq_values *addends = &ptq_sole_consumer(addend)->inputs;

    for (size_t slot = 0; slot < addends->count; slot++)
        tapped[addends->items[slot]->id] = true;
    tapped[ptq_clamped_sum_of(addend)->id] = true;
}

static ptq_status mark_tapped(collector *shared, ptq_error *err)
{
    ptq_statistics *statistics = shared->statistics;
    const ptq_output_cache *output_cache = shared->given.output_cache;

    PTQ_NEW(shared->tapped, &statistics->arena, ptq_program_value_count(shared->given.program),
            err);
    for (size_t id = 0; id < statistics->value_count; id++) {
        const ptq_tensor_stats *stats = statistics->of[id];

        shared->tapped[id] |=
            stats || (output_cache && output_cache->watch.count && output_cache->watch.marked[id]);
        if (stats && stats->effective)
            mark_sum(shared->given.graph->values.items[id], shared->tapped);
    }
    return PTQ_OK;
}

ptq_status ptq_collect(ptq_statistics *statistics, const ptq_collection *collection,
                       const ptq_engine *engine, ptq_error *err)
{
    const size_t worker_count = ptq_pool_size(engine->pool);
    const size_t excerpt_count =
        collection->output_cache ? collection->output_cache->watch.count : 0;
    collector shared = {.statistics = statistics, .given = *collection};

    statistics->samples = ptq_samples_count(collection->samples);
    PTQ_TRY(ptq_padding_find(collection->graph, &statistics->arena, &shared.padding, err));
    PTQ_TRY(
        ptq_mark_discarded_nan(collection->graph, &statistics->arena, &shared.discards_nan, err));
    PTQ_TRY(mark_tapped(&shared, err));
    PTQ_NEW(shared.workers, &statistics->arena, worker_count, err);
    for (size_t i = 0; i < worker_count; i++) {
        shared.workers[i] = (worker){
            .shared = &shared,
            .observer = {.kernels = &engine->kernels.statistics, .padding = &shared.padding}};
        PTQ_NEW(shared.workers[i].excerpts, &statistics->arena, excerpt_count, err);
    }
    for (size_t i = 0; i < LOCK_COUNT; i++)
        pthread_mutex_init(&shared.locks[i], NULL);

    const ptq_sample_range share = ptq_samples_share(collection->samples);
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
