#include "job/stream.h"

#include "calibration/padding.h"
#include "check/ports.h"
#include "config/nearest.h"
#include "data/constants.h"
#include "data/sample_source.h"
#include "data/scratch.h"
#include "data/text/kv_cache.h"
#include "exec/runner.h"
#include "tensor/convert.h"

#include <string.h>

/* What the samples are opened from: a spec, or for a replay the samples of the float model. */
typedef struct origin {
    const ptq_samples_spec *spec;
    const ptq_options *options;
    const ptq_loaded *model;
    const ptq_samples *original;
    const ptq_runnable *quantized;
    const ptq_engine *engine;
} origin;

typedef struct stream {
    const origin *from; /* only while opening */
    const ptq_graph *graph;
    ptq_graph fed; /* with the inputs that are not carried, and nothing else */
    ptq_samples *data;
    bool owns_data;
    size_t *sources; /* for each input: the output that it takes, or PTQ_NOT_CARRIED */
    /* Each state is a ptq_tensor and then its data. The first sample of a stream has none. */
    ptq_scratch states;
    uint64_t *offsets; /* by sample */
    /* A KV cache only grows, so just the last of each stream is kept. This then has each sample's
     * number of tokens in it. NULL for other states. */
    int64_t *cached;
} stream;

static ptq_status find_port(const ptq_values *ports, const char *kind, const char *name,
                            size_t *index, ptq_error *err)
{
    ptq_nearest nearest = {.wanted = name};

    *index = ptq_port_index(ports, name);
    if (*index < ports->count)
        return PTQ_OK;
    for (size_t i = 0; i < ports->count; i++)
        ptq_nearest_offer(&nearest, ports->items[i]->name, strlen(ports->items[i]->name));
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "calibration.state: the model has no %s '%s'; the nearest are %s", kind, name,
                    ptq_nearest_print(&nearest).text);
}

static ptq_status link_ports(stream *s, const ptq_options *options, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_values *inputs = &s->graph->inputs;

    PTQ_NEW(s->sources, arena, inputs->count, err);
    for (size_t i = 0; i < inputs->count; i++)
        s->sources[i] = PTQ_NOT_CARRIED;
    for (size_t i = 0; i < options->calibration.state.count; i++) {
        const ptq_name_pair *pair = &options->calibration.state.items[i];
        size_t input;

        PTQ_TRY(find_port(inputs, "input", pair->name, &input, err));
        PTQ_TRY(find_port(&s->graph->outputs, "output", pair->value, &s->sources[input], err));
        if (!inputs->items[input]->has_shape || !ptq_dtype_size(inputs->items[input]->type))
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "calibration.state: input '%s' states no type and shape to start from",
                            pair->name);
        if (ptq_constant_of(&options->calibration.constants, inputs->items[input]))
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "calibration.state: input '%s' is in calibration.constants too; leave "
                            "it out of one",
                            pair->name);
    }
    for (size_t i = 0; i < inputs->count; i++)
        if (s->sources[i] == PTQ_NOT_CARRIED)
            PTQ_PUSH(s->fed.inputs, arena, err, inputs->items[i]);
    if (!s->fed.inputs.count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "calibration.state lists every input; leave out those that the data feeds");
    return PTQ_OK;
}

ptq_status ptq_stream_fed_inputs(const ptq_graph *graph, const ptq_options *options,
                                 ptq_arena *arena, ptq_values *inputs, ptq_error *err)
{
    stream s = {.graph = graph};

    if (options->calibration.state.count)
        PTQ_TRY(link_ports(&s, options, arena, err));
    return ptq_constants_bind(&options->calibration.constants,
                              options->calibration.state.count ? &s.fed.inputs : &graph->inputs,
                              arena, inputs, err);
}

static ptq_status open_data(stream *s, ptq_arena *arena, ptq_error *err)
{
    const ptq_options *options = s->from->options;
    ptq_samples_spec spec = *s->from->spec;

    PTQ_TRY_AT(link_ports(s, options, arena, err), err, "%s",
               options->source ? options->source : options->model);
    spec.graph = &s->fed;
    spec.is_stream = true;
    spec.whole_if_fits = false;
    spec.shard = spec.shards = 0; /* a shard's states follow from all the samples before it */
    PTQ_TRY(ptq_samples_open(&spec, &s->data, err));
    s->owns_data = true;
    return PTQ_OK;
}

static ptq_status open_stream(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const origin *from = spec->content;
    stream *s;

    PTQ_NEW(s, &samples->arena, 1, err);
    *s = (stream){.from = from, .graph = spec->graph};
    samples->state = s;
    if (from->original) {
        const stream *original = from->original->state;

        s->fed = original->fed;
        s->data = original->data;
        s->sources = original->sources;
    } else {
        PTQ_TRY(open_data(s, &samples->arena, err));
    }
    samples->count = ptq_samples_count(s->data);
    samples->left_over = ptq_samples_left_over(s->data);
    samples->cut = ptq_samples_cut_of(s->data);
    samples->note = s->data->note;
    PTQ_NEW(s->offsets, &samples->arena, samples->count, err);
    if (spec->carries_cache)
        PTQ_NEW(s->cached, &samples->arena, samples->count, err);
    return PTQ_OK;
}

static ptq_status make_zeros(const stream *s, const ptq_value *input, const ptq_tensor *fed,
                             ptq_arena *arena, ptq_tensor *zeros, ptq_error *err)
{
    for (size_t i = 0; s->cached && i < s->fed.inputs.count; i++)
        if (fed[i].shape.rank == 2)
            return ptq_kv_cache_empty(input, (size_t)fed[i].shape.dims[0], arena, zeros, err);
    if (s->cached)
        return ptq_kv_cache_empty(input, 1, arena, zeros, err);
    *zeros = (ptq_tensor){.type = input->type, .shape = input->shape};
    PTQ_TRY(ptq_shape_beside(input, (ptq_fed){&s->fed.inputs, fed}, &zeros->shape, err));
    return ptq_tensor_alloc(zeros, arena, err);
}

static ptq_status load_state(const stream *s, uint64_t *offset, ptq_arena *arena, ptq_tensor *state,
                             ptq_error *err)
{
    PTQ_TRY(ptq_scratch_read(&s->states, *offset, state, sizeof *state, err));
    PTQ_TRY(ptq_tensor_alloc(state, arena, err));
    PTQ_TRY(ptq_scratch_read(&s->states, *offset + sizeof *state, state->data,
                             ptq_tensor_bytes(state), err));
    *offset += sizeof *state + ptq_tensor_bytes(state);
    return PTQ_OK;
}

/* Fills in the inputs that the data feeds, and for the first sample of a stream the states too. */
static ptq_status read_fed(const stream *s, size_t index, ptq_arena *arena, ptq_tensor *inputs,
                           ptq_error *err)
{
    ptq_tensor *fed;

    PTQ_NEW(fed, arena, s->fed.inputs.count, err);
    PTQ_TRY(ptq_samples_read(s->data, index, arena, fed, err));
    for (size_t i = 0, taken = 0; i < s->graph->inputs.count; i++)
        if (s->sources[i] == PTQ_NOT_CARRIED)
            inputs[i] = fed[taken++];
        else if (ptq_samples_starts_stream(s->data, index))
            PTQ_TRY(make_zeros(s, s->graph->inputs.items[i], fed, arena, &inputs[i], err));
    return PTQ_OK;
}

static ptq_status read_stream(const ptq_samples *samples, size_t index, ptq_arena *arena,
                              ptq_tensor *inputs, ptq_error *err)
{
    const stream *s = samples->state;
    const bool starts = ptq_samples_starts_stream(s->data, index);
    uint64_t offset = s->offsets[index];

    PTQ_TRY(read_fed(s, index, arena, inputs, err));
    for (size_t i = 0; !starts && i < s->graph->inputs.count; i++) {
        if (s->sources[i] == PTQ_NOT_CARRIED)
            continue;
        PTQ_TRY(load_state(s, &offset, arena, &inputs[i], err));
        if (s->cached)
            ptq_kv_cache_shorten(s->graph->inputs.items[i], s->cached[index], &inputs[i]);
    }
    return PTQ_OK;
}

typedef struct recording {
    const ptq_samples *samples;
    ptq_program *program; /* where the model has none yet */
    ptq_runner *runner;
    ptq_port *inputs, *outputs;
    ptq_tensor *next;          /* the next sample's inputs, of which the states are known */
    ptq_arena arena, turns[2]; /* for each sample's inputs, by turns */
} recording;

static bool fits_input(const ptq_shape *shape, const ptq_value *input)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (input->shape.dims[axis] >= 0 && input->shape.dims[axis] != shape->dims[axis])
            return false;
    return shape->rank == input->shape.rank;
}

static ptq_status take_state(const recording *r, size_t input, ptq_arena *arena, ptq_error *err)
{
    const stream *s = r->samples->state;
    const ptq_value *taker = s->graph->inputs.items[input];
    const ptq_port *port = &r->outputs[s->sources[input]];
    const ptq_tensor *output = &ptq_runner_outputs(r->runner)[port->index];
    ptq_tensor state = *output, *kept = &r->next[input];

    if (!fits_input(&state.shape, taker))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "calibration.state: output '%s' is %s and input '%s' is %s; pair each "
                        "input with the output that holds its next value",
                        port->value->name, ptq_shape_print(&state.shape).text, taker->name,
                        ptq_shape_print(&taker->shape).text);
    if (port->type)
        PTQ_TRY(ptq_port_decode(port, output, arena, &state, err));
    *kept = (ptq_tensor){.type = taker->type, .shape = state.shape};
    PTQ_TRY(ptq_tensor_alloc(kept, arena, err));
    ptq_convert(kept->data, kept->type, state.data, state.type, ptq_tensor_count(kept));
    return PTQ_OK;
}

/* Notes the length of the cache that sample `index` gives the next. */
static ptq_status measure_cache(const recording *r, size_t index, size_t input, ptq_error *err)
{
    const stream *s = r->samples->state;
    const ptq_value *taker = s->graph->inputs.items[input];
    const int64_t length = r->next[input].shape.dims[ptq_kv_cache_axis(taker)];

    if (length <= s->cached[index] || (s->cached[index + 1] && length != s->cached[index + 1]))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its cache '%s' does not keep every token; lower text.length, or give "
                        "arrays and calibration.state",
                        taker->name);
    s->cached[index + 1] = length;
    return PTQ_OK;
}

static ptq_status keep_state(stream *s, const ptq_tensor *state, ptq_error *err)
{
    PTQ_TRY(ptq_scratch_admit(&s->states, ptq_tensor_bytes(state), err));
    PTQ_TRY(ptq_scratch_append(&s->states, state, sizeof *state, err));
    return ptq_scratch_append(&s->states, state->data, ptq_tensor_bytes(state), err);
}

/* Runs one sample, and keeps what the next one takes from it. */
static ptq_status record_sample(void *context, size_t index, size_t worker, ptq_error *err)
{
    recording *r = context;
    stream *s = r->samples->state;
    const size_t count = s->graph->inputs.count;
    ptq_arena *own = &r->turns[index % 2], *following = &r->turns[(index + 1) % 2];
    ptq_tensor *encoded;

    (void)worker;
    ptq_arena_free(following);
    if (ptq_samples_starts_stream(s->data, index + 1))
        return PTQ_OK;
    PTQ_NEW(encoded, own, count, err);
    PTQ_TRY(read_fed(s, index, own, r->next, err));
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(
            ptq_port_encode(&r->inputs[i], &r->next[i], own, &encoded[r->inputs[i].index], err));
    PTQ_TRY_AT(ptq_runner_run(r->runner, encoded, NULL, err), err, "on sample %zu (%s)", index,
               ptq_samples_place(r->samples, index).text);

    const bool is_last =
        index + 2 == r->samples->share.end || ptq_samples_starts_stream(s->data, index + 2);
    s->offsets[index + 1] = s->states.size;
    for (size_t i = 0; i < count; i++) {
        if (s->sources[i] == PTQ_NOT_CARRIED)
            continue;
        PTQ_TRY(take_state(r, i, following, err));
        if (s->cached)
            PTQ_TRY(measure_cache(r, index, i, err));
        if (!s->cached || is_last)
            PTQ_TRY(keep_state(s, &r->next[i], err));
    }
    return PTQ_OK;
}

static ptq_status record(recording *r, ptq_error *err)
{
    const stream *s = r->samples->state;
    const ptq_runnable model =
        s->from->quantized ? *s->from->quantized : ptq_loaded_runnable(s->from->model);
    const ptq_graph *graph = model.graph;
    const ptq_engine *engine = s->from->engine;
    ptq_graph *fused;

    PTQ_TRY(
        ptq_ports_pair(&s->graph->inputs, &graph->inputs, "inputs", &r->arena, &r->inputs, err));
    PTQ_TRY(ptq_ports_pair(&s->graph->outputs, &graph->outputs, "outputs", &r->arena, &r->outputs,
                           err));
    PTQ_NEW(r->next, &r->arena, s->graph->inputs.count, err);
    if (!model.program)
        PTQ_TRY(ptq_make_runnable(graph, s->from->model->target, engine, &r->arena, &fused,
                                  &r->program, err));
    PTQ_TRY(ptq_runner_create(model.program ? model.program : r->program, &r->runner, err));
    return ptq_progress_run(&engine->progress, "running the stream", NULL,
                            PTQ_MAX(r->samples->share.end, 1) - 1, record_sample, r, err);
}

static ptq_status record_states(ptq_samples *samples, ptq_error *err)
{
    const stream *s = samples->state;
    recording r = {.samples = samples};
    const ptq_status status = record(&r, err);

    ptq_runner_free(r.runner);
    ptq_program_free(r.program);
    ptq_arena_free(&r.turns[0]);
    ptq_arena_free(&r.turns[1]);
    ptq_arena_free(&r.arena);
    if (status != PTQ_OK && s->from->model)
        ptq_error_locate(err, "%s", s->from->model->model->path);
    return status;
}

static ptq_status read_labels(const ptq_samples *samples, const char *name, const char *path,
                              ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    const stream *s = samples->state;

    return ptq_labels_read(s->data, name, path, arena, labels, err);
}

static ptq_sample_place place_in_stream(const ptq_samples *samples, size_t index)
{
    const stream *s = samples->state;

    return ptq_samples_place(s->data, index);
}

static const char *path_of_sample(const ptq_samples *samples, size_t index)
{
    const stream *s = samples->state;

    return ptq_samples_file(s->data, index);
}

static bool starts_stream(const ptq_samples *samples, size_t index)
{
    const stream *s = samples->state;

    return ptq_samples_starts_stream(s->data, index);
}

static void close_stream(ptq_samples *samples)
{
    stream *s = samples->state;

    if (!s)
        return;
    ptq_scratch_close(&s->states);
    if (s->owns_data)
        ptq_samples_close(s->data);
}

static const ptq_sample_source stream_source = {
    .open = open_stream,
    .prepare = record_states,
    .read = read_stream,
    .file = path_of_sample,
    .place = place_in_stream,
    .starts_stream = starts_stream,
    .labels = read_labels,
    .close = close_stream,
};

/* Text has to fill them, and their names may not show what they are. */
static ptq_status find_masks(ptq_samples_spec *spec, ptq_arena *arena, ptq_error *err)
{
    ptq_padding padding = {0};

    if (spec->text && spec->text->tokenizer)
        PTQ_TRY(ptq_padding_find(spec->graph, arena, &padding, err));
    for (size_t i = 0; i < padding.count; i++) {
        ptq_values *masks = padding.items[i].inverted ? &spec->inverted_masks : &spec->masks;

        PTQ_PUSH(*masks, arena, err, spec->graph->inputs.items[padding.items[i].index]);
    }
    return PTQ_OK;
}

static ptq_status open_with(ptq_samples_spec spec, ptq_options options, origin from,
                            ptq_arena *work, ptq_samples **samples, ptq_error *err)
{
    ptq_name_pairs caches;

    PTQ_TRY(find_masks(&spec, work, err));
    PTQ_TRY(ptq_kv_cache_pairs(&spec, &options.calibration.state, work, &caches, err));
    spec.carries_cache = caches.count;
    if (caches.count)
        options.calibration.state = caches;
    if (!options.calibration.state.count)
        return ptq_samples_open(&spec, samples, err);

    ptq_samples_spec streamed = spec;
    from.spec = &spec;
    from.options = &options;
    streamed.source = &stream_source;
    streamed.content = &from;
    streamed.constants = NULL; /* the samples inside fill them */
    return ptq_samples_open(&streamed, samples, err);
}

ptq_status ptq_stream_open(const ptq_samples_spec *spec, const ptq_options *options,
                           const ptq_loaded *model, const ptq_engine *engine, ptq_samples **samples,
                           ptq_error *err)
{
    ptq_arena work = {0};
    const ptq_status status =
        open_with(*spec, *options, (origin){.model = model, .engine = engine}, &work, samples, err);

    ptq_arena_free(&work);
    return status;
}

ptq_status ptq_stream_replay(const ptq_samples *samples, const ptq_runnable *quantized,
                             const ptq_engine *engine, ptq_samples **replayed, ptq_error *err)
{
    const origin from = {.original = samples, .quantized = quantized, .engine = engine};

    *replayed = NULL;
    if (samples->source != &stream_source)
        return PTQ_OK;

    const stream *original = samples->state;
    const ptq_samples_spec spec = {.path = samples->name,
                                   .graph = original->graph,
                                   .carries_cache = original->cached,
                                   .source = &stream_source,
                                   .content = &from};
    return ptq_samples_open(&spec, replayed, err);
}

const size_t *ptq_stream_sources(const ptq_samples *samples)
{
    return samples->source == &stream_source ? ((const stream *)samples->state)->sources : NULL;
}
