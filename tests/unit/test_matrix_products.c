/* The solver's products against plain sums, on every instruction set. */
#include "support/kernel_bench.h"

#include "ops/dense/rounded_columns.h"
#include "ops/dense/strided_product.h"

#include <math.h>

static float *some_floats(bench *b, size_t count)
{
    float *values = zeroed(b, count + 1, sizeof *values);

    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_int(&b->seed, -9, 9);
    return values;
}

static ptq_operand some_operand(bench *b, size_t rows, size_t columns)
{
    const bool transposed = random_bits(&b->seed) % 2;
    const size_t stride = (transposed ? rows : columns) + GAP;

    return (ptq_operand){some_floats(b, (transposed ? columns : rows) * stride), stride,
                         transposed};
}

static float element(ptq_operand m, size_t row, size_t column)
{
    return m.data[m.transposed ? column * m.stride + row : row * m.stride + column];
}

static float sum_at(const ptq_strided_product *p, size_t row, size_t column)
{
    float sum = 0;

    for (size_t i = 0; i < p->depth; i++)
        sum += element(p->left, row, i) * element(p->right, i, column);
    return sum;
}

static void check_strided(bench *b, size_t rows, size_t columns, size_t depth)
{
    const size_t stride = columns + GAP;
    const float *before = some_floats(b, rows * stride);
    ptq_strided_product p = {rows, columns, depth, .out_stride = stride};

    p.left = some_operand(b, rows, depth);
    p.right = some_operand(b, depth, columns);
    p.out = ptq_arena_copy(&b->arena, before, rows * stride * sizeof *before);
    p.accumulation = random_bits(&b->seed) % 3;
    p.lower_only = rows == columns;
    assert_ok(ptq_multiply_strided(&b->kernels, p, err));
    for (size_t i = 0; i < rows * stride; i++) {
        const size_t row = i / stride, column = i % stride;
        const float sum = column < columns ? sum_at(&p, row, column) : 0;
        const float start = p.accumulation == PTQ_OVERWRITE && column < columns ? 0 : before[i];

        if (!p.lower_only || column <= row || column >= columns)
            assert_true(p.out[i] == start + (p.accumulation == PTQ_SUBTRACT_FROM ? -sum : sum));
    }
    ptq_arena_free(&b->arena);
}

static void strided_products_are_exact_on_whole_numbers(void **state)
{
    static const size_t sizes[][3] = {{1, 1, 1},   {5, 70, 0},    {25, 17, 300},
                                      {400, 9, 7}, {390, 390, 3}, {30, 130, 33}};
    bench b = bench_for(state);

    for (size_t i = 0; i < 6 * PTQ_COUNT(sizes); i++)
        check_strided(&b, sizes[i / 6][0], sizes[i / 6][1], sizes[i / 6][2]);
}

static void rounded_columns_multiply_to_8_bits(void **state)
{
    enum { ROWS = 300, LEFT = 70, RIGHT = 19 };
    bench b = bench_for(state);
    const float *values[] = {some_floats(&b, ROWS * LEFT), some_floats(&b, ROWS * RIGHT)};
    ptq_rounded_columns sides[] = {{&b.kernels.blocks, .count = LEFT},
                                   {&b.kernels.blocks, .count = RIGHT}};
    float *out = zeroed(&b, LEFT * LEFT, sizeof *out);

    for (size_t side = 0; side < 2; side++) {
        const size_t count = sides[side].count;
        const ptq_strided_product exact = {.depth = ROWS,
                                           .left = ptq_columns_at(values[0], LEFT),
                                           .right = ptq_rows_at(values[side], count)};

        assert_ok(ptq_round_columns(&sides[side], values[side], ROWS, !side, NULL, &b.arena, err));
        assert_ok(ptq_multiply_columns(sides, &sides[side], out, NULL, err));
        for (size_t i = 0; i < LEFT * count; i++)
            if (side || i % count <= i / count) /* a column's energy is about 30 * ROWS */
                assert_true(fabsf(out[i] - sum_at(&exact, i / count, i % count)) <
                            0.005F * 30 * ROWS);
    }
    ptq_arena_free(&b.arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strided_products_are_exact_on_whole_numbers),
        cmocka_unit_test(rounded_columns_multiply_to_8_bits),
    };

    return run_on_each_isa(tests, PTQ_COUNT(tests));
}
