#include "ops/dense/rounded_columns.h"

#include "tensor/strided.h"

#include <math.h>
#include <string.h>

enum { LENGTH = PTQ_LONGEST_BLOCK, PER_WORD = 4, WORDS = LENGTH / PER_WORD, WIDEST_PANEL = 64 };
/* Two products of a signed code and an unsigned one then fit in 16 bits, which saves x86 without
 * VNNI a third of its instructions. */
enum { MOST_CODE = 90, ZERO = MOST_CODE, BLOCK_ROWS = PTQ_FIRST_CODE_ROW + WORDS };

static const float no_values[WIDEST_PANEL];

typedef struct rounding {
    const ptq_rounded_columns *columns;
    const float *rows;
    size_t row_count;
} rounding;

/* A block of some neighbouring columns. */
typedef struct tile {
    const float *rows[LENGTH];
    size_t width;
    float scales[WIDEST_PANEL];
    uint32_t sums[WIDEST_PANEL]; /* of the unsigned codes */
} tile;

static void round_tile(tile *restrict t, uint32_t *restrict words, size_t stride)
{
    float factors[WIDEST_PANEL] = {0};

    for (size_t row = 0; row < LENGTH; row++)
        for (size_t i = 0; i < t->width; i++)
            factors[i] = PTQ_MAX(factors[i], fabsf(t->rows[row][i]));
    for (size_t i = 0; i < t->width; i++) {
        t->scales[i] = PTQ_MAX(factors[i], 1e-30F) / MOST_CODE;
        factors[i] = 1 / t->scales[i];
        t->sums[i] = 0;
    }
    for (size_t word = 0; word < WORDS; word++, words += stride) {
        const float *const *rows = t->rows + word * PER_WORD;
        const float *restrict a = rows[0], *restrict b = rows[1], *restrict c = rows[2],
                              *restrict d = rows[3];

        for (size_t i = 0; i < t->width; i++) {
            const int32_t codes[] = {(int32_t)(a[i] * factors[i] + (ZERO + 0.5F)),
                                     (int32_t)(b[i] * factors[i] + (ZERO + 0.5F)),
                                     (int32_t)(c[i] * factors[i] + (ZERO + 0.5F)),
                                     (int32_t)(d[i] * factors[i] + (ZERO + 0.5F))};

            words[i] = (uint32_t)codes[0] | (uint32_t)codes[1] << 8 | (uint32_t)codes[2] << 16 |
                       (uint32_t)codes[3] << 24;
            t->sums[i] += (uint32_t)(codes[0] + codes[1] + codes[2] + codes[3]);
        }
    }
}

/* The left side has each column's codes in a row, and signed. */
static void transpose_tile(const ptq_rounded_columns *c, const tile *t, const uint32_t *words,
                           size_t first, size_t block)
{
    int8_t *codes = c->codes.codes + (first * c->blocks + block) * LENGTH;

    ptq_copy_strided(codes, &(ptq_strides){{(int64_t)(c->blocks * WORDS), 1}}, words,
                     &(ptq_strides){{1, (int64_t)c->kernels->columns}},
                     &(ptq_shape){2, {(int64_t)t->width, WORDS}}, sizeof *words);
    for (size_t i = 0; i < t->width; i++, codes += c->blocks * LENGTH) {
        for (size_t j = 0; j < LENGTH; j++)
            codes[j] = (int8_t)((uint8_t)codes[j] - ZERO);
        c->codes.summaries[(first + i) * c->blocks + block] =
            (ptq_block_summary){t->scales[i], (float)t->sums[i] - ZERO * LENGTH};
    }
}

static ptq_status round_block(void *context, size_t block, size_t worker, ptq_error *err)
{
    const rounding *r = context;
    const ptq_rounded_columns *c = r->columns;
    const size_t width = c->kernels->columns;
    tile t;

    (void)worker, (void)err;
    for (size_t first = 0; first < c->count; first += width) {
        uint32_t *stored = c->panels + (first * c->blocks + block * width) * BLOCK_ROWS;

        t.width = PTQ_MIN(width, c->count - first);
        for (size_t i = 0, row = block * LENGTH; i < LENGTH; i++, row++)
            t.rows[i] = row < r->row_count ? r->rows + row * c->count + first : no_values;
        round_tile(&t, stored + PTQ_FIRST_CODE_ROW * width, width);
        memcpy(stored + PTQ_SCALE_ROW * width, t.scales, t.width * sizeof(float));
        for (size_t i = 0; i < t.width; i++)
            memcpy(stored + PTQ_ZERO_ROW * width + i, &(float){ZERO}, sizeof(float));
        if (c->codes.codes)
            transpose_tile(c, &t, stored + PTQ_FIRST_CODE_ROW * width, first, block);
    }
    return PTQ_OK;
}

ptq_status ptq_round_columns(ptq_rounded_columns *c, const float *rows, size_t row_count,
                             bool is_left, ptq_pool *pool, ptq_arena *arena, ptq_error *err)
{
    c->blocks = ptq_divide_up(row_count, LENGTH);
    PTQ_NEW(c->panels, arena, ptq_round_up(c->count, c->kernels->columns) * c->blocks * BLOCK_ROWS,
            err);
    if (is_left) {
        PTQ_NEW(c->codes.codes, arena, c->count * c->blocks * LENGTH, err);
        PTQ_NEW(c->codes.summaries, arena, c->count * c->blocks, err);
    }
    return ptq_pool_run(pool, c->blocks, round_block, &(rounding){c, rows, row_count}, err);
}

typedef struct product {
    const ptq_rounded_columns *left, *right;
    float *out;
    size_t task_columns;
} product;

static void multiply_band(const product *p, size_t row, size_t end, size_t column)
{
    const size_t blocks = p->left->blocks;

    p->right->kernels->multiply(&(ptq_block_product){
        {7, LENGTH},
        blocks,
        end - row,
        PTQ_MIN(p->right->kernels->columns, p->right->count - column),
        {p->left->codes.codes + row * blocks * LENGTH, p->left->codes.summaries + row * blocks},
        p->right->panels + column * blocks * BLOCK_ROWS,
        no_values,
        p->out + row * p->right->count + column,
        p->right->count});
}

/* A band of the left side meets several panels while it is in the cache. */
static ptq_status multiply_panels(void *context, size_t index, size_t worker, ptq_error *err)
{
    enum { BAND = 32 };
    const product *p = context;
    const size_t first = index * p->task_columns;
    const size_t end = PTQ_MIN(first + p->task_columns, p->right->count);

    (void)worker, (void)err;
    for (size_t row = p->left == p->right ? first : 0; row < p->left->count; row += BAND)
        for (size_t column = first; column < end; column += p->right->kernels->columns)
            multiply_band(p, row, PTQ_MIN(row + BAND, p->left->count), column);
    return PTQ_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the tasks write through `p` */
ptq_status ptq_multiply_columns(const ptq_rounded_columns *left, const ptq_rounded_columns *right,
                                float *out, ptq_pool *pool, ptq_error *err)
{
    enum { WIDE_MATRIX = 2048 };
    product p = {left, right, out,
                 right->count < WIDE_MATRIX ? right->kernels->columns : WIDEST_PANEL};

    return ptq_pool_run(pool, ptq_divide_up(right->count, p.task_columns), multiply_panels, &p,
                        err);
}
