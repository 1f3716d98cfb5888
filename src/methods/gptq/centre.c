/* Takes the mean from rows of inputs, where a bias can make up for it. */
#include "methods/gptq/fit.h"

/* Fixed, so that the sums do not depend on the threads. */
enum { PARTS = 8 };

typedef struct centring {
    float *rows;
    size_t fitted, count, width;
    double *sums; /* a row for each part */
    const float *means, *roots;
} centring;

static float root_of(const centring *c, size_t row)
{
    return c->roots ? c->roots[row] : 1;
}

static ptq_status sum_part(void *context, size_t part, size_t worker, ptq_error *err)
{
    const centring c = *(const centring *)context;
    double *sums = c.sums + part * c.width;

    (void)worker, (void)err;
    for (size_t row = part * c.fitted / PARTS; row < (part + 1) * c.fitted / PARTS; row++) {
        const float root = root_of(&c, row);

        for (size_t i = 0; i < c.width; i++)
            sums[i] += root * c.rows[row * c.width + i];
    }
    return PTQ_OK;
}

static ptq_status shift_part(void *context, size_t part, size_t worker, ptq_error *err)
{
    const centring c = *(const centring *)context;

    (void)worker, (void)err;
    for (size_t row = part * c.count / PARTS; row < (part + 1) * c.count / PARTS; row++) {
        const float root = root_of(&c, row);

        for (size_t i = 0; i < c.width; i++)
            c.rows[row * c.width + i] -= root * c.means[i];
    }
    return PTQ_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the tasks write through `c` */
ptq_status ptq_centre_inputs(const ptq_layer_inputs *inputs, float *rows, size_t width,
                             ptq_pool *pool, ptq_arena *arena, float **means, ptq_error *err)
{
    PTQ_NEW(*means, arena, width, err);
    if (!inputs->has_bias)
        return PTQ_OK;

    centring c = {rows,  inputs->fitted,  inputs->fitted + inputs->held,
                  width, .means = *means, inputs->roots};
    double weight = 0;
    for (size_t row = 0; row < c.fitted; row++)
        weight += root_of(&c, row) * root_of(&c, row);
    PTQ_NEW(c.sums, arena, PARTS * width, err);
    PTQ_TRY(ptq_pool_run(pool, PARTS, sum_part, &c, err));
    for (size_t i = 0; i < width; i++) {
        double sum = 0;

        for (size_t part = 0; part < PARTS; part++)
            sum += c.sums[part * width + i];
        (*means)[i] = (float)(sum / weight);
    }
    return ptq_pool_run(pool, PARTS, shift_part, &c, err);
}
