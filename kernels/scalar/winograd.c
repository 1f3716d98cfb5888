/* Each transform as M x M', straight from its matrix M. */
#include "kernels/winograd.h"

#include <math.h>

enum { MOST = PTQ_WINOGRAD_MOST_SIDE + 2 };

typedef struct transform {
    size_t rows, columns;
    float of[MOST][MOST];
} transform;

#define A ((float)M_SQRT1_2)
#define B ((float)M_SQRT2)

static const transform input_of_2 = {
    4, 4, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}}};
static const transform weights_of_2 = {4, 3, {{1, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 1}}};
static const transform output_of_2 = {2, 4, {{1, 0.5F, 0.5F, 0}, {0, 0.5F, -0.5F, 1}}};

static const transform input_of_4 = {6,
                                     6,
                                     {{1, 0, -2.5F, 0, 1, 0},
                                      {0, -B, -2, A, 1, 0},
                                      {0, B, -2, -A, 1, 0},
                                      {0, -A, -0.5F, B, 1, 0},
                                      {0, A, -0.5F, -B, 1, 0},
                                      {0, 1, 0, -2.5F, 0, 1}}};
static const transform weights_of_4 = {
    6, 3, {{1, 0, 0}, {1, A, 0.5F}, {1, -A, 0.5F}, {1, B, 2}, {1, -B, 2}, {0, 0, 1}}};
static const transform output_of_4 = {4,
                                      6,
                                      {{1, -2 / 3.0F, -2 / 3.0F, 1 / 6.0F, 1 / 6.0F, 0},
                                       {0, -B / 3, B / 3, A / 3, -A / 3, 0},
                                       {0, -1 / 3.0F, -1 / 3.0F, 1 / 3.0F, 1 / 3.0F, 0},
                                       {0, -A / 3, A / 3, B / 3, -B / 3, 1}}};

/* M times the transpose of `from`, which has `lines` lines. Twice over, that is M x M'. */
static void multiply_turned(const transform *m, float *to, const float *from, size_t lines)
{
    for (size_t row = 0; row < m->rows; row++)
        for (size_t line = 0; line < lines; line++) {
            float sum = 0;

            for (size_t i = 0; i < m->columns; i++)
                if (m->of[row][i] != 0)
                    sum += m->of[row][i] * from[line * m->columns + i];
            *to++ = sum;
        }
}

static void apply(const transform *m, float square[MOST * MOST])
{
    float turned[MOST * MOST] = {0};

    multiply_turned(m, turned, square, m->columns);
    multiply_turned(m, square, turned, m->rows);
}

static void spread(const transform *m, const ptq_points *points, const float *const *from)
{
    float square[MOST * MOST] = {0};

    for (size_t c = 0; c < points->channels; c++) {
        for (size_t i = 0; i < m->columns * m->columns; i++)
            square[i] = from[i][c];
        apply(m, square);
        for (size_t i = 0; i < m->rows * m->rows; i++)
            points->values[i * points->stride + c] = square[i];
    }
}

static void gather(const transform *m, const ptq_points *points, float *const *pixels,
                   const float *bias, float min, float max)
{
    float square[MOST * MOST] = {0};

    for (size_t c = 0; c < points->channels; c++) {
        for (size_t i = 0; i < m->columns * m->columns; i++)
            square[i] = points->values[i * points->stride + c];
        apply(m, square);
        for (size_t i = 0; i < m->rows * m->rows; i++) {
            const float sum = square[i] + bias[c], raised = sum < min ? min : sum;

            pixels[i][c] = raised > max ? max : raised;
        }
    }
}

static void input_2(const ptq_points *points, const float *const *pixels)
{
    spread(&input_of_2, points, pixels);
}

static void weights_2(const ptq_points *points, const float *const *taps)
{
    spread(&weights_of_2, points, taps);
}

static void output_2(const ptq_points *points, float *const *pixels, const float *bias, float min,
                     float max)
{
    gather(&output_of_2, points, pixels, bias, min, max);
}

static void input_4(const ptq_points *points, const float *const *pixels)
{
    spread(&input_of_4, points, pixels);
}

static void weights_4(const ptq_points *points, const float *const *taps)
{
    spread(&weights_of_4, points, taps);
}

static void output_4(const ptq_points *points, float *const *pixels, const float *bias, float min,
                     float max)
{
    gather(&output_of_4, points, pixels, bias, min, max);
}

const ptq_winograd_kernels ptq_winograd_scalar[PTQ_WINOGRAD_FORMS] = {
    {2, input_2, weights_2, output_2},
    {4, input_4, weights_4, output_4},
};
