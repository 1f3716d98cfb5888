/* Norms of a high power stand in for the largest value, which makes the noise smooth. Each round
 * moves every factor by the ratio of the noise that would fall with it to that which would rise. */
#include "methods/curvature/noise_model.h"

#include "config/tuning.h"
#include "exec/tasks.h"

#include <math.h>

enum { ROUNDS = 48, MOST_ROWS = 192, RANGE_POWER = 48, TIES_IN_A_TASK = 64 };
/* The scale of a row of few codes clips its largest weights, and so goes by more of them. */
enum { COARSE_POWER = 4, FINE_POWER = 8, FEWEST_FINE_STEPS = 16 };
/* A factor stays this near its start, which keeps the powers of weights within float32. */
static const float longest_move = 16, least_power = 1e-20F;
/* Of a variance, beside the one in which tokens count by their gains. */
static const double plain_share = 0.05;

/* One group of a layer, at the starting factors. */
typedef struct ptq_noisy_matrix {
    size_t rows, channels;
    const size_t *ties;
    double power;
    float *powers;     /* of each sampled row's weights over its largest, summed by channel */
    double *row_gains; /* which turn the squares of their norms into noise */
    double *variances;
} ptq_noisy_matrix;

/* One tensor's or matrix's part of the noise, and of the slopes for each of its channels. */
typedef struct term {
    double noise, usual;
    double *fall, *rise;
} term;

typedef struct slopes {
    const ptq_noise_model *model;
    term *terms;         /* the tensors', and then the matrices' */
    double *growths;     /* of each factor over its start */
    double *fall, *rise; /* of the noise, with those */
    double *usual;       /* the noise of an average channel beside it */
    double noise;
} slopes;

/* The pair limit takes about a quarter of int8's codes. */
double ptq_weight_steps(const ptq_plan *plan, const ptq_node_plan *chosen)
{
    if (chosen->scheme.weights.type == PTQ_WEIGHTS_INT4)
        return 8;
    return plan->options->saturation == PTQ_SATURATION_AVOID ? 100 : 127;
}

ptq_tie ptq_tie_for_channel(ptq_tie tie, const ptq_tensor_stats *stats, size_t channel)
{
    const ptq_channel_stats *seen = &stats->channels[channel];

    if (seen->min == seen->max || ptq_channel_doubt(seen) > ptq_most_channel_doubt)
        tie.most = tie.factor;
    return tie;
}

/* A row's step over its norm, if its weights were Gaussian. */
static double step_per_norm(const ptq_noisy_layer *noisy, double power)
{
    const double columns = (double)noisy->layer->columns, moment = power == FINE_POWER ? 105 : 3;
    const double deviations = fmin(sqrt(2 * log(2 * columns)), power == FINE_POWER ? INFINITY : 3);

    return deviations / noisy->weight_steps / pow(moment * columns, 1 / power);
}

/* A call of pow for each channel in each round would be most of the time. */
static double raised(double x, unsigned power)
{
    double result = 1;

    for (; power; power /= 2, x *= x)
        result *= power % 2 ? x : 1;
    return result;
}

/* Gives the largest weight. */
static float read_powers(const ptq_noise_model *model, const ptq_layer *layer, size_t group,
                         size_t row, const ptq_noisy_matrix *m, float *weights, float *powers)
{
    const int64_t *strides = layer->strides.of;
    const int64_t first = (int64_t)group * strides[0] + (int64_t)row * strides[1];
    float largest = 1e-30F;

    for (size_t tap = 0, i = 0; tap < layer->taps; tap++)
        for (size_t c = 0; c < m->channels; c++, i++) {
            const int64_t at = first + (int64_t)tap * strides[2] + (int64_t)c * strides[3];

            weights[i] = (float)ptq_tensor_real(layer->weights->constant, (size_t)at) /
                         model->ties[m->ties[c]].factor;
            largest = PTQ_MAX(largest, fabsf(weights[i]));
        }
    for (size_t tap = 0; tap < layer->taps; tap++, weights += m->channels)
        for (size_t c = 0; c < m->channels; c++) {
            const double square = (double)(weights[c] / largest) * (weights[c] / largest);
            const double power = square * square * (m->power == FINE_POWER ? square * square : 1);

            powers[c] += (float)PTQ_MAX(power, least_power);
        }
    return largest;
}

typedef struct row_reading {
    const ptq_noise_model *model;
    const ptq_noisy_layer *noisy;
    size_t group;
    const ptq_noisy_matrix *matrix;
} row_reading;

static ptq_status read_row(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const row_reading *r = context;
    const ptq_noisy_layer *noisy = r->noisy;
    const ptq_noisy_matrix *m = r->matrix;
    const size_t outputs = noisy->layer->group_outputs, row = index * outputs / m->rows;
    float *weights;

    PTQ_NEW(weights, scratch, noisy->layer->columns, err);

    const double step =
        step_per_norm(noisy, m->power) * read_powers(r->model, noisy->layer, r->group, row, m,
                                                     weights, m->powers + index * m->channels);
    m->row_gains[index] = noisy->gains->outputs[r->group * outputs + row] * (double)outputs /
                          (double)m->rows * noisy->share * step * step / 12;
    return PTQ_OK;
}

static ptq_status add_group(ptq_noise_model *model, const ptq_noisy_layer *noisy, size_t group,
                            ptq_error *err)
{
    const ptq_layer *layer = noisy->layer;
    const size_t first = group * layer->group_inputs;
    ptq_noisy_matrix m = {
        PTQ_MIN(layer->group_outputs, (size_t)MOST_ROWS), layer->group_inputs, noisy->ties + first,
        .power = noisy->weight_steps < FEWEST_FINE_STEPS ? COARSE_POWER : FINE_POWER};

    PTQ_NEW(m.powers, model->arena, m.rows * m.channels, err);
    PTQ_NEW(m.row_gains, model->arena, m.rows, err);
    PTQ_NEW(m.variances, model->arena, m.channels, err);
    PTQ_TRY(ptq_run_tasks(model->pool, m.rows,
                          (ptq_tasks){read_row, &(row_reading){model, noisy, group, &m}}, err));
    for (size_t c = 0; c < m.channels; c++) {
        const double factor = model->ties[m.ties[c]].factor;
        const double plain = ptq_channel_variance(noisy->input, first + c);
        const float *weighed = noisy->gains->variances;

        m.variances[c] = (weighed ? weighed[first + c] + plain_share * plain : plain) * factor *
                         factor * (double)layer->taps;
    }

    double mean = 0;
    for (size_t c = 0; c < m.channels; c++)
        mean += m.variances[c] / (double)m.channels;
    for (size_t c = 0; c < m.channels; c++)
        m.variances[c] += ptq_importance_floor * mean;
    PTQ_PUSH(model->matrices, model->arena, err, m);
    return PTQ_OK;
}

ptq_status ptq_noise_model_add(ptq_noise_model *model, const ptq_noisy_layer *noisy, ptq_error *err)
{
    /* A depthwise filter's own scale takes up its channel's factor. */
    for (size_t group = 0; noisy->layer->group_inputs > 1 && group < noisy->layer->groups; group++)
        PTQ_TRY(add_group(model, noisy, group, err));
    ptq_tensor_release(noisy->layer->weights->constant);
    return PTQ_OK;
}

static ptq_status measure_matrix(const ptq_noisy_matrix *m, const double *growths,
                                 ptq_arena *scratch, term *own, ptq_error *err)
{
    double steps = 0, energy = 0, row_shares[MOST_ROWS];
    float *inverses, *sums;

    PTQ_NEW(inverses, scratch, m->channels, err);
    PTQ_NEW(sums, scratch, m->channels, err);
    for (size_t c = 0; c < m->channels; c++) {
        const double square = growths[m->ties[c]] * growths[m->ties[c]], fourth = square * square;

        inverses[c] = (float)(1 / (m->power == FINE_POWER ? fourth * fourth : fourth));
        own->rise[c] = m->variances[c] * square;
        energy += own->rise[c];
    }
    for (size_t row = 0; row < m->rows; row++) {
        const double sum = ptq_row_dot(m->powers + row * m->channels, inverses, m->channels);
        const double noise = m->row_gains[row] * sqrt(m->power == FINE_POWER ? sqrt(sum) : sum);

        steps += noise;
        row_shares[row] = noise / sum;
    }
    for (size_t row = 0; steps > 0 && row < m->rows; row++) {
        const float share = (float)PTQ_MAX(row_shares[row] / steps, 1e-15);
        const float *powers = m->powers + row * m->channels;

        for (size_t c = 0; c < m->channels; c++)
            sums[c] += share * powers[c];
    }
    own->noise = steps * energy;
    own->usual = own->noise / (double)m->channels;
    for (size_t c = 0; c < m->channels; c++) {
        own->fall[c] = own->noise * sums[c] * inverses[c];
        own->rise[c] *= steps;
    }
    return PTQ_OK;
}

/* One end of the range. `shares` has each channel's own, and gets its part in that end. */
static double soft_end(double *shares, size_t count)
{
    double largest = 1e-30, sum = 1e-30;

    for (size_t c = 0; c < count; c++)
        largest = PTQ_MAX(largest, shares[c]);
    for (size_t c = 0; c < count; c++) {
        shares[c] = shares[c] > 1e-4 * largest ? raised(shares[c] / largest, RANGE_POWER) : 0;
        sum += shares[c];
    }

    const double end = largest * pow(sum, 1.0 / RANGE_POWER);
    for (size_t c = 0; c < count; c++)
        shares[c] *= end / sum;
    return end;
}

static ptq_status measure_tensor(const ptq_noisy_tensor *t, const slopes *s, ptq_arena *scratch,
                                 term *own, ptq_error *err)
{
    const ptq_noisy_channel *channels = t->channels.items;
    const size_t count = t->channels.count;
    double *highs = own->rise, *lows = own->fall, *factors, gain = 0;

    PTQ_NEW(factors, scratch, count, err);
    for (size_t c = 0; c < count; c++) {
        const double reach = PTQ_MAX(channels[c].high, -channels[c].low);

        factors[c] = s->model->ties[channels[c].tie].factor * s->growths[channels[c].tie];
        highs[c] = factors[c] * (t->symmetric ? reach : channels[c].high);
        lows[c] = factors[c] * (t->symmetric ? reach : -channels[c].low);
        gain += channels[c].gain / (factors[c] * factors[c]);
    }

    const double range = soft_end(highs, count) + soft_end(lows, count) + 1e-30;
    const double noise = range * range / (12 * t->steps * t->steps);
    own->noise = noise * gain;
    own->usual = own->noise / (double)count;
    for (size_t c = 0; c < count; c++) {
        own->rise[c] = own->noise * (highs[c] + lows[c]) / range;
        own->fall[c] = noise * channels[c].gain / (factors[c] * factors[c]);
    }
    return PTQ_OK;
}

static ptq_status measure_term(const void *context, size_t index, ptq_arena *scratch,
                               ptq_error *err)
{
    const slopes *s = context;
    const size_t tensors = s->model->tensors.count;

    return index < tensors
               ? measure_tensor(&s->model->tensors.items[index], s, scratch, &s->terms[index], err)
               : measure_matrix(&s->model->matrices.items[index - tensors], s->growths, scratch,
                                &s->terms[index], err);
}

static size_t count_terms(const ptq_noise_model *model)
{
    return model->tensors.count + model->matrices.count;
}

static size_t count_channels(const ptq_noise_model *model, size_t index)
{
    return index < model->tensors.count
               ? model->tensors.items[index].channels.count
               : model->matrices.items[index - model->tensors.count].channels;
}

static size_t tie_of(const ptq_noise_model *model, size_t index, size_t channel)
{
    return index < model->tensors.count
               ? model->tensors.items[index].channels.items[channel].tie
               : model->matrices.items[index - model->tensors.count].ties[channel];
}

static ptq_status find_slopes(slopes *s, ptq_error *err)
{
    const ptq_noise_model *model = s->model;

    PTQ_TRY(ptq_run_tasks(model->pool, count_terms(model), (ptq_tasks){measure_term, s}, err));
    s->noise = 0;
    for (size_t tie = 0; tie < model->tie_count; tie++)
        s->fall[tie] = s->rise[tie] = s->usual[tie] = 1e-200;
    for (size_t i = 0; i < count_terms(model); i++) {
        for (size_t c = 0, count = count_channels(model, i); c < count; c++) {
            const size_t tie = tie_of(model, i, c);

            s->fall[tie] += s->terms[i].fall[c];
            s->rise[tie] += s->terms[i].rise[c];
            s->usual[tie] += s->terms[i].usual;
        }
        s->noise += s->terms[i].noise;
    }
    return PTQ_OK;
}

static ptq_status make_room(const ptq_noise_model *model, slopes *s, ptq_error *err)
{
    PTQ_NEW(s->growths, model->arena, model->tie_count, err);
    for (size_t tie = 0; tie < model->tie_count; tie++)
        s->growths[tie] = 1;
    PTQ_NEW(s->fall, model->arena, model->tie_count, err);
    PTQ_NEW(s->rise, model->arena, model->tie_count, err);
    PTQ_NEW(s->usual, model->arena, model->tie_count, err);
    PTQ_NEW(s->terms, model->arena, count_terms(model), err);
    for (size_t i = 0; i < count_terms(model); i++) {
        PTQ_NEW(s->terms[i].fall, model->arena, count_channels(model, i), err);
        PTQ_NEW(s->terms[i].rise, model->arena, count_channels(model, i), err);
    }
    return PTQ_OK;
}

/* Any move risks what the samples did not show, so a channel with next to no noise stays. */
static double pull_on(const slopes *s, size_t tie)
{
    const double friction = ptq_least_noise_to_move * s->usual[tie];
    const double side = 1 - 2 / (raised(s->growths[tie], 8) + 1); /* tanh(4 ln growth) */

    return (s->fall[tie] + friction * (1 - side)) / (s->rise[tie] + friction * (1 + side));
}

static ptq_status move_factors(void *context, size_t index, size_t worker, ptq_error *err)
{
    const slopes *s = context;
    const ptq_noise_model *model = s->model;
    const size_t end = PTQ_MIN((index + 1) * TIES_IN_A_TASK, model->tie_count);
    /* No longer step is sure to descend. */
    const double rate = 1.0 / (2 + (model->tensors.count ? RANGE_POWER : FINE_POWER));

    (void)worker;
    (void)err;
    for (size_t i = index * TIES_IN_A_TASK; i < end; i++) {
        const ptq_tie *tie = &model->ties[i];
        const double least = PTQ_MAX(tie->least / tie->factor, 1 / longest_move);
        const double most = PTQ_MIN(tie->most / tie->factor, longest_move);

        s->growths[i] = fmin(fmax(s->growths[i] * pow(pull_on(s, i), rate), least), most);
    }
    return PTQ_OK;
}

ptq_status ptq_noise_model_minimize(ptq_noise_model *model, ptq_least_noise *result, ptq_error *err)
{
    slopes s = {.model = model};

    PTQ_TRY(make_room(model, &s, err));
    PTQ_TRY(find_slopes(&s, err));

    const double before = s.noise;
    for (int round = 0; round < ROUNDS; round++) {
        PTQ_TRY(ptq_pool_run(model->pool, ptq_divide_up(model->tie_count, TIES_IN_A_TASK),
                             move_factors, &s, err));
        PTQ_TRY(find_slopes(&s, err));
    }
    const bool gained = s.noise < before;
    *result = (ptq_least_noise){.noise = gained ? s.noise : before, .start_noise = before};
    PTQ_NEW(result->factors, model->arena, model->tie_count, err);
    for (size_t i = 0; i < model->tie_count; i++)
        result->factors[i] = model->ties[i].factor * (gained ? (float)s.growths[i] : 1);
    return PTQ_OK;
}
