#include "target/arithmetic.h"

double ptq_factor_in_float(float a, float b, float y)
{
    return a * b / y;
}

double ptq_factor_in_double(float a, float b, float y)
{
    return (double)a * b / y;
}

float ptq_softmax_float_sum(const ptq_softmax_row *row)
{
    float sum = 0;

    for (size_t at = 0; at < row->count * row->stride; at += row->stride)
        sum += (float)ptq_softmax_power(row, at);
    return sum;
}
