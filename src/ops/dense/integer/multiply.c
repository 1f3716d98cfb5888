/* The loops around the kernels that multiply codes. A tile goes through the whole depth at once, so
 * its sums never leave the registers. */
#include "ops/dense/code_matrix.h"

enum {
    /* A block of rows meets every panel in turn. It is short where the weights stay in the cache
     * anyway, so that its input and output do too. */
    MOST_ROWS = 480,
    SHORT_BLOCK = 120,
    CACHED_WEIGHTS = 256 << 10,
    ROW_UNIT = 24, /* whole tiles for most kernels */
};

typedef struct workspace {
    ptrdiff_t rows[MOST_ROWS];
    int32_t sums[SHORT_BLOCK * PTQ_MOST_CODE_COLUMNS];
} workspace;

size_t ptq_code_multiply_bytes(void)
{
    return ptq_round_up(sizeof(workspace), PTQ_ALIGNMENT);
}

void ptq_code_multiply_rows(const ptq_code_matrix *matrix, const ptq_finish *finish,
                            ptq_code_block *block, void *out, int32_t *sums)
{
    const ptq_panel *end = matrix->panels + matrix->panel_count;
    const uint8_t *input = block->input;

    for (const ptq_panel *panel = matrix->panels; panel < end; panel++) {
        void *to = (uint8_t *)out + panel->first_column * finish->out_size;

        block->input = input + panel->input_offset;
        block->step_count = panel->couple_count ? 0 : matrix->step_count;
        block->listed = panel->listed;
        block->listed_count = panel->listed_count;
        block->couple_count = panel->couple_count;
        block->columns = panel->columns;
        block->weights = panel->weights;
        block->upcoming = (panel + 1 < end ? panel + 1 : matrix->panels)->weights;
        block->bias = matrix->bias + panel->first_column;
        block->results = finish->scaler
                             ? (ptq_results){.out = sums, .stride = panel->columns}
                             : ptq_finish_results(finish, panel->first_column, to, matrix->columns);
        matrix->kernel->run(block);
        if (finish->scaler)
            ptq_requantize(finish,
                           (ptq_sums){sums, block->row_count, panel->first_column, panel->columns,
                                      panel->columns},
                           to, matrix->columns);
    }
    block->input = input;
}

/* The fewest blocks, of equal size. */
static size_t block_rows(const ptq_code_matrix *matrix, const ptq_finish *finish, size_t total)
{
    const size_t bytes = matrix->step_count * matrix->columns * PTQ_STEP_BYTES;
    const size_t most = finish->scaler || bytes <= CACHED_WEIGHTS ? SHORT_BLOCK : MOST_ROWS;

    return total <= most ? total : ptq_even_part(total, most, ROW_UNIT);
}

void ptq_code_multiply(const ptq_code_matrix *matrix, const ptq_finish *finish,
                       const ptq_rows *rows, const void *input, void *out, void *scratch)
{
    static const ptq_finish plain_sums = {.integer = true, .out_size = sizeof(int32_t)};
    const size_t total = rows->counts[0] * rows->counts[1] * rows->counts[2] * rows->counts[3];
    workspace *work = scratch;
    ptq_code_block block = {.rows = work->rows, .steps = rows->steps};
    ptq_row_cursor at = {0};

    finish = finish ? finish : &plain_sums;
    for (size_t first = 0, part = block_rows(matrix, finish, total); first < total; first += part) {
        block.row_count = PTQ_MIN(part, total - first);
        block.input =
            (const uint8_t *)input + ptq_rows_place_next(rows, &at, block.row_count, work->rows);
        ptq_code_multiply_rows(matrix, finish, &block,
                               (uint8_t *)out + first * matrix->columns * finish->out_size,
                               work->sums);
        ptq_hand_over(rows->follower, (first + block.row_count) * matrix->columns);
    }
}
