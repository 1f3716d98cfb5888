#include "check/measure.h"

#include <float.h>
#include <math.h>

void ptq_measure_add(ptq_measure *measure, const float *want, const float *got, size_t count)
{
    double signal = 0, noise = 0, copy = 0, worst = measure->max_abs_error;

    for (size_t i = 0; i < count; i++) {
        const double a = want[i], b = got[i], miss = fabs(a - b);

        if (miss <= DBL_MAX) {
            signal += a * a;
            copy += b * b;
            noise += miss * miss;
            worst = miss > worst ? miss : worst;
        } else if (a != b && !(isnan(a) && isnan(b))) {
            noise = worst = FLT_MAX;
        }
    }
    ptq_exact_sum_add(&measure->signal, (float)fmin(signal, FLT_MAX));
    ptq_exact_sum_add(&measure->noise, (float)fmin(noise, FLT_MAX));
    ptq_exact_sum_add(&measure->copy, (float)fmin(copy, FLT_MAX));
    measure->max_abs_error = worst;
    measure->values += count;
}

size_t ptq_argmax(const float *values, size_t count)
{
    size_t best = 0;

    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best])
            best = i;
    return best;
}

void ptq_measure_add_rows(ptq_measure *measure, const float *want, const float *got, size_t rows,
                          size_t width)
{
    for (size_t row = 0; row < rows; row++)
        measure->agreeing_rows +=
            ptq_argmax(want + row * width, width) == ptq_argmax(got + row * width, width);
    measure->rows += rows;
}

void ptq_measure_merge(ptq_measure *measure, const ptq_measure *other)
{
    ptq_exact_sum_merge(&measure->signal, &other->signal);
    ptq_exact_sum_merge(&measure->noise, &other->noise);
    ptq_exact_sum_merge(&measure->copy, &other->copy);
    measure->max_abs_error = fmax(measure->max_abs_error, other->max_abs_error);
    measure->values += other->values;
    measure->rows += other->rows;
    measure->agreeing_rows += other->agreeing_rows;
}

double ptq_measure_sqnr_db(const ptq_measure *measure)
{
    const double signal = ptq_exact_sum_value(&measure->signal);
    const double noise = ptq_exact_sum_value(&measure->noise);

    if (!measure->values)
        return NAN;
    return noise > 0 ? 10 * log10(fmax(signal, FLT_TRUE_MIN) / noise) : INFINITY;
}

double ptq_measure_cosine(const ptq_measure *measure)
{
    const double signal = ptq_exact_sum_value(&measure->signal);
    const double noise = ptq_exact_sum_value(&measure->noise);
    const double copy = ptq_exact_sum_value(&measure->copy);

    if (!measure->values)
        return NAN;
    if (signal == 0 || copy == 0)
        return noise == 0;
    return fmax(fmin((signal + copy - noise) / (2 * sqrt(signal) * sqrt(copy)), 1), -1);
}

double ptq_measure_agreement(const ptq_measure *measure)
{
    return measure->rows ? (double)measure->agreeing_rows / (double)measure->rows : NAN;
}
