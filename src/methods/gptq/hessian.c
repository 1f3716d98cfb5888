#include "methods/gptq/hessian.h"

#include "methods/gptq/low_rank.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* LAPACK's own entry point, which OpenBLAS exports without a header. */
void spotrf_(const char *triangle, const int *size, float *matrix, const int *stride, int *failed);

/* BLAS does only the triangles of BLOCK on the diagonal. */
enum { TILE = 384, BLOCK = 64, BAND = 32 };

/* A product whose result is a lower triangle. */
typedef struct triangle {
    const ptq_kernels *kernels;
    ptq_strided_product product;
} triangle;

static ptq_operand from_row(ptq_operand operand, size_t row)
{
    operand.data += row * (operand.transposed ? 1 : operand.stride);
    return operand;
}

static ptq_status add_tile(void *context, size_t index, size_t worker, ptq_error *err)
{
    const triangle *t = context;
    ptq_strided_product p = t->product;
    const size_t tiles = ptq_divide_up(p.rows, TILE);
    const size_t row = index / tiles * TILE, column = index % tiles * TILE;

    (void)worker;
    p.rows = PTQ_MIN((size_t)TILE, p.rows - row);
    p.columns = PTQ_MIN((size_t)TILE, p.columns - column);
    p.left = from_row(p.left, row);
    p.right.data += column * (p.right.transposed ? p.right.stride : 1);
    p.out += row * p.out_stride + column;
    p.lower_only = row == column;
    return row < column ? PTQ_OK : ptq_multiply_strided(t->kernels, p, err);
}

static ptq_status add_tiles(triangle t, ptq_pool *pool, ptq_error *err)
{
    const size_t tiles = ptq_divide_up(t.product.rows, TILE);

    return ptq_pool_run(pool, tiles * tiles, add_tile, &t, err);
}

static ptq_status add_part(void *context, size_t part, size_t worker, ptq_error *err)
{
    const triangle *t = context;
    ptq_strided_product p = t->product;
    const size_t first = part * p.depth / PTQ_HESSIAN_PARTS;

    (void)worker;
    p.depth = (part + 1) * p.depth / PTQ_HESSIAN_PARTS - first;
    p.left.data = p.right.data += first * p.rows;
    p.out += part * p.rows * p.rows;
    return ptq_multiply_strided(t->kernels, p, err);
}

/* Fills the lower triangle of `lower`, which is zeroed. */
static ptq_status sum_rows(const ptq_hessian *h, const float *x, size_t count, ptq_pool *pool,
                           ptq_arena *scratch, ptq_error *err)
{
    const size_t size = h->size;
    triangle t = {h->kernels,
                  {size, size, count, ptq_columns_at(x, size), ptq_rows_at(x, size), h->lower, size,
                   .lower_only = true}};

    if (h->rounded)
        return ptq_multiply_columns(h->rounded, h->rounded, h->lower, pool, err);
    if (size > PTQ_WIDEST_HESSIAN_IN_PARTS || size < 32)
        return add_tiles(t, pool, err);
    PTQ_NEW(t.product.out, scratch, PTQ_HESSIAN_PARTS * size * size, err);
    PTQ_TRY(ptq_pool_run(pool, PTQ_HESSIAN_PARTS, add_part, &t, err));
    for (size_t part = 0; part < PTQ_HESSIAN_PARTS; part++)
        for (size_t i = 0; i < size * size; i++)
            h->lower[i] += t.product.out[part * size * size + i];
    return PTQ_OK;
}

typedef struct ordering {
    ptq_runs runs;
    const float *energies; /* for each kind of run, and each input */
    size_t size;
} ordering;

static int by_energy(const void *a, const void *b, void *context)
{
    const ordering *o = context;
    const size_t i = *(const size_t *)a, j = *(const size_t *)b;

    for (size_t kind = 0; kind < PTQ_COUNT(o->runs.lengths); kind++) {
        const float *energy = o->energies + kind * o->size;

        if (i / o->runs.lengths[kind] == j / o->runs.lengths[kind])
            continue;
        if (energy[i] != energy[j])
            return energy[i] < energy[j] ? -1 : 1;
        break;
    }
    return (i > j) - (i < j);
}

static ptq_status sort_inputs(const ptq_hessian *h, ptq_runs runs, ptq_arena *arena, ptq_error *err)
{
    float *energies;

    PTQ_NEW(energies, arena, PTQ_COUNT(runs.lengths) * h->size, err);
    for (size_t kind = 0; kind < PTQ_COUNT(runs.lengths); kind++)
        for (size_t i = 0, run = runs.lengths[kind]; i < h->size; i++)
            for (size_t j = i - i % run; j < i - i % run + run; j++)
                energies[kind * h->size + i] += h->energy[j];
    qsort_r(h->column_at, h->size, sizeof *h->column_at, by_energy,
            &(ordering){runs, energies, h->size});
    for (size_t i = 0; i < h->size; i++)
        h->place_of[h->column_at[i]] = i;
    return PTQ_OK;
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

ptq_status ptq_hessian_create(ptq_hessian *h, ptq_arena *arena, ptq_error *err)
{
    h->stride = h->size;
    PTQ_NEW(h->energy, arena, h->size, err);
    PTQ_RESERVE(h->matrix, arena, h->size * h->size, err);
    PTQ_NEW(h->lower, arena, h->size * h->size, err);
    return PTQ_OK;
}

ptq_status ptq_hessian_order_inputs(ptq_hessian *h, ptq_runs runs, ptq_arena *arena, ptq_error *err)
{
    double total = 0;

    PTQ_NEW(h->column_at, arena, h->size, err);
    PTQ_NEW(h->place_of, arena, h->size, err);
    for (size_t i = 0; i < h->size; i++) {
        h->column_at[i] = i;
        h->energy[i] = isfinite(h->energy[i]) ? h->energy[i] : 0;
        total += h->energy[i];
    }
    h->mean_energy = (float)(total / (double)h->size + 1e-20);
    h->typical_energy = typical_energy(h);
    return sort_inputs(h, runs, arena, err);
}

ptq_status ptq_hessian_order(ptq_hessian *h, ptq_runs runs, ptq_pool *pool, ptq_arena *arena,
                             ptq_error *err)
{
    const size_t size = h->size;

    PTQ_TRY(ptq_pool_run(pool, ptq_divide_up(size, BAND), mirror_band, h, err));
    for (size_t i = 0; i < size; i++)
        h->energy[i] = h->lower[i * size + i];
    PTQ_TRY(ptq_hessian_order_inputs(h, runs, arena, err));
    return ptq_pool_run(pool, ptq_divide_up(size, BAND), sort_band, h, err);
}

ptq_status ptq_hessian_build(ptq_hessian *hessian, const float *x, size_t count, ptq_runs runs,
                             ptq_pool *pool, ptq_arena *arena, ptq_error *err)
{
    PTQ_TRY(ptq_hessian_create(hessian, arena, err));
    PTQ_TRY(sum_rows(hessian, x, count, pool, arena, err));
    return ptq_hessian_order(hessian, runs, pool, arena, err);
}

/* The rows under a factored diagonal tile. */
typedef struct strip {
    const ptq_hessian *hessian;
    const float *diagonal;
    float *rows;
    size_t count;
} strip;

/* Multiplies a tile of the rows by the inverse of the diagonal's transpose. */
static ptq_status divide_tile(void *context, size_t index, size_t worker, ptq_error *err)
{
    const strip *s = context;
    const size_t stride = s->hessian->size, count = PTQ_MIN((size_t)TILE, s->count - index * TILE);
    float *rows = s->rows + index * TILE * stride;

    (void)worker;
    for (size_t first = 0; first < TILE; first += BLOCK) {
        const float *block = s->diagonal + first * stride;

        PTQ_TRY(ptq_multiply_strided(
            s->hessian->kernels,
            (ptq_strided_product){count, BLOCK, first, ptq_rows_at(rows, stride),
                                  ptq_columns_at(block, stride), rows + first, stride,
                                  .accumulation = PTQ_SUBTRACT_FROM},
            err));
        cblas_strsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, (int)count,
                    BLOCK, 1, block + first, (int)stride, rows + first, (int)stride);
    }
    return PTQ_OK;
}

bool ptq_hessian_factor_tile(const ptq_hessian *hessian, size_t first, size_t count)
{
    const int size = (int)count, stride = (int)hessian->stride;
    int failed;

    /* Fortran's upper is our lower. */
    spotrf_("U", &size, hessian->lower + first * (hessian->stride + 1), &stride, &failed);
    return !failed;
}

ptq_status ptq_hessian_factor(ptq_hessian *hessian, float damping, ptq_pool *pool, bool *definite,
                              ptq_error *err)
{
    const size_t size = hessian->size;

    hessian->damping = damping * hessian->mean_energy;
    if (hessian->low_rank)
        return ptq_low_rank_factor(hessian, pool, definite, err);
    for (size_t i = 0; i < size; i++) {
        hessian->matrix[i * size + i] = hessian->energy[hessian->column_at[i]] + hessian->damping;
        memcpy(hessian->lower + i * size, hessian->matrix + i * size, (i + 1) * sizeof(float));
    }
    for (size_t first = 0; first < size; first += TILE) {
        float *diagonal = hessian->lower + first * size + first;
        const size_t width = PTQ_MIN((size_t)TILE, size - first), rest = size - first - width;

        *definite = ptq_hessian_factor_tile(hessian, first, width);
        if (!*definite || !rest)
            break;

        strip below = {hessian, diagonal, diagonal + TILE * size, rest};
        PTQ_TRY(ptq_pool_run(pool, ptq_divide_up(rest, TILE), divide_tile, &below, err));
        PTQ_TRY(add_tiles((triangle){hessian->kernels,
                                     {rest, rest, TILE, ptq_rows_at(below.rows, size),
                                      ptq_columns_at(below.rows, size), below.rows + TILE, size,
                                      .accumulation = PTQ_SUBTRACT_FROM}},
                          pool, err));
    }
    return PTQ_OK;
}

/* A solution with `lower`, from the first row on, or with its transpose, from the last. */
typedef struct substitution {
    const ptq_hessian *hessian;
    bool transposed;
    float *right;
    size_t width;
} substitution;

/* Takes what the solved rows `known` contribute from the rows `open`. */
static ptq_status subtract_known(const substitution *s, ptq_places open, ptq_places known,
                                 ptq_error *err)
{
    const size_t size = s->hessian->size;
    const float *lower = s->hessian->lower;

    if (!known.count)
        return PTQ_OK;
    return ptq_multiply_strided(
        s->hessian->kernels,
        (ptq_strided_product){open.count, s->width, known.count,
                              s->transposed
                                  ? ptq_columns_at(lower + known.first * size + open.first, size)
                                  : ptq_rows_at(lower + open.first * size + known.first, size),
                              ptq_rows_at(s->right + known.first * s->width, s->width),
                              s->right + open.first * s->width, .accumulation = PTQ_SUBTRACT_FROM},
        err);
}

/* Solves the rows in steps of a tile, and each tile in steps of a block. */
static ptq_status substitute(const substitution *s, ptq_places rows, size_t step, ptq_error *err)
{
    const size_t size = s->hessian->size;

    for (size_t done = 0; done < rows.count; done += step) {
        const size_t count = PTQ_MIN(step, rows.count - done);
        const size_t first = rows.first + (s->transposed ? rows.count - done - count : done);
        const ptq_places open = {first, count};

        PTQ_TRY(subtract_known(
            s, open, (ptq_places){s->transposed ? first + count : rows.first, done}, err));
        if (step > BLOCK)
            PTQ_TRY(substitute(s, open, BLOCK, err));
        else
            cblas_strsm(CblasRowMajor, CblasLeft, CblasLower,
                        s->transposed ? CblasTrans : CblasNoTrans, CblasNonUnit, (int)count,
                        (int)s->width, 1, s->hessian->lower + first * size + first, (int)size,
                        s->right + first * s->width, (int)s->width);
    }
    return PTQ_OK;
}

ptq_status ptq_hessian_solve(const ptq_hessian *hessian, float *right, size_t width,
                             ptq_arena *scratch, ptq_error *err)
{
    const ptq_places all = {0, hessian->size};

    if (hessian->low_rank)
        return ptq_low_rank_solve(hessian, right, width, scratch, err);
    PTQ_TRY(substitute(&(substitution){hessian, false, right, width}, all, TILE, err));
    return substitute(&(substitution){hessian, true, right, width}, all, TILE, err);
}
