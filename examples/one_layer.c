/* Quantizes one layer with no model file: int4 weights by GPTQ, and an int8 input whose range an
 * observer chose. Prints the error of its output. */
#include <ptq/ptq.h>

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 512, DEPTH = 64, OUTPUTS = 16 };

static float x[ROWS][DEPTH], w[OUTPUTS][DEPTH], want[ROWS][OUTPUTS], got[ROWS][OUTPUTS];

static float noise(void)
{
    return (float)rand() / (float)RAND_MAX - 0.5F;
}

/* Stands for a framework's forward pass. Neighbouring inputs are alike, as real ones are. */
static void run_float_layer(void)
{
    for (int output = 0; output < OUTPUTS; output++)
        for (int i = 0; i < DEPTH; i++)
            w[output][i] = noise();
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < DEPTH; i++) {
            x[row][i] = noise() + (i ? 0.95F * x[row][i - 1] : 0);
            for (int output = 0; output < OUTPUTS; output++)
                want[row][output] += x[row][i] * w[output][i];
        }
}

static ptq_view matrix(const char *name, const void *data, const int64_t *shape)
{
    return (ptq_view){data, PTQ_ELEMENT_FLOAT32, 2, shape, NULL, name};
}

static bool quantize_layer(ptq_context *context, ptq_observers *observers, ptq_linear **linear)
{
    static int8_t codes[OUTPUTS][DEPTH];
    static float scales[OUTPUTS];
    const ptq_view input = matrix("input", x, (const int64_t[]){ROWS, DEPTH});
    const ptq_view weights = matrix(NULL, w, (const int64_t[]){OUTPUTS, DEPTH});
    ptq_observed_range range = PTQ_OBSERVED_RANGE_INIT;
    ptq_quantized rounded = PTQ_QUANTIZED_INIT;
    ptq_quantize_options rounding = PTQ_QUANTIZE_OPTIONS_INIT;
    ptq_linear_options options = PTQ_LINEAR_OPTIONS_INIT;

    rounded.bits = 4;
    rounded.rank = weights.rank;
    rounded.shape = weights.shape;
    rounded.codes = &codes[0][0];
    rounded.scales = scales;
    rounding.inputs = &input;
    if (ptq_quantize(context, &weights, &rounding, &rounded) ||
        ptq_observers_add(context, observers, &input, PTQ_NO_CHANNELS) ||
        ptq_observers_range(context, observers, "input", NULL, &range))
        return false;
    options.input_scale = range.scale;
    options.input_zero_point = range.zero_point;
    return !ptq_linear_create(context, &rounded, &options, linear) &&
           !ptq_linear_run(context, *linear, &input, &got[0][0]);
}

int main(void)
{
    const int64_t shape[] = {ROWS, OUTPUTS};
    const ptq_view exact = matrix(NULL, want, shape), quantized = matrix(NULL, got, shape);
    ptq_context *context = ptq_context_create();
    ptq_observers *observers = NULL;
    ptq_linear *linear = NULL;
    ptq_metrics metrics = PTQ_METRICS_INIT;

    run_float_layer();
    const bool done = !ptq_observers_create(context, &observers) &&
                      quantize_layer(context, observers, &linear) &&
                      !ptq_metrics_measure(context, &exact, &quantized, &metrics);
    if (done)
        printf("%.1f dB\n", metrics.sqnr_db);
    else
        fprintf(stderr, "%s\n", ptq_context_error(context));
    ptq_linear_free(linear);
    ptq_observers_free(observers);
    ptq_context_free(context);
    return !done;
}
