#include "search/partial_run.h"

#include "check/token_mask.h"
#include "storage/codes.h"

#include <math.h>
#include <string.h>

/* A copy of a float value, for as long as a part has yet to read it. */
typedef struct held {
    ptq_arena arena;
    ptq_tensor tensor;
    size_t readers;
} held;

typedef struct run {
    const ptq_partial_run *partial;
    const ptq_runner *runner;
    held *held; /* by id in the float graph */
    ptq_arena scratch;
} run;

static ptq_energy energy_within(const ptq_token_mask *mask, const ptq_tensor *want,
                                const float *got, float low, float high)
{
    const size_t count = ptq_tensor_count(want), width = ptq_token_mask_run(mask, count);
    const float *wanted = want->data;
    ptq_energy energy = {0};

    for (size_t first = 0; first < count; first += width) {
        const size_t end = ptq_is_padded(mask, first) ? first : first + width;

        for (size_t i = first; i < end; i++) {
            const double value = wanted[i] < low ? low : wanted[i] > high ? high : wanted[i];
            const double error = value - got[i];

            if (isfinite(error)) {
                energy.signal += value * value;
                energy.noise += error * error;
            }
        }
    }
    return energy;
}

static ptq_spread spread_of(const ptq_partial_run *partial, const ptq_tensor *reals,
                            const ptq_qtype *type)
{
    const ptq_token_mask mask = ptq_token_mask_inside(partial->padding, partial->inputs, reals);
    const size_t count = ptq_tensor_count(reals), width = ptq_token_mask_run(&mask, count);
    ptq_spread spread = {.low = (float)(type->min - type->zeros[0]) * type->scales[0],
                         .high = (float)(type->max - type->zeros[0]) * type->scales[0],
                         .step = type->scales[0]};

    for (size_t first = 0; first < count; first += width)
        if (!ptq_is_padded(&mask, first))
            ptq_spread_add(&spread, (const float *)reals->data + first, width);
    return spread;
}

static ptq_status encode(const ptq_counterpart *counterpart, const ptq_tensor *original,
                         ptq_arena *arena, ptq_tensor *encoded, ptq_error *err)
{
    ptq_tensor flat = *original;

    flat.layout = PTQ_PLAIN; /* each value is converted where it lies */
    if (counterpart->type) {
        *encoded = (ptq_tensor){.type = counterpart->held_as, .shape = flat.shape};
        PTQ_TRY(ptq_tensor_alloc(encoded, arena, err));
        ptq_quantize_tensor(&flat, counterpart->type, encoded);
    } else {
        PTQ_TRY(ptq_tensor_load(&flat, counterpart->held_as, arena, encoded, err));
    }
    encoded->layout = original->layout;
    return PTQ_OK;
}

/* A part's plain result as real values, in the layout of `like`. */
static ptq_status decode(const ptq_counterpart *counterpart, const ptq_tensor *result,
                         const ptq_tensor *like, ptq_arena *arena, float **reals, ptq_error *err)
{
    const size_t count = ptq_tensor_count(like);
    const bool plain = like->layout == PTQ_PLAIN;
    const size_t channels = plain ? 1 : (size_t)like->shape.dims[1];
    const size_t pixels = plain ? count : ptq_shape_span(&like->shape, 2, like->shape.rank);
    const float zero = counterpart->type ? (float)counterpart->type->zeros[0] : 0;
    const float scale = counterpart->type ? counterpart->type->scales[0] : 1;
    ptq_tensor loaded;

    PTQ_TRY(ptq_tensor_load(result, PTQ_F32, arena, &loaded, err));
    PTQ_NEW(*reals, arena, count, err);

    const float *from = loaded.data;
    for (size_t item = 0; item < count; item += channels * pixels)
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t pixel = 0; pixel < pixels; pixel++)
                (*reals)[item + pixel * channels + channel] = (*from++ - zero) * scale;
    return PTQ_OK;
}

static void take_reading(const run *r, const ptq_part *part, const ptq_tensor *want,
                         const float *got, ptq_part_reading *reading)
{
    const ptq_qtype *type = part->result.type;
    const ptq_token_mask mask =
        ptq_token_mask_inside(r->partial->padding, r->partial->inputs, want);

    for (size_t i = 0; i < part->sources.count && !reading->input.count; i++) {
        const ptq_counterpart *source = &part->sources.items[i];

        if (source->type)
            reading->input =
                spread_of(r->partial, &r->held[source->original->id].tensor, source->type);
    }
    if (type)
        reading->output = spread_of(r->partial, want, type);
    reading->energy = energy_within(&mask, want, got, type ? reading->output.low : -INFINITY,
                                    type ? reading->output.high : INFINITY);
}

static ptq_status keep_error(const run *r, size_t index, const ptq_tensor *want, float *got,
                             ptq_error *err)
{
    const float *wanted = want->data;

    for (size_t i = 0, count = ptq_tensor_count(want); i < count; i++)
        got[i] -= wanted[i];
    return ptq_activations_put(r->partial->errors, index,
                               &(ptq_tensor){PTQ_F32, want->shape, want->layout, .data = got}, err);
}

static ptq_status run_part(run *r, size_t index, ptq_runner *runner, const ptq_tensor *want,
                           ptq_error *err)
{
    const ptq_part *part = &r->partial->parts->list.items[index];
    ptq_tensor *inputs;
    float *got;

    PTQ_NEW(inputs, &r->scratch, part->sources.count, err);
    for (size_t i = 0; i < part->sources.count; i++) {
        const ptq_counterpart *source = &part->sources.items[i];
        const ptq_tensor *original = &r->held[source->original->id].tensor;

        if (!original->data) /* the two models compute in different orders */
            return PTQ_OK;
        PTQ_TRY(encode(source, original, &r->scratch, &inputs[i], err));
    }
    PTQ_TRY(ptq_runner_run(runner, inputs, NULL, err));
    if (!ptq_shape_equal(&ptq_runner_outputs(runner)->shape, &want->shape))
        return PTQ_OK;
    PTQ_TRY(decode(&part->result, ptq_runner_outputs(runner), want, &r->scratch, &got, err));
    if (r->partial->errors)
        return keep_error(r, index, want, got, err);
    if (r->partial->readings)
        take_reading(r, part, want, got, &r->partial->readings[index]);
    else if (ptq_tensor_count(want))
        memcpy(want->data, got, ptq_tensor_bytes(want));
    return PTQ_OK;
}

static ptq_status round_activation(run *r, size_t index, const ptq_tensor *tensor, ptq_error *err)
{
    const ptq_partial_run *partial = r->partial;
    const ptq_token_mask mask = ptq_token_mask_inside(partial->padding, partial->inputs, tensor);
    float *rounded = tensor->data;

    if (tensor->type != PTQ_F32)
        return PTQ_OK;
    if (partial->readings)
        PTQ_NEW(rounded, &r->scratch, ptq_tensor_count(tensor), err);
    ptq_fake_quantize_values(rounded, tensor->data, ptq_tensor_count(tensor),
                             partial->parts->list.items[index].result.type);
    if (partial->readings)
        partial->readings[index].energy =
            energy_within(&mask, tensor, rounded, -INFINITY, INFINITY);
    ptq_arena_free(&r->scratch);
    return PTQ_OK;
}

/* Nothing of it stays, so memory does not grow with the model's depth. */
static ptq_status visit_part(run *r, size_t index, const ptq_tensor *want, ptq_error *err)
{
    const ptq_part *part = &r->partial->parts->list.items[index];
    ptq_runner *runner;

    if (!part->program)
        return round_activation(r, index, want, err);
    PTQ_TRY(ptq_runner_create(part->program, &runner, err));

    const ptq_status status = run_part(r, index, runner, want, err);
    ptq_runner_free(runner);
    ptq_arena_free(&r->scratch);
    for (size_t i = 0; i < part->sources.count; i++) {
        held *source = &r->held[part->sources.items[i].original->id];

        if (--source->readers == 0)
            ptq_arena_free(&source->arena);
    }
    return status;
}

static ptq_status hold(held *place, const ptq_tensor *tensor, ptq_error *err)
{
    if (!place->readers)
        return PTQ_OK;
    place->tensor = *tensor;
    PTQ_TRY(ptq_tensor_alloc(&place->tensor, &place->arena, err));
    if (ptq_tensor_count(tensor))
        memcpy(place->tensor.data, tensor->data, ptq_tensor_bytes(tensor));
    return PTQ_OK;
}

static ptq_status visit_value(run *r, const ptq_value *value, const ptq_tensor *tensor,
                              ptq_error *err)
{
    const size_t giver = r->partial->parts->giving[value->id];

    if (giver > r->partial->first && giver <= r->partial->end)
        PTQ_TRY(visit_part(r, giver - 1, tensor, err));
    return hold(&r->held[value->id], tensor, err);
}

static ptq_status after_node(void *user, const ptq_node *node, const ptq_tensor *outputs,
                             ptq_error *err)
{
    run *r = user;

    for (size_t slot = 0; slot < node->outputs.count; slot++) {
        const ptq_value *value = node->outputs.items[slot];

        if (!value)
            continue;
        r->partial->steps[value->id] = ptq_runner_step(r->runner) + 1;
        PTQ_TRY(visit_value(r, value, &outputs[slot], err));
    }
    return PTQ_OK;
}

/* Counts the readers of each value, and gives the first step that a part reads or changes. An input
 * is there before any step, so only a change of one matters. */
static size_t prepare_parts(const run *r)
{
    const ptq_partial_run *partial = r->partial;
    size_t first = SIZE_MAX;

    for (size_t index = partial->first; index < partial->end; index++) {
        const ptq_part *part = &partial->parts->list.items[index];

        first = PTQ_MIN(first, PTQ_MAX(partial->steps[part->result.original->id], 1) - 1);
        for (size_t i = 0; i < part->sources.count; i++) {
            const size_t id = part->sources.items[i].original->id;

            r->held[id].readers++;
            first = partial->steps[id] ? PTQ_MIN(first, partial->steps[id] - 1) : first;
        }
    }
    return first;
}

static ptq_status run_all(run *r, ptq_runner *runner, ptq_error *err)
{
    const ptq_partial_run *partial = r->partial;
    const ptq_values *inputs = &partial->reference->fused->inputs;
    const ptq_tap tap = {after_node, .user = r};
    const size_t first = prepare_parts(r);

    for (size_t i = 0; i < inputs->count; i++)
        PTQ_TRY(visit_value(r, inputs->items[i], &partial->inputs[i], err));
    return partial->reruns ? ptq_runner_rerun(runner, partial->inputs, first, &tap, err)
                           : ptq_runner_run(runner, partial->inputs, &tap, err);
}

ptq_status ptq_run_partly_quantized(const ptq_partial_run *partial, ptq_runner *runner,
                                    ptq_error *err)
{
    const size_t count = ptq_program_value_count(partial->reference->program);
    ptq_arena arena = {0};
    run r = {.partial = partial, .runner = runner};

    PTQ_NEW(r.held, &arena, count, err);

    const ptq_status status = run_all(&r, runner, err);
    for (size_t id = 0; id < count; id++)
        ptq_arena_free(&r.held[id].arena);
    ptq_arena_free(&arena);
    return status;
}
