/* Training leaves a first layer's results near 1, and its bias of a like size. Pixels that are 255
 * times too large drown the bias, and those that are too small hardly move the results from it.
 * In real models the right scale gives 0.2 to 5 times the bias, and the wrong one over 16 or under
 * 0.03 times. */
#include "check/pixel_scale.h"

#include "data/images/input.h"
#include "exec/runner.h"
#include "ops/layer.h"

#include <math.h>

enum { MOST_SAMPLES = 2, MOST_VALUES = 4096 };

typedef struct trial {
    ptq_arena arena;
    ptq_layer layer;
    ptq_program *program;
    ptq_runner *runner;
    float *bias;
    double low, high;      /* of the pixels */
    double squares, count; /* of the layer's results, less its bias */
} trial;

static bool find_first_convolution(const ptq_graph *graph, ptq_layer *layer)
{
    ptq_image_form form;

    if (graph->inputs.count != 1 || !ptq_image_form_of(graph->inputs.items[0], &form) ||
        !ptq_dtypes[graph->inputs.items[0]->type].is_float)
        return false;
    PTQ_EACH_NODE (node, graph)
        if (ptq_node_multiplies(node))
            return ptq_layer_find(node, layer) && layer->convolves && ptq_layer_is_plain(layer);
    return false;
}

/* No multiple of 2 or 3, so that it meets every channel of the usual layers. */
static size_t step_through(const ptq_tensor *tensor)
{
    return ptq_tensor_count(tensor) / MOST_VALUES / 6 * 6 + 1;
}

static ptq_status add_sample(trial *self, const ptq_samples *samples, size_t index, ptq_error *err)
{
    ptq_tensor input;

    PTQ_TRY(ptq_samples_read_finite(samples, index, &self->arena, &input, err));
    PTQ_TRY(ptq_runner_run(self->runner, &input, NULL, err));
    for (size_t i = 0; i < ptq_tensor_count(&input); i += step_through(&input)) {
        self->low = fmin(self->low, ptq_tensor_real(&input, i));
        self->high = fmax(self->high, ptq_tensor_real(&input, i));
    }

    const ptq_tensor *result = ptq_runner_outputs(self->runner);
    const size_t plane = ptq_layer_channel_axis(&self->layer) == 1
                             ? ptq_shape_span(&result->shape, 2, result->shape.rank)
                             : 1;
    for (size_t i = 0; i < ptq_tensor_count(result); i += step_through(result)) {
        self->squares +=
            pow(ptq_tensor_real(result, i) - self->bias[i / plane % self->layer.rows], 2);
        self->count++;
    }
    return PTQ_OK;
}

static ptq_pixel_scale verdict_of(const trial *self)
{
    const double signal = sqrt(self->squares / fmax(self->count, 1));
    double squares = 0;

    for (size_t i = 0; i < self->layer.rows; i++)
        squares += pow(self->bias[i], 2);

    const double bias = sqrt(squares / (double)self->layer.rows);
    if (bias > 0 && self->low >= 0 && self->high > 32 && self->high <= 255 &&
        signal > fmax(12 * bias, 4))
        return PTQ_PIXELS_TOO_LARGE;
    if (self->low > -4 && self->high < 4 && self->high - self->low > 0.25 &&
        signal < fmin(bias, 1) / 32)
        return PTQ_PIXELS_TOO_SMALL;
    return PTQ_PIXELS_PLAUSIBLE;
}

static ptq_status run(trial *self, const ptq_graph *graph, const ptq_samples *samples,
                      const ptq_target *target, const ptq_engine *engine, ptq_error *err)
{
    const ptq_sample_range share = ptq_samples_share(samples);
    const size_t count = PTQ_MIN(share.end - share.first, MOST_SAMPLES);
    const ptq_range range = {.inputs = graph->inputs.items,
                             .outputs = self->layer.node->outputs.items,
                             .input_count = 1,
                             .output_count = 1};

    PTQ_TRY(ptq_program_create(graph, &range, target, engine, &self->program, err));
    PTQ_TRY(ptq_runner_create(self->program, &self->runner, err));
    PTQ_TRY(ptq_layer_read_bias(&self->layer, &self->arena, &self->bias, err));
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(
            add_sample(self, samples, share.first + i * (share.end - share.first) / count, err));
    return PTQ_OK;
}

ptq_status ptq_pixel_scale_judge(const ptq_graph *graph, const ptq_samples *samples,
                                 const ptq_target *target, const ptq_engine *engine,
                                 ptq_pixel_scale *verdict, ptq_error *err)
{
    trial self = {.low = INFINITY, .high = -INFINITY};

    *verdict = PTQ_PIXELS_PLAUSIBLE;
    if (!find_first_convolution(graph, &self.layer))
        return PTQ_OK;

    const ptq_status status = run(&self, graph, samples, target, engine, err);
    if (status == PTQ_OK)
        *verdict = verdict_of(&self);
    ptq_runner_free(self.runner);
    ptq_program_free(self.program);
    ptq_arena_free(&self.arena);
    /* The job itself meets any fault of the model or the samples, and says more about it. */
    return status == PTQ_ERR_MODEL || status == PTQ_ERR_DATA ? PTQ_OK : status;
}
