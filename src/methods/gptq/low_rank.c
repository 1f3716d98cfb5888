#include "methods/gptq/low_rank.h"

#include "methods/gptq/panel.h"

#include <cblas.h>
#include <string.h>

static size_t count_tiles(const ptq_hessian *h)
{
    return ptq_divide_up(h->size, h->low_rank->tile);
}

static ptq_places tile_at(const ptq_hessian *h, size_t index)
{
    const size_t end = h->size - (count_tiles(h) - 1 - index) * h->low_rank->tile;
    const size_t count = PTQ_MIN(end, h->low_rank->tile);

    return (ptq_places){end - count, count};
}

/* out = those rows of X · rightᵀ, where `right` has a row of `rank` for each of them too. */
static ptq_status multiply_tile(const ptq_hessian *h, ptq_places tile, const float *right,
                                float *out, ptq_error *err)
{
    const size_t rank = h->low_rank->rank, at = tile.first * rank;

    return ptq_multiply_strided(
        h->kernels,
        (ptq_strided_product){tile.count, tile.count, rank, ptq_rows_at(h->low_rank->x + at, rank),
                              ptq_columns_at(right + at, rank), out + tile.first * (h->stride + 1),
                              .out_stride = h->stride},
        err);
}

ptq_status ptq_low_rank_build(ptq_hessian *h, const float *x, size_t count, ptq_runs runs,
                              ptq_arena *arena, ptq_error *err)
{
    const size_t size = h->size;

    PTQ_NEW(h->energy, arena, size, err);
    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < size; i++)
            h->energy[i] += x[row * size + i] * x[row * size + i];
    PTQ_TRY(ptq_hessian_order_inputs(h, runs, arena, err));

    /* With rows only a tile apart, the tiles on the diagonal follow each other in memory. */
    h->stride = PTQ_MAX(runs.lengths[0], (size_t)PTQ_PANEL_BATCH);
    PTQ_NEW(h->matrix, arena, size * (h->stride + 1), err);
    PTQ_NEW(h->lower, arena, size * (h->stride + 1), err);
    PTQ_NEW(h->low_rank, arena, 1, err);
    *h->low_rank = (ptq_low_rank){count, .tile = h->stride};
    PTQ_RESERVE(h->low_rank->x, arena, size * count, err);
    PTQ_RESERVE(h->low_rank->g, arena, size * count, err);
    PTQ_RESERVE(h->low_rank->remainder, arena, count * count, err);
    for (size_t i = 0; i < size; i++)
        cblas_scopy((int)count, x + i, (int)size, h->low_rank->x + h->place_of[i] * count, 1);
    for (size_t i = 0; i < count_tiles(h); i++)
        PTQ_TRY(multiply_tile(h, tile_at(h, i), h->low_rank->x, h->matrix, err));
    return PTQ_OK;
}

/* Multiplies `rows` by the inverse of the factor's tile, or of its transpose. */
static void divide_by_tile(const ptq_hessian *h, ptq_places tile, bool transposed, float *rows,
                           size_t width)
{
    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, transposed ? CblasTrans : CblasNoTrans,
                CblasNonUnit, (int)tile.count, (int)width, 1,
                h->lower + tile.first * (h->stride + 1), (int)h->stride, rows, (int)width);
}

/* `factor` is X or G. */
static ptq_status project(const ptq_projection *p, const float *factor, ptq_places places,
                          ptq_accumulation how, ptq_error *err)
{
    const size_t rank = p->hessian->low_rank->rank;

    return ptq_multiply_strided(
        p->hessian->kernels,
        (ptq_strided_product){
            rank, p->width, places.count, ptq_columns_at(factor + places.first * rank, rank),
            ptq_rows_at(p->runs + places.first * p->width, p->width), p->sums, .accumulation = how},
        err);
}

/* Takes those rows of X or G, times the sums, into `out`. */
static ptq_status expand(const ptq_projection *p, const float *factor, ptq_places places,
                         ptq_accumulation how, float *out, ptq_error *err)
{
    const size_t rank = p->hessian->low_rank->rank;

    return ptq_multiply_strided(
        p->hessian->kernels,
        (ptq_strided_product){places.count, p->width, rank,
                              ptq_rows_at(factor + places.first * rank, rank),
                              ptq_rows_at(p->sums, p->width), out, .accumulation = how},
        err);
}

/* What the earlier places leave of the matrix is X · remainder · Xᵀ + damping. */
ptq_status ptq_low_rank_factor(const ptq_hessian *h, ptq_pool *pool, bool *definite, ptq_error *err)
{
    const ptq_low_rank *l = h->low_rank;
    const ptq_projection p = {h, l->rank, l->g, l->remainder};

    memset(l->remainder, 0, l->rank * l->rank * sizeof(float));
    for (size_t i = 0; i < l->rank; i++)
        l->remainder[i * l->rank + i] = 1;
    for (size_t i = 0; i < count_tiles(h); i++) {
        const ptq_places tile = tile_at(h, i);
        float *g = l->g + tile.first * l->rank;

        PTQ_TRY(ptq_pool_poll(pool, err));
        PTQ_TRY(expand(&p, l->x, tile, PTQ_OVERWRITE, g, err));
        PTQ_TRY(multiply_tile(h, tile, l->g, h->lower, err));
        for (size_t place = tile.first; place < tile.first + tile.count; place++) {
            h->matrix[place * (h->stride + 1)] = h->energy[h->column_at[place]] + h->damping;
            h->lower[place * (h->stride + 1)] += h->damping;
        }
        *definite = ptq_hessian_factor_tile(h, tile.first, tile.count);
        if (!*definite)
            break;
        divide_by_tile(h, tile, false, g, l->rank);
        PTQ_TRY(project(&p, l->g, tile, PTQ_SUBTRACT_FROM, err));
    }
    return PTQ_OK;
}

/* Multiplies the runs by the inverse of the factor, or of its transpose. */
static ptq_status substitute(const ptq_projection *p, bool transposed, ptq_error *err)
{
    const ptq_low_rank *l = p->hessian->low_rank;
    const size_t tiles = count_tiles(p->hessian);

    memset(p->sums, 0, l->rank * p->width * sizeof(float));
    for (size_t i = 0; i < tiles; i++) {
        const ptq_places tile = tile_at(p->hessian, transposed ? tiles - 1 - i : i);
        float *runs = p->runs + tile.first * p->width;

        PTQ_TRY(expand(p, transposed ? l->g : l->x, tile, PTQ_SUBTRACT_FROM, runs, err));
        divide_by_tile(p->hessian, tile, transposed, runs, p->width);
        PTQ_TRY(project(p, transposed ? l->x : l->g, tile, PTQ_ADD_TO, err));
    }
    return PTQ_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written through `p` */
ptq_status ptq_low_rank_solve(const ptq_hessian *h, float *right, size_t width, ptq_arena *scratch,
                              ptq_error *err)
{
    ptq_projection p = {h, width, .runs = right};

    PTQ_RESERVE(p.sums, scratch, h->low_rank->rank * width, err);
    PTQ_TRY(substitute(&p, false, err));
    return substitute(&p, true, err);
}

ptq_status ptq_low_rank_project(const ptq_projection *p, ptq_places places, ptq_accumulation how,
                                ptq_error *err)
{
    return project(p, p->hessian->low_rank->x, places, how, err);
}

ptq_status ptq_low_rank_feedback(const ptq_projection *p, ptq_places places, float *out,
                                 ptq_error *err)
{
    return expand(p, p->hessian->low_rank->g, places, PTQ_OVERWRITE, out, err);
}

ptq_status ptq_low_rank_multiply(const ptq_projection *p, ptq_places places, float *out,
                                 ptq_error *err)
{
    const float *runs = p->runs + places.first * p->width;

    for (size_t i = 0; i < places.count * p->width; i++)
        out[i] = p->hessian->damping * runs[i];
    return expand(p, p->hessian->low_rank->x, places, PTQ_ADD_TO, out, err);
}
