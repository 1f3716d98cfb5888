#include "kernels/vector.h"

#include <math.h>

static float clamp(float x, float min, float max)
{
    const float raised = x < min ? min : x;

    return raised > max ? max : raised;
}

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

static float unary_value(float x, ptq_function f)
{
    switch (f.kind) {
    case PTQ_UNARY_ABS:
        return fabsf(x);
    case PTQ_UNARY_CLAMP:
        return clamp(x, f.alpha, f.beta);
    case PTQ_UNARY_CUBE:
        return x * x * x;
    case PTQ_UNARY_ERF:
        return erff(x);
    case PTQ_UNARY_EXP:
        return expf(x - f.alpha);
    case PTQ_UNARY_GELU:
        return x * (0.5F * erfcf(-x * (float)M_SQRT1_2));
    case PTQ_UNARY_GELU_TANH:
        return x * sigmoid(x * (PTQ_GELU_LINEAR + PTQ_GELU_CUBIC * (x * x)));
    case PTQ_UNARY_HARD_SIGMOID:
        return clamp(f.alpha * x + f.beta, 0, 1);
    case PTQ_UNARY_HARD_SWISH:
        return x * clamp(f.alpha * x + f.beta, 0, 1);
    case PTQ_UNARY_LEAKY_RELU:
        return x < 0 ? f.alpha * x : x;
    case PTQ_UNARY_RECIPROCAL:
        return 1 / x;
    case PTQ_UNARY_RESCALE:
        return (x - f.alpha) * f.beta;
    case PTQ_UNARY_SIGMOID:
        return sigmoid(x);
    case PTQ_UNARY_SQRT:
        return sqrtf(x);
    case PTQ_UNARY_SQUARE:
        return x * x;
    case PTQ_UNARY_SWISH:
        return x * sigmoid(f.alpha * x);
    default:
        return tanhf(x);
    }
}

static void unary(float *y, const float *x, size_t count, ptq_function function)
{
    for (size_t i = 0; i < count; i++)
        y[i] = unary_value(x[i], function);
}

static float binary_value(float a, float b, ptq_binary kind)
{
    switch (kind) {
    case PTQ_BINARY_ADD:
        return a + b;
    case PTQ_BINARY_SUB:
        return a - b;
    case PTQ_BINARY_MUL:
        return a * b;
    case PTQ_BINARY_DIV:
        return a / b;
    case PTQ_BINARY_MIN:
        return a < b || isnan(a) ? a : b;
    case PTQ_BINARY_MAX:
        return a > b || isnan(a) ? a : b;
    default:
        return a < 0 ? a * b : a;
    }
}

static void binary(float *y, const float *a, const float *b, size_t count, ptq_binary kind,
                   ptq_bounds bounds)
{
    for (size_t i = 0; i < count; i++)
        y[i] = clamp(binary_value(a[i], b[i], kind), bounds.min, bounds.max);
}

static void multiply_add(float *y, const float *x, const float *factors, const float *offsets,
                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = x[i] * factors[i] + offsets[i];
}

static ptq_bounds extremes(const float *x, size_t count)
{
    ptq_bounds found = {INFINITY, -INFINITY};

    for (size_t i = 0; i < count; i++) {
        found.min = x[i] < found.min ? x[i] : found.min;
        found.max = x[i] > found.max ? x[i] : found.max;
    }
    return found;
}

static ptq_moments moments(const float *x, size_t count)
{
    ptq_moments total = {0, 0};

    for (size_t i = 0; i < count; i++) {
        total.sum += x[i];
        total.squares += (double)x[i] * x[i];
    }
    return total;
}

static float softmax(float *y, const float *x, size_t count, float sink)
{
    const float max = fmaxf(extremes(x, count).max, sink);

    unary(y, x, count, (ptq_function){PTQ_UNARY_EXP, max, 0});
    const double sum = moments(y, count).sum + expf(sink - max);
    unary(y, y, count, (ptq_function){PTQ_UNARY_RESCALE, 0, (float)(1 / sum)});
    return max;
}

static void accumulate(double *sums, double *squares, const float *x, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sums[i] += x[i];
        if (squares)
            squares[i] += (double)x[i] * x[i];
    }
}

static void max_pool(float *y, const ptq_taps *taps)
{
    for (size_t c = 0; c < taps->channels; c++)
        y[c] = -INFINITY;
    for (size_t tap = 0; tap < taps->count; tap++) {
        const float *x = taps->pixels[tap];

        for (size_t c = 0; c < taps->channels; c++)
            y[c] = x[c] > y[c] ? x[c] : y[c];
    }
}

static void average_pool(float *y, const ptq_taps *taps, float divisor)
{
    for (size_t c = 0; c < taps->channels; c++) {
        float sum = 0;

        for (size_t tap = 0; tap < taps->count; tap++)
            sum += ((const float *)taps->pixels[tap])[c];
        y[c] = sum / divisor;
    }
}

static inline float squared_miss(float weight, float per_scale, float part, ptq_bounds codes)
{
    const float steps = weight * per_scale + part, above = steps > codes.min ? steps : codes.min;
    const float miss = steps - ptq_round_small(above < codes.max ? above : codes.max);

    return miss * miss;
}

static float step_error(const ptq_step_errors *e, float scale, float zero)
{
    const float whole = ptq_round_small(zero), part = zero - whole, per_scale = 1 / scale;
    const ptq_bounds codes = {e->codes.min - whole, e->codes.max - whole};
    const float *w = e->weights, *importance = e->importance;
    float partial[PTQ_ERROR_PARTS] = {0}, total = 0;
    size_t i = 0;

    for (; importance && i + PTQ_ERROR_PARTS <= e->length; i += PTQ_ERROR_PARTS)
        for (size_t j = 0; j < PTQ_ERROR_PARTS; j++)
            partial[j] += importance[i + j] * squared_miss(w[i + j], per_scale, part, codes);
    for (; !importance && i + PTQ_ERROR_PARTS <= e->length; i += PTQ_ERROR_PARTS)
        for (size_t j = 0; j < PTQ_ERROR_PARTS; j++)
            partial[j] += squared_miss(w[i + j], per_scale, part, codes);
    for (; i < e->length; i++)
        total += (importance ? importance[i] : 1) * squared_miss(w[i], per_scale, part, codes);
    for (size_t j = 0; j < PTQ_ERROR_PARTS; j++)
        total += partial[j];
    return total * scale * scale;
}

void ptq_scalar_step_errors(float *errors, const ptq_step_errors *steps)
{
    for (size_t i = 0; i < steps->count; i++)
        errors[i] = step_error(steps, steps->scales[i], steps->zeros[i]);
}

void ptq_scalar_enter_floats(ptq_vector_kernels *kernels)
{
    kernels->unary = unary;
    kernels->softmax = softmax;
    kernels->step_errors = ptq_scalar_step_errors;
    kernels->binary = binary;
    kernels->multiply_add = multiply_add;
    kernels->extremes = extremes;
    kernels->moments = moments;
    kernels->accumulate = accumulate;
    kernels->max_pool = max_pool;
    kernels->average_pool = average_pool;
}
