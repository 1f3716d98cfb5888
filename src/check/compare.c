#include "check/compare.h"

#include "check/detections/labelled.h"
#include "check/ports.h"
#include "check/probes.h"
#include "check/token_mask.h"
#include "exec/stopwatch.h"

#include <math.h>
#include <string.h>

typedef struct worker {
    ptq_runner *reference, *quantized;
    ptq_arena sample_arena, kept; /* the latter for the records */
    ptq_excerpt *excerpts;
    ptq_float_run float_run;
    ptq_readings readings;
    bool probes; /* on this sample */
    ptq_tally tally;
    const ptq_tensor *unscored; /* the sample's inputs, until an output has predicted its tokens */
    float *word_spare;
} worker;

typedef struct comparer {
    const ptq_trial *trial;
    ptq_port *inputs, *outputs;
    ptq_probes probes;
    ptq_token_model token_model;
    ptq_predictions predictions;
    ptq_labelled_image *labelled; /* for each image of each chosen sample */
    size_t labelled_batch;
    ptq_comparison *found;
    const ptq_vector_kernels *kernels;
    bool uses_cache;
    double *float_seconds, *quantized_seconds; /* for each chosen sample */
    worker *workers;
} comparer;

static ptq_status keep_output(void *user, const ptq_node *node, const ptq_tensor *outputs,
                              ptq_error *err)
{
    const worker *self = user;

    (void)err;
    if (node->outputs.items[0] && self->probes)
        ptq_excerpts_keep(self->readings.watch, self->excerpts, self->readings.sample,
                          node->outputs.items[0], outputs);
    return PTQ_OK;
}

static ptq_status compare_output(void *user, const ptq_node *node, const ptq_tensor *outputs,
                                 ptq_error *err)
{
    worker *self = user;
    const ptq_value *result = node->outputs.items[0];

    (void)err;
    if (result && self->probes)
        ptq_readings_compare(&self->readings, result, outputs);
    return PTQ_OK;
}

static void measure_tokens(const comparer *c, worker *self, size_t turn,
                           const ptq_output_pair *pair)
{
    const ptq_token_scores scores = {self->unscored, pair->want->data, pair->got->data,
                                     c->trial->skipped_tokens};
    ptq_token_measure own = {0};

    ptq_token_measure_add(&own, &c->token_model, &scores, c->kernels, self->word_spare);
    ptq_token_measure_merge(&self->tally.tokens, &own);
    c->found->divergences.items[turn] =
        (ptq_record){{(float)ptq_exact_sum_value(&own.divergence), (float)own.tokens}};
    self->unscored = NULL;
}

static ptq_status measure_output(const comparer *c, worker *self, size_t turn, size_t index,
                                 const ptq_detector_run *both, ptq_output_pair *pair,
                                 ptq_error *err)
{
    const ptq_trial *trial = c->trial;
    ptq_arena *scratch = &self->sample_arena;

    PTQ_TRY(ptq_output_pair_make(&trial->views[index], &both->outputs[PTQ_FLOAT_MODEL][index],
                                 &both->outputs[PTQ_QUANTIZED_MODEL][index], scratch, pair, err));
    if (pair->view->detector)
        PTQ_TRY(ptq_tally_detections(both, scratch, &pair->detections, err));
    pair->kernels = c->kernels;
    PTQ_TRY(ptq_output_records_add(&c->found->outputs[index], turn, pair, &self->kept, err));
    self->tally.misshapen += !pair->got && !pair->view->has_chosen_rows;
    if (pair->got && self->unscored &&
        ptq_predicts_tokens(&c->token_model, self->unscored, &pair->want->shape))
        measure_tokens(c, self, turn, pair);
    if (!trial->labels || index != trial->labelled_output)
        return PTQ_OK;
    return ptq_predictions_record(&c->predictions, self->readings.sample, &pair->want_decisions,
                                  pair->got ? &pair->got_decisions : NULL, err);
}

/* In plain float32, with NaN for padding. */
static ptq_status load_output(const comparer *c, worker *self, size_t index, ptq_tensor *want,
                              ptq_tensor *got, ptq_error *err)
{
    const ptq_port *port = &c->outputs[index];
    ptq_arena *scratch = &self->sample_arena;

    PTQ_TRY(ptq_tensor_load(&self->float_run.outputs[index], PTQ_F32, scratch, want, err));
    PTQ_TRY(ptq_port_decode(port, &ptq_runner_outputs(self->quantized)[port->index], scratch, got,
                            err));

    const ptq_token_mask mask =
        ptq_token_mask_of_output(&c->token_model.padding, self->readings.inputs,
                                 c->trial->reference.graph->outputs.items[index], &want->shape);
    PTQ_TRY(ptq_blank_padding(&mask, want, scratch, err));
    return ptq_shape_equal(&want->shape, &got->shape) ? ptq_blank_padding(&mask, got, scratch, err)
                                                      : PTQ_OK;
}

static ptq_status measure_outputs(const comparer *c, worker *self, size_t turn, ptq_error *err)
{
    const ptq_trial *trial = c->trial;
    const size_t count = trial->reference.graph->outputs.count;
    ptq_arena *scratch = &self->sample_arena;
    ptq_tensor *want, *got;
    ptq_output_pair *pairs;

    PTQ_NEW(want, scratch, count, err);
    PTQ_NEW(got, scratch, count, err);
    PTQ_NEW(pairs, scratch, count, err);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(load_output(c, self, i, &want[i], &got[i], err));

    ptq_detector_run both = {trial->detector, .outputs = {want, got}};
    if (trial->detector)
        both.batch = ptq_image_port_batch(&trial->detector->image, self->readings.inputs);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(measure_output(c, self, turn, i, &both, &pairs[i], err));

    const ptq_compared_sample seen = {self->readings.sample,          (size_t)(self - c->workers),
                                      self->readings.inputs,          pairs,
                                      trial->detector ? &both : NULL, scratch};
    if (trial->observer.observe)
        PTQ_TRY(trial->observer.observe(trial->observer.user, &seen, err));
    if (!trial->box_labels)
        return PTQ_OK;
    return ptq_label_detections(&both, trial->samples, self->readings.sample, trial->box_labels,
                                &self->kept, &c->labelled[turn * c->labelled_batch], err);
}

static ptq_status run_reference(const comparer *c, worker *self, size_t sample,
                                const ptq_tensor *inputs, ptq_error *err)
{
    const ptq_values *values = &c->trial->reference.graph->inputs;
    const ptq_watch *watch = &c->probes.watch;
    const ptq_tap tap = {keep_output, .user = self};
    double seconds;

    self->readings.watch = c->uses_cache ? &c->trial->output_cache->watch : watch;
    if (c->uses_cache)
        return ptq_output_cache_get(c->trial->output_cache, sample, self->probes,
                                    &self->sample_arena, &self->float_run, err);
    ptq_excerpts_clear(watch, self->excerpts);
    for (size_t i = 0; i < values->count; i++)
        ptq_excerpts_keep(watch, self->excerpts, sample, values->items[i], &inputs[i]);
    PTQ_TRY(ptq_runner_run_timed(self->reference, inputs, &tap, &seconds, err));
    self->float_run = (ptq_float_run){ptq_runner_outputs(self->reference), self->excerpts, seconds};
    return PTQ_OK;
}

static ptq_status run_both(const comparer *c, worker *self, size_t turn, const ptq_tensor *inputs,
                           const ptq_tensor *encoded, ptq_error *err)
{
    PTQ_TRY(run_reference(c, self, self->readings.sample, inputs, err));
    c->float_seconds[turn] = self->float_run.seconds;
    self->readings.excerpts = self->float_run.excerpts;
    self->readings.inputs = inputs;
    return ptq_runner_run_timed(self->quantized, encoded, &(ptq_tap){compare_output, .user = self},
                                &c->quantized_seconds[turn], err);
}

static ptq_status compare_sample(void *context, size_t index, size_t worker_index, ptq_error *err)
{
    const comparer *c = context;
    const ptq_graph *graph = c->trial->reference.graph;
    const size_t sample = c->trial->chosen[index];
    worker *self = &c->workers[worker_index];
    ptq_tensor *inputs, *own, *encoded;

    ptq_arena_free(&self->sample_arena);
    self->readings.sample = sample;
    self->probes = index < c->trial->probed_count;
    PTQ_NEW(inputs, &self->sample_arena, graph->inputs.count, err);
    PTQ_NEW(own, &self->sample_arena, graph->inputs.count, err);
    PTQ_NEW(encoded, &self->sample_arena, graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read_finite(c->trial->samples, sample, &self->sample_arena, inputs, err));
    memcpy(own, inputs, graph->inputs.count * sizeof *own);
    if (c->trial->quantized_samples)
        PTQ_TRY(
            ptq_samples_read(c->trial->quantized_samples, sample, &self->sample_arena, own, err));
    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_TRY(ptq_port_encode(&c->inputs[i], &own[i], &self->sample_arena,
                                &encoded[c->inputs[i].index], err));
    PTQ_TRY_AT(run_both(c, self, index, inputs, encoded, err), err, "sample %zu (%s)", sample,
               ptq_samples_place(c->trial->samples, sample).text);
    self->unscored = inputs;
    return c->trial->figures ? measure_outputs(c, self, index, err) : PTQ_OK;
}

static ptq_status create_records(const comparer *c, ptq_arena *arena, ptq_error *err)
{
    const ptq_trial *trial = c->trial;
    ptq_comparison *found = c->found;

    PTQ_NEW(found->outputs, arena, trial->reference.graph->outputs.count, err);
    for (size_t i = 0; trial->figures && i < trial->reference.graph->outputs.count; i++)
        PTQ_TRY(ptq_output_records_create(&trial->views[i], trial->figures, trial->chosen_count,
                                          trial->quantized_samples, arena, &found->outputs[i],
                                          err));
    found->divergences =
        (ptq_records){.count = c->token_model.vocabulary ? trial->chosen_count : 0, .run = 1};
    PTQ_NEW(found->divergences.items, arena, found->divergences.count, err);
    return PTQ_OK;
}

static ptq_status run_trial(comparer *c, const ptq_engine *engine, ptq_arena *arena, ptq_error *err)
{
    const ptq_trial *trial = c->trial;
    const ptq_graph *reference = trial->reference.graph, *quantized = trial->quantized.graph;

    PTQ_TRY(
        ptq_ports_pair(&reference->inputs, &quantized->inputs, "inputs", arena, &c->inputs, err));
    PTQ_TRY(ptq_ports_pair(&reference->outputs, &quantized->outputs, "outputs", arena, &c->outputs,
                           err));
    PTQ_TRY(
        ptq_probes_place(&c->probes, trial->reference.fused, trial->quantized.fused, arena, err));
    PTQ_TRY(ptq_token_model_find(reference, arena, &c->token_model, err));
    PTQ_TRY(create_records(c, arena, err));
    PTQ_NEW(c->float_seconds, arena, trial->chosen_count, err);
    PTQ_NEW(c->quantized_seconds, arena, trial->chosen_count, err);
    if (trial->labels)
        PTQ_TRY(ptq_predictions_create(&c->predictions, trial->labels, trial->samples,
                                       trial->labelled_classes, arena, err));
    c->labelled_batch = trial->box_labels ? trial->box_labels->first[1] : 0;
    PTQ_NEW(c->labelled, arena, trial->chosen_count * c->labelled_batch, err);
    c->uses_cache = ptq_output_cache_holds(trial->output_cache, trial->chosen, trial->chosen_count);
    for (size_t i = 0; i < ptq_pool_size(engine->pool); i++) {
        worker *self = &c->workers[i];

        if (!c->uses_cache) {
            PTQ_TRY(ptq_runner_create(trial->reference.program, &self->reference, err));
            ptq_runner_narrow_taps(self->reference,
                                   trial->probed_count ? c->probes.watch.marked : NULL);
            PTQ_NEW(self->excerpts, arena, c->probes.watch.count, err);
        }
        PTQ_TRY(ptq_runner_create(trial->quantized.program, &self->quantized, err));
        ptq_runner_narrow_taps(self->quantized, trial->probed_count ? c->probes.probed : NULL);
        PTQ_TRY(ptq_readings_create(&self->readings, &c->probes, arena, err));
        self->readings.padding = &c->token_model.padding;
        PTQ_NEW(self->word_spare, arena, c->token_model.vocabulary, err);
    }
    return ptq_progress_run(&engine->progress, "checking", engine->pool, trial->chosen_count,
                            compare_sample, c, err);
}

static void merge_worker(const comparer *c, const worker *other, ptq_comparison *total)
{
    for (size_t id = 0; id < c->probes.value_count; id++)
        if (c->probes.probes[id])
            ptq_measure_merge(&total->values[id], &other->readings.measures[id]);
    total->tally.misshapen += other->tally.misshapen;
    ptq_token_measure_merge(&total->tally.tokens, &other->tally.tokens);
}

ptq_status ptq_compare(const ptq_trial *trial, const ptq_engine *engine, ptq_arena *arena,
                       ptq_comparison *comparison, ptq_error *err)
{
    const size_t worker_count = ptq_pool_size(engine->pool);
    comparer c = {.trial = trial, .found = comparison, .kernels = &engine->kernels.vector};

    *comparison = (ptq_comparison){0};
    PTQ_NEW(c.workers, arena, worker_count, err);

    const ptq_status status = run_trial(&c, engine, arena, err);
    comparison->values = c.workers[0].readings.measures;
    comparison->tally = c.workers[0].tally;
    if (status == PTQ_OK) {
        comparison->float_seconds = ptq_median_seconds(c.float_seconds, trial->chosen_count);
        comparison->quantized_seconds =
            ptq_median_seconds(c.quantized_seconds, trial->chosen_count);
    }
    for (size_t i = 0; i < worker_count; i++) {
        if (i > 0 && status == PTQ_OK)
            merge_worker(&c, &c.workers[i], comparison);
        ptq_runner_free(c.workers[i].reference);
        ptq_runner_free(c.workers[i].quantized);
        ptq_arena_free(&c.workers[i].sample_arena);
        ptq_arena_adopt(arena, &c.workers[i].kept);
    }
    if (status == PTQ_OK && trial->box_labels)
        return ptq_map_compare(c.labelled, trial->chosen_count * c.labelled_batch, engine->pool,
                               &comparison->map, err);
    if (status != PTQ_OK || !trial->labels)
        return status;
    return ptq_accuracy_measure(&c.predictions, trial->chosen, trial->chosen_count, arena,
                                &comparison->accuracy, err);
}

double ptq_comparison_sample_db(const ptq_comparison *comparison, size_t output_count, size_t turn)
{
    double sum = 0, count = 0;

    for (size_t i = 0; i < output_count; i++) {
        const double own = ptq_sample_sqnr_db(&comparison->outputs[i], turn);

        sum += isnan(own) ? 0 : own;
        count += !isnan(own);
    }
    return count ? sum / count : 0;
}
