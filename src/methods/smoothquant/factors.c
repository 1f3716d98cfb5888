/* Choosing how to smooth one tensor: channel c becomes (x - shifts[c]) * factors[c]. */
#include "config/tuning.h"
#include "methods/smoothquant/smooth.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS_PER_LAYER = 128 }; /* a sample that is enough to tell heavy columns from light ones */

typedef struct chooser {
    const ptq_smooth_problem *problem;
    size_t channels, rows;
    float *magnitudes;   /* of the sampled rows' weights */
    double *row_noise;   /* a row's rounding noise over its largest weight squared */
    float *peak, *power; /* of each column: its largest weight, and the sum of their squares */
    float *mean, *variance, *low, *high;
    float *reach, *spare;
} chooser;

static void sample_layer(chooser *c, const ptq_smooth_layer *source)
{
    const ptq_layer *layer = &source->layer;
    const size_t taken = PTQ_MIN(layer->rows, (size_t)ROWS_PER_LAYER);
    const double share = (double)layer->rows / (double)taken;
    float *rows = c->magnitudes + c->rows * c->channels;

    for (size_t column = 0; column < c->channels; column++)
        for (size_t i = 0; i < taken; i++) {
            const size_t at = i * layer->rows / taken * (size_t)layer->strides.of[1] +
                              column * (size_t)layer->strides.of[3];
            const float weight = fabsf((float)ptq_tensor_real(layer->weights->constant, at));

            rows[i * c->channels + column] = weight;
            c->peak[column] = PTQ_MAX(c->peak[column], weight);
            c->power[column] += (float)share * weight * weight;
        }
    for (size_t i = 0; i < taken; i++)
        c->row_noise[c->rows++] = share / (12 * source->weight_steps * source->weight_steps);
    ptq_tensor_release(layer->weights->constant);
}

static int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* Of the positive values, each times its factor unless those are NULL. */
static float median_of(const chooser *c, const float *values, const float *factors)
{
    size_t count = 0;

    for (size_t i = 0; i < c->channels; i++) {
        c->spare[count] = values[i] * (factors ? factors[i] : 1);
        count += c->spare[count] > 0;
    }
    qsort(c->spare, count, sizeof *c->spare, by_value);
    return count ? c->spare[count / 2] : 2;
}

/* A channel that was nearly idle in the samples may not stay so. But where many narrow channels
 * have large weights, or wide ones small weights, they are only in other units. */
static void floor_at_half_median(const chooser *c, float *values, const float *partners)
{
    const float least = median_of(c, values, NULL) / 2, product = median_of(c, values, partners);
    size_t far_under = 0;

    for (size_t i = 0; i < c->channels; i++)
        far_under += 8 * product < least * partners[i];
    for (size_t i = 0; i < c->channels; i++) {
        const bool own_unit = 8 * far_under > c->channels && product < least * partners[i];

        values[i] = fmaxf(values[i], own_unit ? product / partners[i] : least);
    }
}

static ptq_status prepare(chooser *c, ptq_arena *arena, ptq_error *err)
{
    const ptq_smooth_problem *problem = c->problem;
    const double margin = ptq_tensor_margin(problem->stats);
    float **const vectors[] = {&c->peak, &c->power, &c->mean,  &c->variance,
                               &c->low,  &c->high,  &c->reach, &c->spare};

    for (size_t i = 0; i < PTQ_COUNT(vectors); i++)
        PTQ_NEW(*vectors[i], arena, c->channels, err);
    PTQ_NEW(c->magnitudes, arena, problem->layer_count * ROWS_PER_LAYER * c->channels, err);
    PTQ_NEW(c->row_noise, arena, problem->layer_count * ROWS_PER_LAYER, err);
    for (size_t i = 0; i < problem->layer_count; i++)
        sample_layer(c, &problem->layers[i]);
    for (size_t i = 0; i < c->channels; i++) {
        c->mean[i] = (float)ptq_channel_mean(problem->stats, i);
        c->variance[i] = (float)ptq_channel_variance(problem->stats, i);
        ptq_channel_bounds(problem->stats, i, margin, &c->low[i], &c->high[i]);
        c->reach[i] = (c->high[i] - c->low[i]) / 2;
    }
    floor_at_half_median(c, c->peak, c->reach);
    return PTQ_OK;
}

static float shift_of(ptq_channel_map map, size_t channel)
{
    return map.shifts ? map.shifts[channel] : 0;
}

/* An exponent of 1 gives every channel the same range, and 0 every column of the weights. */
static void fill_factors(const chooser *c, float exponent, ptq_channel_map map)
{
    double logs = 0;

    for (size_t i = 0; i < c->channels; i++)
        c->reach[i] = fmaxf(c->high[i] - shift_of(map, i), shift_of(map, i) - c->low[i]);
    floor_at_half_median(c, c->reach, c->peak);
    for (size_t i = 0; i < c->channels; i++) {
        map.factors[i] = (1 - exponent) * logf(c->peak[i]) - exponent * logf(c->reach[i]);
        logs += map.factors[i];
    }
    for (size_t i = 0; i < c->channels; i++)
        map.factors[i] = expf(map.factors[i] - (float)(logs / (double)c->channels));
}

static float largest_product(const float *a, const float *b, size_t count)
{
    float largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = PTQ_MAX(largest, a[i] * b[i]);
    return largest;
}

static bool is_rounded(const ptq_smooth_problem *problem)
{
    for (size_t i = 0; i < problem->layer_count; i++)
        if (!problem->layers[i].exact_input)
            return true;
    return false;
}

/* The noise of the rounded tensor through the weights, and of the rounded weights on the tensor. */
static double predicted_error(const chooser *c, ptq_channel_map map)
{
    const ptq_smooth_problem *problem = c->problem;
    double low = 0, high = 0, gain = 0, signal = 0, weight_noise = 0;

    for (size_t i = 0; i < c->channels; i++) {
        const double factor = map.factors[i];

        low = fmin(low, (c->low[i] - shift_of(map, i)) * factor);
        high = fmax(high, (c->high[i] - shift_of(map, i)) * factor);
        gain += c->power[i] / (factor * factor);
        signal += c->variance[i] * factor * factor;
        c->spare[i] = 1 / map.factors[i];
    }
    for (size_t row = 0; row < c->rows; row++) {
        const double peak =
            largest_product(c->magnitudes + row * c->channels, c->spare, c->channels);

        weight_noise += c->row_noise[row] * peak * peak;
    }
    const double step = (problem->layers[0].symmetric ? 2 * fmax(high, -low) : high - low) / 255;
    return is_rounded(problem) * gain * step * step / 12 +
           problem->settings->weight_share * weight_noise * signal;
}

ptq_status ptq_smooth_choose(const ptq_smooth_problem *problem, ptq_arena *arena,
                             ptq_channel_map *map, ptq_error *err)
{
    /* The first is the one to use without a search. */
    static const float exponents[] = {0.85F, 0.3F, 0.5F, 0.65F, 0.75F, 0.92F, 1};
    const bool search = problem->settings->search;
    chooser c = {.problem = problem, .channels = problem->stats->channel_count};
    ptq_channel_map trial = {0};
    float best_exponent = 0;

    /* A classifier's features, seen once in each sample, go far beyond that on other classes. */
    *map = (ptq_channel_map){0};
    if (!problem->stats->has_tokens && problem->stats->positions < 2048 &&
        ptq_tensor_doubt(problem->stats) > 1.3F)
        return PTQ_OK;
    PTQ_TRY(prepare(&c, arena, err));
    PTQ_NEW(trial.factors, arena, c.channels, err);
    for (size_t i = 0; i < c.channels; i++)
        trial.factors[i] = 1;

    double least = predicted_error(&c, trial);
    for (int shifted = 0; shifted <= (search && problem->may_shift && is_rounded(problem));
         shifted++) {
        trial.shifts = shifted ? c.mean : NULL;
        least *= is_rounded(problem) ? ptq_smoothing_error_share : ptq_weight_smoothing_error_share;
        for (size_t i = 0; i < (search ? PTQ_COUNT(exponents) : 1); i++) {
            fill_factors(&c, exponents[i], trial);
            const double error = predicted_error(&c, trial);
            if (error < least) {
                least = error;
                best_exponent = exponents[i];
                *map = trial;
            }
        }
    }
    if (map->factors)
        fill_factors(&c, best_exponent, *map);
    return PTQ_OK;
}
