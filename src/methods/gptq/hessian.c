#include "methods/gptq/hessian.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* LAPACK's own entry point, which OpenBLAS exports without a header. */
void spotrf_(const char *triangle, const int *size, float *matrix, const int *stride, int *failed);

enum { TILE = 512, BAND = 32 };

/* Adds `sign` times the products of `size` vectors of `depth` to a lower triangle. The vectors are
 * the columns of `vectors`, or its rows. */
typedef struct products {
    const float *vectors;
    bool columns;
    int size, depth, vector_stride;
    float sign, *triangle;
    int stride;
} products;

static ptq_status add_tile(void *context, size_t index, size_t worker, ptq_error *err)
{
    const products *p = context;
    const size_t tiles = ptq_divide_up((size_t)p->size, TILE);
    const int row = (int)(index / tiles) * TILE, column = (int)(index % tiles) * TILE;
    const int rows = PTQ_MIN(TILE, p->size - row);
    const size_t step = p->columns ? 1 : (size_t)p->vector_stride;
    const enum CBLAS_TRANSPOSE left = p->columns ? CblasTrans : CblasNoTrans;
    float *tile = p->triangle + (size_t)row * p->stride + column;

    (void)worker;
    (void)err;
    if (row == column)
        cblas_ssyrk(CblasRowMajor, CblasLower, left, rows, p->depth, p->sign,
                    p->vectors + row * step, p->vector_stride, 1, tile, p->stride);
    else if (row > column)
        cblas_sgemm(CblasRowMajor, left, p->columns ? CblasNoTrans : CblasTrans, rows, TILE,
                    p->depth, p->sign, p->vectors + row * step, p->vector_stride,
                    p->vectors + column * step, p->vector_stride, 1, tile, p->stride);
    return PTQ_OK;
}

static ptq_status add_products(products p, ptq_pool *pool, ptq_error *err)
{
    const size_t tiles = ptq_divide_up((size_t)p.size, TILE);

    return ptq_pool_run(pool, tiles * tiles, add_tile, &p, err);
}

/* A matrix of few tiles would leave threads idle, so its rows are cut into parts instead. */
enum { PARTS = 4 };

static ptq_status add_part(void *context, size_t part, size_t worker, ptq_error *err)
{
    const products *p = context;
    const size_t first = part * (size_t)p->depth / PARTS,
                 end = (part + 1) * (size_t)p->depth / PARTS;

    (void)worker, (void)err;
    cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, p->size, (int)(end - first), 1,
                p->vectors + first * (size_t)p->size, p->size, 1,
                p->triangle + part * (size_t)p->size * (size_t)p->size, p->size);
    return PTQ_OK;
}

/* Fills the lower triangle of `sum`, which is zeroed. */
static ptq_status sum_rows(const float *x, size_t count, size_t size, float *sum, ptq_pool *pool,
                           ptq_arena *scratch, ptq_error *err)
{
    products p = {x, true, (int)size, (int)count, (int)size, 1, sum, (int)size};

    if (size > 2 * TILE || size < 32)
        return add_products(p, pool, err);
    PTQ_NEW(p.triangle, scratch, PARTS * size * size, err);
    PTQ_TRY(ptq_pool_run(pool, PARTS, add_part, &p, err));
    for (size_t part = 0; part < PARTS; part++)
        for (size_t i = 0; i < size * size; i++)
            sum[i] += p.triangle[part * size * size + i];
    return PTQ_OK;
}

static int by_energy(const void *a, const void *b, void *context)
{
    const float *energy = context;
    const size_t i = *(const size_t *)a, j = *(const size_t *)b;

    if (energy[i] != energy[j])
        return energy[i] < energy[j] ? -1 : 1;
    return (i > j) - (i < j);
}

static float typical_energy(const ptq_hessian *h)
{
    const double least = 1e-4 * h->mean_energy; /* so that dead inputs do not take it to 0 */
    double logs = 0;

    for (size_t i = 0; i < h->size; i++)
        logs += log(h->energy[i] + least);
    return (float)exp(logs / (double)h->size);
}

/* Until it is factored, `lower` holds the products in the inputs' own order. */
static ptq_status mirror_band(void *context, size_t band, size_t worker, ptq_error *err)
{
    const ptq_hessian *h = context;
    const size_t size = h->size, first = band * BAND;

    (void)worker, (void)err;
    for (size_t row = first; row < size; row++)
        for (size_t column = first; column < PTQ_MIN(first + BAND, row); column++)
            h->lower[column * size + row] = h->lower[row * size + column];
    return PTQ_OK;
}

static ptq_status sort_band(void *context, size_t band, size_t worker, ptq_error *err)
{
    const ptq_hessian *h = context;
    const size_t size = h->size;

    (void)worker, (void)err;
    for (size_t i = band * BAND; i < PTQ_MIN((band + 1) * BAND, size); i++) {
        const float *row = h->lower + h->column_at[i] * size;

        for (size_t j = 0; j < size; j++)
            h->matrix[i * size + j] = row[h->column_at[j]];
    }
    return PTQ_OK;
}

ptq_status ptq_hessian_build(ptq_hessian *hessian, const float *x, size_t count, size_t size,
                             size_t run, ptq_pool *pool, ptq_arena *arena, ptq_error *err)
{
    ptq_hessian h = {.size = size};
    double total = 0;
    float *run_energy; /* for each input, that of its run */

    PTQ_NEW(run_energy, arena, size, err);
    PTQ_NEW(h.column_at, arena, size, err);
    PTQ_NEW(h.place_of, arena, size, err);
    PTQ_NEW(h.energy, arena, size, err);
    PTQ_NEW(h.matrix, arena, size * size, err);
    PTQ_NEW(h.lower, arena, size * size, err);

    float *unsorted = h.lower;
    PTQ_TRY(sum_rows(x, count, size, unsorted, pool, arena, err));
    PTQ_TRY(ptq_pool_run(pool, ptq_divide_up(size, BAND), mirror_band, &h, err));
    for (size_t i = 0; i < size; i++) {
        h.column_at[i] = i;
        h.energy[i] = isfinite(unsorted[i * size + i]) ? unsorted[i * size + i] : 0;
        total += h.energy[i];
    }
    h.mean_energy = (float)(total / (double)size + 1e-20);
    h.typical_energy = typical_energy(&h);
    for (size_t i = 0; i < size; i++)
        for (size_t j = i - i % run; j < i - i % run + run; j++)
            run_energy[i] += h.energy[j];
    qsort_r(h.column_at, size, sizeof *h.column_at, by_energy, run_energy);
    for (size_t i = 0; i < size; i++)
        h.place_of[h.column_at[i]] = i;
    *hessian = h;
    return ptq_pool_run(pool, ptq_divide_up(size, BAND), sort_band, hessian, err);
}

/* The rows under a factored diagonal block. */
typedef struct strip {
    const float *diagonal;
    float *rows;
    int count, stride;
} strip;

static ptq_status divide_tile(void *context, size_t index, size_t worker, ptq_error *err)
{
    const strip *s = context;

    (void)worker;
    (void)err;
    cblas_strsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit,
                PTQ_MIN(TILE, s->count - (int)index * TILE), TILE, 1, s->diagonal, s->stride,
                s->rows + index * TILE * (size_t)s->stride, s->stride);
    return PTQ_OK;
}

ptq_status ptq_hessian_factor(ptq_hessian *hessian, float damping, ptq_pool *pool, bool *definite,
                              ptq_error *err)
{
    const size_t size = hessian->size;
    const int stride = (int)size;

    hessian->damping = damping * hessian->mean_energy;
    for (size_t i = 0; i < size; i++) {
        hessian->matrix[i * size + i] = hessian->energy[hessian->column_at[i]] + hessian->damping;
        memcpy(hessian->lower + i * size, hessian->matrix + i * size, (i + 1) * sizeof(float));
    }
    for (size_t first = 0; first < size; first += TILE) {
        float *diagonal = hessian->lower + first * size + first;
        const int width = (int)PTQ_MIN((size_t)TILE, size - first);
        const int rest = (int)(size - first) - width;
        int failed;

        spotrf_("U", &width, diagonal, &stride, &failed); /* Fortran's upper is our lower */
        *definite = !failed;
        if (failed || !rest)
            break;

        strip below = {diagonal, diagonal + TILE * size, rest, stride};
        PTQ_TRY(ptq_pool_run(pool, ptq_divide_up((size_t)rest, TILE), divide_tile, &below, err));
        PTQ_TRY(add_products(
            (products){below.rows, false, rest, TILE, stride, -1, below.rows + TILE, stride}, pool,
            err));
    }
    return PTQ_OK;
}

void ptq_hessian_solve(const ptq_hessian *hessian, float *right, size_t width)
{
    const int size = (int)hessian->size;

    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, CblasNoTrans, CblasNonUnit, size, (int)width,
                1, hessian->lower, size, right, (int)width);
    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, CblasTrans, CblasNonUnit, size, (int)width, 1,
                hessian->lower, size, right, (int)width);
}
