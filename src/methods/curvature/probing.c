#include "methods/curvature/probing.h"

#include "base/hash.h"
#include "check/decisions.h"
#include "formats/model.h"

#include <math.h>
#include <string.h>

/* The tensors of a pass grow with the tokens, so a checkpoint's longer sample is cut. */
enum { MOST_TOKENS = 256 };

typedef struct probe_run {
    const ptq_probing *probing;
    ptq_arena arena;
    ptq_program *program;
    ptq_padding padding;
    size_t count, first, wave; /* samples: all, before this wave, and in one */
    ptq_probe *probes;
} probe_run;

static bool is_checkpoint(const ptq_plan *plan)
{
    return ptq_formats[plan->target->format].is_decoder;
}

/* With u = ±sqrt(p), u - p sum(u) has the covariance diag(p) - p pᵀ. */
static void seed_token(const ptq_kernels *kernels, float *logits, size_t count, uint64_t key)
{
    float total = 0;

    kernels->vector.softmax(logits, logits, count, -INFINITY);
    for (size_t i = 0; i < count; i++) {
        /* Smaller ones would lead to subnormal numbers, which are slow. */
        const float root = logits[i] > 1e-12F ? sqrtf(logits[i]) : 0;

        logits[i] = ptq_hash_pair(key, i) & 1 ? root : -root;
        total += logits[i];
    }
    for (size_t i = 0; i < count; i++)
        logits[i] -= logits[i] * logits[i] * total;
}

/* Each of several outputs counts by its error over its own energy. */
static void seed_signs(float *values, size_t count, bool is_relative, uint64_t key)
{
    const float length = is_relative ? sqrtf(ptq_row_dot(values, values, count)) : 1;
    const float size = length > 1e-15F ? 1 / length : 0;

    for (size_t i = 0; i < count; i++)
        values[i] = ptq_hash_pair(key, i) & 1 ? size : -size;
}

static void seed(void *user, size_t pass, size_t output, const ptq_tensor *tensor)
{
    ptq_probe *probe = user;
    const ptq_probing *p = probe->probing;
    const ptq_shape *shape = &tensor->shape;
    const size_t outputs = p->plan->graph->outputs.count, count = ptq_tensor_count(tensor);
    const size_t width = shape->rank && count ? (size_t)shape->dims[shape->rank - 1] : 1;
    const size_t rows = count / width;
    const uint64_t key = ((uint64_t)(pass * outputs + output) << 32) + probe->index;
    const bool predicts =
        is_checkpoint(p->plan) ? shape->rank > 2 : p->split->views[output].kind == PTQ_KIND_TOKENS;
    const size_t skipped = predicts && p->skips_first_tokens ? rows / 2 : 0;
    const ptq_row_mask mask = ptq_padding_rows(probe->padding, probe->inputs, shape);
    float *values = tensor->data;

    if (!predicts)
        seed_signs(values, count, outputs > 1, key);
    for (size_t row = 0; row < rows; row++)
        if (row < skipped || !ptq_row_is_real(mask, row))
            memset(values + row * width, 0, width * sizeof *values);
        else if (predicts)
            seed_token(&p->engine->kernels, values + row * width, width,
                       key * PTQ_MAX(rows, MOST_TOKENS) + row);
    probe->tokens = predicts ? rows - skipped : 1;
}

static ptq_status run_probe(void *context, size_t place, size_t worker, ptq_error *err)
{
    const probe_run *r = context;
    const ptq_probing *p = r->probing;
    const ptq_graph *graph = p->plan->graph;
    const size_t turn = r->first + place;
    ptq_probe *probe = &r->probes[place];
    ptq_backward backward = p->backward;
    ptq_tensor *inputs;

    (void)worker;
    *probe = (ptq_probe){p, p->most_samples ? turn * p->split->fitted / r->count : turn,
                         .padding = &r->padding};
    PTQ_NEW(probe->sums, &probe->arena, graph->values.count, err);
    PTQ_NEW(inputs, &probe->arena, graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read(p->split->samples, p->split->indices[probe->index], &probe->arena,
                             inputs, err));
    for (size_t i = 0; is_checkpoint(p->plan) && i < graph->inputs.count; i++)
        inputs[i].shape = (ptq_shape){2, {1, PTQ_MIN(inputs[i].shape.dims[1], MOST_TOKENS)}};
    probe->inputs = inputs;
    backward.graph = graph;
    backward.program = r->program;
    backward.kernels = &p->engine->kernels;
    backward.memory = ptq_plan_memory(p->plan).activations / ptq_pool_size(p->engine->pool);
    backward.seed = seed;
    backward.user = probe;
    return ptq_backward_run(&backward, inputs, err);
}

static ptq_status run_wave(void *context, size_t index, size_t worker, ptq_error *err)
{
    probe_run *r = context;
    const ptq_probing *p = r->probing;

    (void)worker;
    r->first = index * r->wave;

    const size_t count = PTQ_MIN(r->wave, r->count - r->first);
    ptq_status status = ptq_pool_run(p->engine->pool, count, run_probe, r, err);
    if (status == PTQ_OK)
        status = p->merge(p->context, r->probes, count, err);
    for (size_t i = 0; i < count; i++)
        ptq_arena_free(&r->probes[i].arena);
    return status;
}

static ptq_status run_waves(probe_run *r, ptq_error *err)
{
    const ptq_probing *p = r->probing;
    const ptq_split *split = p->split;
    const size_t threads = ptq_pool_size(p->engine->pool);
    const size_t room = ptq_plan_memory(p->plan).activations / (p->sample_bytes + 1);

    r->count =
        p->most_samples ? PTQ_MIN(p->most_samples, split->fitted) : split->fitted + split->held;
    r->wave = room < 4 * threads ? PTQ_MAX(PTQ_MIN(room, threads), 1) : 4 * threads;
    if (!r->count)
        return PTQ_OK;
    PTQ_NEW(r->probes, &r->arena, r->wave, err);
    PTQ_TRY(ptq_padding_find(p->plan->graph, &r->arena, &r->padding, err));
    PTQ_TRY(ptq_program_create(p->plan->graph, NULL, p->plan->target, p->engine, &r->program, err));
    return ptq_progress_run(&p->engine->progress, "measuring gradients", NULL,
                            ptq_divide_up(r->count, r->wave), run_wave, r, err);
}

ptq_status ptq_probing_run(const ptq_probing *probing, ptq_error *err)
{
    probe_run r = {.probing = probing};
    const ptq_status status = run_waves(&r, err);

    ptq_program_free(r.program);
    ptq_arena_free(&r.arena);
    return status;
}

ptq_status ptq_probe_sums(ptq_probe *probe, const ptq_value *value, size_t count, float **sums,
                          ptq_error *err)
{
    *sums = probe->sums[value->id];
    if (!*sums)
        PTQ_NEW(*sums, &probe->arena, count, err);
    probe->sums[value->id] = *sums;
    return PTQ_OK;
}

float ptq_probe_weight(const ptq_probe *probe)
{
    return probe->total > 1e-30 && probe->total < 1e30 ? (float)(1 / probe->total) : 0;
}
