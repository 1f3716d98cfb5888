/* The block kernels of each instruction set, against the scalar ones and against plain arithmetic.
 * Arrays have their exact size, for the sanitizer. */
#include "support/testing.h"

#include "kernels/kernels.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 11, MOST_COLUMNS = 64, MOST_BLOCKS = 3, STRIDE = MOST_COLUMNS + 1 };
enum { MOST_DEPTH = MOST_BLOCKS * PTQ_LONGEST_BLOCK };

typedef struct problem {
    ptq_block_format format;
    size_t rows, columns, blocks;
    float input[MOST_ROWS * MOST_DEPTH], bias[MOST_COLUMNS];
    float scales[MOST_COLUMNS][MOST_BLOCKS], zeros[MOST_COLUMNS][MOST_BLOCKS];
    uint8_t codes[MOST_COLUMNS][MOST_DEPTH];
} problem;

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        fail_now("out of memory");
    return memory;
}

/* An extreme problem has the largest products throughout, which would overflow a careless sum. */
static void fill(problem *p, uint64_t *seed, size_t bits, bool extreme)
{
    p->format = (ptq_block_format){bits, 16 << random_int(seed, 0, 4)};
    p->rows = random_int(seed, 1, MOST_ROWS);
    p->columns = random_int(seed, 1, MOST_COLUMNS);
    p->blocks = random_int(seed, 1, MOST_BLOCKS);

    const int top = (1 << p->format.bits) - 1;
    const float sign = random_int(seed, 0, 1) ? 1 : -1;
    for (size_t i = 0; i < MOST_ROWS * MOST_DEPTH; i++)
        p->input[i] = extreme ? sign : i < PTQ_SHORTEST_BLOCK ? 0 : random_float(seed, -1, 1);
    for (size_t c = 0; c < p->columns; c++) {
        p->bias[c] = random_float(seed, -1, 1);
        for (size_t b = 0; b < p->blocks; b++) {
            p->scales[c][b] = random_float(seed, -1, 1) / (float)top;
            p->zeros[c][b] = (float)random_int(seed, 0, top);
        }
        for (size_t k = 0; k < MOST_DEPTH; k++)
            p->codes[c][k] = (uint8_t)(extreme ? (c % 3 == 2 ? 0 : top) : random_int(seed, 0, top));
    }
}

static float real_weight(const problem *p, size_t k, size_t c)
{
    const size_t b = k / p->format.length;

    return ((float)p->codes[c][k] - p->zeros[c][b]) * p->scales[c][b];
}

static uint32_t *pack(const problem *p, size_t width, size_t first)
{
    const size_t rows = ptq_block_rows(p->format), length = p->format.length;
    uint32_t *panel = allocate(p->blocks * rows * width, sizeof *panel);

    for (size_t c = first; c < first + width && c < p->columns; c++)
        for (size_t b = 0; b < p->blocks; b++) {
            uint32_t *block = panel + b * rows * width + c - first;

            memcpy(block + PTQ_SCALE_ROW * width, &p->scales[c][b], sizeof *block);
            memcpy(block + PTQ_ZERO_ROW * width, &p->zeros[c][b], sizeof *block);
            for (size_t k = 0, bit = 0; k < length; k++, bit += ptq_block_stored_bits(p->format))
                block[(PTQ_FIRST_CODE_ROW + bit / 32) * width] |=
                    (uint32_t)p->codes[c][b * length + k] << bit % 32;
        }
    return panel;
}

static void check_expanded(const problem *p, const ptq_block_kernels *kernels,
                           const ptq_block_product *product, size_t first)
{
    const size_t depth = p->blocks * p->format.length;
    float *weights = allocate(depth * kernels->columns, sizeof *weights);

    kernels->expand(weights, product->panel, p->blocks, p->format);
    for (size_t k = 0; k < depth; k++)
        for (size_t c = 0; c < product->columns; c++)
            assert_true(weights[k * kernels->columns + c] == real_weight(p, k, first + c));
    free(weights);
}

/* The first row once more, without rounding it. */
static void multiply_unrounded(const problem *p, const ptq_block_kernels *kernels,
                               ptq_block_product product)
{
    ptq_block_summary summaries[MOST_BLOCKS] = {{0}};

    for (size_t k = 0; k < p->blocks * p->format.length; k++)
        summaries[k / p->format.length].sum += p->input[k];
    product.input = (ptq_block_input){NULL, summaries};
    product.out += MOST_ROWS * STRIDE;
    kernels->multiply_floats(&product, p->input);
}

/* The row after the most that a problem has is for `multiply_unrounded`. */
static void solve(const problem *p, const ptq_block_kernels *kernels, float *out)
{
    const size_t blocks = p->rows * p->blocks;
    const ptq_block_input input = {allocate(blocks, p->format.length),
                                   allocate(blocks, sizeof(ptq_block_summary))};

    kernels->round(input, p->input, blocks, p->format);
    for (size_t first = 0; first < p->columns; first += kernels->columns) {
        uint32_t *panel = pack(p, kernels->columns, first);
        const size_t left = p->columns - first;
        const ptq_block_product product = {
            .format = p->format,
            .blocks = p->blocks,
            .rows = p->rows,
            .columns = left < kernels->columns ? left : kernels->columns,
            .input = input,
            .panel = panel,
            .bias = p->bias + first,
            .out = out + first,
            .out_stride = STRIDE,
        };

        kernels->multiply(&product);
        multiply_unrounded(p, kernels, product);
        check_expanded(p, kernels, &product, first);
        free(panel);
    }
    free(input.codes);
    free(input.summaries);
}

/* No input moves by more than half a step, and a step is at most 1 / 127. */
static void check_near_float(const problem *p, const float *out)
{
    const size_t depth = p->blocks * p->format.length;

    for (size_t r = 0; r < p->rows; r++)
        for (size_t c = 0; c < p->columns; c++) {
            double sum = p->bias[c], slack = 1e-4;

            for (size_t k = 0; k < depth; k++) {
                sum += (double)p->input[r * depth + k] * real_weight(p, k, c);
                slack += fabsf(real_weight(p, k, c)) / 254;
            }
            assert_true(fabs(out[r * STRIDE + c] - sum) <= slack);
            assert_true(r || fabs(out[MOST_ROWS * STRIDE + c] - sum) <= 1e-4);
        }
}

static void every_instruction_set_gives_the_same_bits(void **state)
{
    static const size_t widths[] = {4, 5, 6, 7, 8};
    problem *p = allocate(1, sizeof *p);
    uint64_t seed = 0;

    (void)state;
    for (int round = 0; round < 100; round++) {
        float out[PTQ_ISA_COUNT][(MOST_ROWS + 1) * STRIDE] = {{0}};

        fill(p, &seed, widths[round / 4 % 5], round % 4 == 0);
        for (ptq_isa isa = 0; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa)) {
            const ptq_block_kernels kernels = ptq_kernels_for(isa).blocks;

            solve(p, &kernels, out[isa]);
            assert_memory_equal(out[isa], out[PTQ_ISA_SCALAR], sizeof out[isa]);
        }
        check_near_float(p, out[PTQ_ISA_SCALAR]);
    }
    free(p);
}

static void a_nan_reaches_the_scale(void **state)
{
    const float x[PTQ_SHORTEST_BLOCK] = {1, NAN, -2};
    int8_t codes[PTQ_SHORTEST_BLOCK];

    (void)state;
    for (ptq_isa isa = 0; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa)) {
        ptq_block_summary summary = {0};

        ptq_kernels_for(isa).blocks.round((ptq_block_input){codes, &summary}, x, 1,
                                          (ptq_block_format){4, PTQ_SHORTEST_BLOCK});
        assert_true(isnan(summary.scale));
    }
}

static void expanded_panels_suit_the_float_kernel(void **state)
{
    (void)state;
    for (ptq_isa isa = 0; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa)) {
        const ptq_kernels kernels = ptq_kernels_for(isa);

        assert_int_equal(kernels.blocks.columns, kernels.dense.gemm_f32.columns);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_set_gives_the_same_bits),
        cmocka_unit_test(a_nan_reaches_the_scale),
        cmocka_unit_test(expanded_panels_suit_the_float_kernel),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
