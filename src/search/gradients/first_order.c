#include "search/gradients/first_order.h"

#include "base/hash.h"
#include "config/tuning.h"
#include "gradient/backward.h"
#include "gradient/tensors.h"
#include "graph/subgraphs.h"
#include "search/gradients/task_seed.h"
#include "search/replay.h"

#include <math.h>
#include <string.h>

/* A sample costs up to 12 runs of the model, and gets twice that of the work. Fewer layers are
 * measured as quickly. */
enum { RUNS_FOR_A_SAMPLE = 24, FEWEST_LAYERS = 8 };
enum { FEWEST_SAMPLES = 4, MOST_SAMPLES = 128, WANTED_PROBES = 256, MOST_PROBES_OF_A_SAMPLE = 4 };

typedef struct prediction {
    const ptq_sensitivity_task *task;
    const ptq_engine *engine;
    const ptq_graph *graph;
    ptq_arena arena;
    ptq_padding padding;
    ptq_program *program; /* of the graph before fusing, which the gradients' rules know */
    ptq_runner **runners; /* for each worker */
    bool *watched;        /* by value id */
    size_t samples, probes;
    size_t first_turn; /* of the samples that this machine probes */
    double *signals;   /* by sample and output */
    float *scales;     /* by output */
    double *squares;   /* by sample and part; NaN without a gradient */
} prediction;

typedef struct sample_run {
    const prediction *p;
    size_t turn;
    ptq_replay replay;
    ptq_activation_store store;
    ptq_task_seed *seeds;
} sample_run;

/* Whether a change of that input can reach the node's results unseen by their gradient. */
static bool hides_changes(const ptq_node *node, size_t slot)
{
    const ptq_gradient_rule *rule = ptq_gradient_rule_for(node);

    return !rule || rule->still & PTQ_INPUT(slot) ||
           (ptq_node_has(node, PTQ_OP_CASTS) &&
            !ptq_dtypes[ptq_attr_type(node, "to", PTQ_F32)].is_float);
}

/* The backward pass takes a rounding or a decision to be constant, but an error may tip it. */
static ptq_status find_hidden(prediction *p, bool *hidden, ptq_error *err)
{
    for (size_t i = 0; i < p->graph->outputs.count; i++)
        hidden[p->graph->outputs.items[i]->id] |= !ptq_view_has_gradient(&p->task->trial->views[i]);
    for (const ptq_node *node = p->graph->last; node; node = node->previous) {
        const ptq_op *op = ptq_op_find(node->op);
        bool is_hidden = false;
        ptq_values reads;

        if (!op || op->reads_shapes_only)
            continue;
        for (size_t slot = 0; slot < node->outputs.count; slot++)
            is_hidden |= node->outputs.items[slot] && hidden[node->outputs.items[slot]->id];
        PTQ_TRY(ptq_node_reads(node, &p->arena, &reads, err));
        for (size_t slot = 0; slot < reads.count; slot++)
            if (reads.items[slot])
                hidden[reads.items[slot]->id] |= is_hidden || hides_changes(node, slot);
    }
    return PTQ_OK;
}

static ptq_status watch_layers(prediction *p, size_t *count, ptq_error *err)
{
    const size_t values = ptq_program_value_count(p->task->trial->reference.program);
    bool *hidden;

    PTQ_NEW(hidden, &p->arena, values, err);
    PTQ_NEW(p->watched, &p->arena, values, err);
    PTQ_TRY(find_hidden(p, hidden, err));
    for (size_t id = 0; id < values; id++) {
        p->watched[id] = p->task->parts->giving[id] && !hidden[id];
        *count += p->watched[id];
    }
    return PTQ_OK;
}

static ptq_status run_forward(sample_run *r, size_t worker, ptq_error *err)
{
    const prediction *p = r->p;
    const ptq_trial *trial = p->task->trial;
    const size_t middle = (2 * r->turn + 1) * trial->chosen_count / (2 * p->samples);

    if (!p->runners[worker])
        PTQ_TRY(ptq_runner_create(trial->reference.program, &p->runners[worker], err));
    r->replay.runner = p->runners[worker];
    PTQ_TRY(ptq_replay_start(&r->replay, trial->chosen[middle], 1, NULL, err));
    PTQ_NEW(r->seeds, &r->replay.arena, p->graph->outputs.count, err);
    for (size_t i = 0; i < p->graph->outputs.count; i++)
        PTQ_TRY(ptq_task_seed_make(&trial->views[i], &r->replay.frames->outputs[i],
                                   &r->replay.scratch, &r->seeds[i], err));
    return PTQ_OK;
}

static sample_run start_sample(const prediction *p, size_t turn)
{
    return (sample_run){p, turn,
                        .replay = {p->task->trial, p->task->parts, .padding = &p->padding}};
}

static ptq_status find_signals(void *context, size_t turn, size_t worker, ptq_error *err)
{
    const prediction *p = context;
    sample_run r = start_sample(p, turn);
    const ptq_status status = run_forward(&r, worker, err);

    for (size_t i = 0; status == PTQ_OK && i < p->graph->outputs.count; i++)
        p->signals[turn * p->graph->outputs.count + i] = r.seeds[i].signal;
    ptq_replay_free(&r.replay);
    return status;
}

/* With these, one pass through all the outputs adds up their shares of noise. */
static void find_scales(const prediction *p)
{
    const size_t outputs = p->graph->outputs.count;

    for (size_t i = 0; i < outputs; i++) {
        double signal = 0;

        for (size_t turn = 0; turn < p->samples; turn++)
            signal += p->signals[turn * outputs + i];
        p->scales[i] = signal > 0 ? (float)(1 / sqrt(signal)) : 0;
    }
}

static void seed(void *user, size_t probe, size_t output, const ptq_tensor *values)
{
    const sample_run *r = user;
    const uint64_t key = ptq_hash_pair(r->turn * MOST_PROBES_OF_A_SAMPLE + probe, output);

    /* Where the data decides a shape, the fused graph may have come to another. */
    if (ptq_shape_equal(&values->shape, &r->seeds[output].output->shape))
        ptq_task_seed_draw(&r->seeds[output], key, r->p->scales[output], values->data);
    else
        memset(values->data, 0, ptq_tensor_bytes(values));
}

static ptq_status add_square(void *user, const ptq_value *value, const ptq_tensor *values,
                             const ptq_tensor *gradient, ptq_error *err)
{
    sample_run *r = user;
    const ptq_parts *parts = r->p->task->parts;
    const size_t part = parts->giving[value->id] - 1;
    double *sum = &r->p->squares[r->turn * parts->list.count + part];
    ptq_tensor error;

    (void)values;
    ptq_arena_free(&r->replay.scratch);
    if (!ptq_activations_shape(r->replay.errors, part)->rank) /* the part did not run */
        return PTQ_OK;
    PTQ_TRY(ptq_activations_get(r->replay.errors, part, &r->replay.scratch, &error, err));
    if (!ptq_shape_equal(&error.shape, &gradient->shape))
        return PTQ_OK;
    PTQ_TRY(ptq_change_layout(&error, gradient->layout, &r->replay.scratch, err));

    const double product = ptq_row_dot(error.data, gradient->data, ptq_tensor_count(&error));
    *sum = (isnan(*sum) ? 0 : *sum) + (isfinite(product) ? product * product : INFINITY);
    return PTQ_OK;
}

static ptq_status run_both_ways(sample_run *r, size_t worker, ptq_error *err)
{
    const prediction *p = r->p;

    /* The errors and the tape share the worker's memory. */
    r->store.cap = p->task->memory / ptq_pool_size(p->engine->pool) / 2;
    r->store.samples = p->task->parts->list.count;
    PTQ_TRY(ptq_activations_create(&r->store, &r->replay.errors, err));
    PTQ_TRY(run_forward(r, worker, err));

    const ptq_backward backward = {p->graph,
                                   p->program,
                                   &p->engine->kernels,
                                   r->store.cap,
                                   p->probes,
                                   .watched = p->watched,
                                   .seed = seed,
                                   .visit_value = add_square,
                                   .user = r};
    return ptq_backward_run(&backward, r->replay.frames->inputs, err);
}

static ptq_status probe_sample(void *context, size_t index, size_t worker, ptq_error *err)
{
    const prediction *p = context;
    sample_run r = start_sample(p, p->first_turn + index);
    const ptq_status status = run_both_ways(&r, worker, err);

    ptq_activations_free(r.replay.errors);
    ptq_replay_free(&r.replay);
    return status;
}

static ptq_status probe_samples(void *context, size_t first, size_t end, ptq_error *err)
{
    prediction *p = context;

    p->first_turn = first;
    return ptq_progress_run(&p->engine->progress, "measuring sensitivity", p->engine->pool,
                            end - first, probe_sample, p, err);
}

static ptq_task_results squares_of(void *context, size_t turn)
{
    const prediction *p = context;
    const size_t parts = p->task->parts->list.count;

    return (ptq_task_results){{{p->squares + turn * parts, parts * sizeof *p->squares}}};
}

static ptq_digest key_of(void *context)
{
    const prediction *p = context;
    ptq_digest key = ptq_parts_digest(p->task->parts, p->task->trial);

    ptq_digest_add(&key, p->signals, p->samples * p->graph->outputs.count * sizeof *p->signals);
    return key;
}

static ptq_status prepare(prediction *p, ptq_error *err)
{
    const ptq_trial *trial = p->task->trial;
    const double affordable = p->task->most_work / p->task->parts->work / RUNS_FOR_A_SAMPLE;

    p->samples =
        PTQ_MIN((size_t)fmin(fmax(affordable, FEWEST_SAMPLES), MOST_SAMPLES), trial->chosen_count);
    p->probes = PTQ_MIN(ptq_divide_up(WANTED_PROBES, p->samples), (size_t)MOST_PROBES_OF_A_SAMPLE);
    PTQ_NEW(p->runners, &p->arena, ptq_pool_size(p->engine->pool), err);
    PTQ_NEW(p->signals, &p->arena, p->samples * p->graph->outputs.count, err);
    PTQ_NEW(p->scales, &p->arena, p->graph->outputs.count, err);
    PTQ_NEW(p->squares, &p->arena, p->samples * p->task->parts->list.count, err);
    for (size_t i = 0; i < p->samples * p->task->parts->list.count; i++)
        p->squares[i] = NAN;
    PTQ_TRY(ptq_padding_find(p->graph, &p->arena, &p->padding, err));
    return ptq_program_create(p->graph, NULL, ptq_program_target(trial->reference.program),
                              p->engine, &p->program, err);
}

static ptq_status predict(prediction *p, double *noise, ptq_error *err)
{
    const ptq_engine *engine = p->engine;
    const size_t parts = p->task->parts->list.count;
    size_t layers = 0;

    /* A stream's error also comes back through its state, which one pass does not see. */
    if (!p->task->trial->state_sources)
        PTQ_TRY(watch_layers(p, &layers, err));
    if (layers < FEWEST_LAYERS)
        return PTQ_OK;
    PTQ_TRY(prepare(p, err));
    PTQ_TRY(ptq_pool_run(engine->pool, p->samples, find_signals, p, err));
    find_scales(p);
    PTQ_TRY(ptq_team_run(&engine->team, engine->pool,
                         &(ptq_team_tasks){p->samples, probe_samples, squares_of, key_of, p}, err));
    for (size_t part = 0; part < parts; part++) {
        double mean = 0;

        for (size_t turn = 0; turn < p->samples; turn++)
            mean += p->squares[turn * parts + part] / (double)p->probes;
        noise[part] = mean <= ptq_most_predicted_noise ? mean : 0;
    }
    return PTQ_OK;
}

ptq_status ptq_predict_noise(const ptq_sensitivity_task *task, const ptq_engine *engine,
                             ptq_arena *arena, double **noise, ptq_error *err)
{
    prediction p = {task, engine, .graph = task->trial->reference.graph};

    PTQ_NEW(*noise, arena, task->parts->list.count, err);

    const ptq_status status = predict(&p, *noise, err);
    for (size_t i = 0; p.runners && i < ptq_pool_size(engine->pool); i++)
        ptq_runner_free(p.runners[i]);
    ptq_program_free(p.program);
    ptq_arena_free(&p.arena);
    return status;
}
