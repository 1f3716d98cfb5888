#include "ops/qmatrix_gemm.h"

#include "kernels/blocks.h"
#include "storage/packing.h"

#include <string.h>

enum { CODES = 1, SCALES, ZEROS, BIAS = 5, GEMM_BIAS = 2 };

/* The operands of MatMulNBits, whose blocks divide the grid's and whose codes are unsigned. A
 * codebook gives its levels as 8-bit codes. */
typedef struct block_operands {
    size_t block, blocks;
    unsigned bits;
    int offset; /* of the codes */
    ptq_tensor codes, scales, zeros;
} block_operands;

static block_operands operands_for(const ptq_qmatrix *matrix, size_t rows)
{
    const bool nibbles =
        matrix->storage->bits <= 4 && !matrix->grid.levels && matrix->codes.type != PTQ_I8;
    block_operands o = {.block = PTQ_LONGEST_BLOCK / 2, .bits = nibbles ? 4 : 8};
    /* Codes of 5 or 6 bits leave the top of their bytes clear, which the kernels make use of. */
    const unsigned used =
        matrix->storage->bits > 4 && !matrix->grid.levels ? matrix->storage->bits : o.bits;

    while (o.block > PTQ_SHORTEST_BLOCK && matrix->grid.block % o.block)
        o.block /= 2;
    o.blocks = ptq_divide_up(matrix->columns, o.block);
    o.offset = ptq_grid_level(&matrix->grid, matrix->grid.min) == 0 ? 0 : 1 << (used - 1);
    o.scales = ptq_matrix_tensor(PTQ_F32, rows, o.blocks);
    o.zeros = o.scales;
    o.codes = (ptq_tensor){
        .type = PTQ_U8,
        .shape = {3, {(int64_t)rows, (int64_t)o.blocks, (int64_t)(o.block * o.bits / 8)}}};
    return o;
}

static void store_row(const block_operands *o, size_t grid_block, size_t row, int8_t *codes,
                      const ptq_affine *steps)
{
    const size_t count = o->blocks * o->block;
    uint8_t *stored = (uint8_t *)o->codes.data + row * count * o->bits / 8;
    float *scales = (float *)o->scales.data + row * o->blocks;
    float *zeros = (float *)o->zeros.data + row * o->blocks;

    for (size_t block = 0; block < o->blocks; block++) {
        const ptq_affine step =
            steps[o->block == grid_block ? block : block * o->block / grid_block];
        const bool constant = step.scale == 0; /* then its offset serves as the scale of a 1 */

        if (constant)
            memset(codes + block * o->block, 1, o->block);
        scales[block] = constant ? step.offset : step.scale;
        zeros[block] = (float)o->offset - (constant ? 0 : step.offset / step.scale);
    }
    ptq_pack_unsigned(stored, codes, count, o->bits, o->offset);
}

static ptq_status fill_operands(block_operands *o, const ptq_qmatrix *matrix, ptq_band band,
                                ptq_arena *arena, ptq_error *err)
{
    const ptq_grid grid = matrix->grid;
    const size_t columns = matrix->columns;
    ptq_affine *steps;
    int8_t *codes;

    PTQ_NEW(codes, arena, o->blocks * o->block, err);
    PTQ_NEW(steps, arena, ptq_qmatrix_blocks(matrix), err);
    PTQ_TRY(ptq_tensor_alloc(&o->codes, arena, err));
    PTQ_TRY(ptq_tensor_alloc(&o->scales, arena, err));
    PTQ_TRY(ptq_tensor_alloc(&o->zeros, arena, err));
    for (size_t row = 0; row < band.rows; row++) {
        matrix->storage->family->unpack_row(matrix, band.first + row, codes, steps);
        for (size_t i = 0; grid.levels && i < columns; i++)
            codes[i] = (int8_t)ptq_grid_level(&grid, codes[i]);
        memset(codes + matrix->columns, 0, o->blocks * o->block - matrix->columns);
        store_row(o, matrix->grid.block, row, codes, steps);
    }
    return PTQ_OK;
}

static ptq_status set_operand(ptq_node *node, size_t slot, const ptq_tensor *tensor, ptq_error *err)
{
    ptq_value *value;

    PTQ_TRY(ptq_constant_derive(node->graph, node->outputs.items[0]->name, "_band", tensor, &value,
                                err));
    return ptq_node_set_input(node, slot, value, err);
}

/* E4M3 has more values than whole codes of 8 bits can stand for. */
static ptq_status take_decoded(ptq_node *node, const ptq_qmatrix *matrix, ptq_band band,
                               ptq_arena *arena, ptq_error *err)
{
    ptq_tensor weights = ptq_matrix_tensor(PTQ_F32, band.rows, matrix->columns);

    PTQ_TRY(ptq_tensor_alloc(&weights, arena, err));
    PTQ_TRY(ptq_qmatrix_decode(matrix, band, arena, weights.data, err));
    PTQ_TRY(set_operand(node, CODES, &weights, err));
    return ptq_attr_set_int(node, "transB", 1, err);
}

ptq_status ptq_gemm_take_band(ptq_node *node, const ptq_qmatrix *matrix, ptq_band band,
                              ptq_input_blocks blocks, ptq_arena *arena, ptq_error *err)
{
    block_operands o = operands_for(matrix, band.rows);
    ptq_value *bias = ptq_node_input(node, GEMM_BIAS);

    node->basis = NULL;
    if (matrix->grid.is_e4m3)
        return take_decoded(node, matrix, band, arena, err);
    PTQ_TRY(fill_operands(&o, matrix, band, arena, err));
    node->op = "com.microsoft.MatMulNBits";
    node->attributes.count = 0;
    if (bias)
        PTQ_TRY(ptq_node_set_input(node, BIAS, bias, err));
    PTQ_TRY(set_operand(node, CODES, &o.codes, err));
    PTQ_TRY(set_operand(node, SCALES, &o.scales, err));
    PTQ_TRY(set_operand(node, ZEROS, &o.zeros, err));
    if (blocks)
        PTQ_TRY(ptq_attr_set_int(
            node, PTQ_NBITS_INPUT_BLOCK,
            (int64_t)(blocks == PTQ_SHORT_BLOCKS ? o.block : matrix->storage->gguf.length), err));
    return ptq_nbits_set_sizes(node, band.rows, matrix->columns, o.bits, o.block, err);
}

ptq_status ptq_nbits_set_sizes(ptq_node *node, size_t rows, size_t columns, unsigned bits,
                               size_t block, ptq_error *err)
{
    PTQ_TRY(ptq_attr_set_int(node, "K", (int64_t)columns, err));
    PTQ_TRY(ptq_attr_set_int(node, "N", (int64_t)rows, err));
    PTQ_TRY(ptq_attr_set_int(node, "bits", bits, err));
    return ptq_attr_set_int(node, "block_size", (int64_t)block, err);
}
