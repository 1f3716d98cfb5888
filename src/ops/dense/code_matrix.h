/* Weights packed for the kernels that multiply codes. Most operators reach them through matrix.h.
 */
#ifndef PTQ_OPS_DENSE_CODE_MATRIX_H
#define PTQ_OPS_DENSE_CODE_MATRIX_H

#include "ops/dense/matrix.h"

struct ptq_code_matrix {
    const ptq_code_kernel *kernel;
    const ptq_panel *panels;
    size_t panel_count, step_count, columns;
    const int32_t *bias;   /* less what the input's zero point adds to each sum */
    const int32_t *totals; /* of each column's weights */
};

/* What a kernel starts a channel's sum from, given the total of its weights. It may wrap. */
static inline uint32_t ptq_code_bias(const ptq_product *layer, const ptq_code_kernel *kernel,
                                     size_t channel, int32_t total)
{
    return ((const uint32_t *)layer->bias)[channel] +
           (uint32_t)total * (uint32_t)(kernel->centre - layer->input_zero);
}

ptq_status ptq_code_matrix_pack(const ptq_matrix_source *source, const ptq_integer_kernels *kernels,
                                ptq_arena *arena, ptq_code_matrix *matrix, ptq_error *err);

/* Orders a panel's shares, which are its steps and then those that it lists, so that as many as
 * possible go in couples. Fills `weights` and `listed`, each with an entry for every share. Where
 * too few do, it gives false and leaves the panel as it is. */
bool ptq_couple_steps(const int8_t *shares, size_t step_count, size_t step_bytes, uint8_t *weights,
                      uint32_t *listed, ptq_panel *panel);

/* How much of the start of the scratch a product of codes needs. */
size_t ptq_code_multiply_bytes(void);

/* Writes [rows][columns]. Without a `finish` these are the sums themselves. */
void ptq_code_multiply(const ptq_code_matrix *matrix, const ptq_finish *finish,
                       const ptq_rows *rows, const void *input, void *out, void *scratch);

/* The same for some rows whose offsets are known. `sums` has room for a panel of them, for the
 * roundings that the kernels lack. */
void ptq_code_multiply_rows(const ptq_code_matrix *matrix, const ptq_finish *finish,
                            ptq_code_block *block, void *out, int32_t *sums);

#endif
