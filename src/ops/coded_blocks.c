#include "ops/coded_blocks.h"

#include "kernels/blocks.h"

#include <string.h>

enum { CODES = 1, SCALES, ZEROS, BIAS = 5, GEMM_BIAS = 2 };

/* The operands of MatMulNBits, whose blocks divide the runs and whose codes are unsigned. */
typedef struct block_operands {
    size_t block, blocks;
    unsigned bits;
    int lift;
    ptq_tensor codes, scales, zeros;
} block_operands;

static block_operands operands_for(const ptq_coded *coded, size_t rows)
{
    const bool nibbles = coded->bits == 4 && coded->codes.type != PTQ_I8;
    block_operands o = {.block = PTQ_LONGEST_BLOCK / 2, .bits = nibbles ? 4 : 8};

    while (o.block > PTQ_SHORTEST_BLOCK && coded->run % o.block)
        o.block /= 2;
    o.blocks = ptq_divide_up(coded->columns, o.block);
    o.lift = coded->blocks && coded->blocks->min == 0 ? 0 : 1 << (o.bits - 1);
    o.scales = (ptq_tensor){.type = PTQ_F32, .shape = {2, {(int64_t)rows, (int64_t)o.blocks}}};
    o.zeros = o.scales;
    o.codes = (ptq_tensor){
        .type = PTQ_U8,
        .shape = {3, {(int64_t)rows, (int64_t)o.blocks, (int64_t)(o.block * o.bits / 8)}}};
    return o;
}

static void store_row(const block_operands *o, size_t run, size_t row, int8_t *codes,
                      const ptq_affine *steps)
{
    const size_t count = o->blocks * o->block;
    const int lift = o->lift;
    uint8_t *restrict stored = (uint8_t *)o->codes.data + row * count * o->bits / 8;
    float *scales = (float *)o->scales.data + row * o->blocks;
    float *zeros = (float *)o->zeros.data + row * o->blocks;

    for (size_t block = 0; block < o->blocks; block++) {
        const ptq_affine step = steps[block * o->block / run];
        const bool constant = step.scale == 0; /* then its offset serves as the scale of a 1 */

        if (constant)
            memset(codes + block * o->block, 1, o->block);
        scales[block] = constant ? step.offset : step.scale;
        zeros[block] = (float)lift - (constant ? 0 : step.offset / step.scale);
    }
    if (o->bits == 4)
        for (size_t i = 0; i < count / 2; i++)
            stored[i] = (uint8_t)((codes[2 * i] + lift) | (codes[2 * i + 1] + lift) << 4);
    else
        for (size_t i = 0; i < count; i++)
            stored[i] = (uint8_t)(codes[i] + lift);
}

static ptq_status fill_operands(block_operands *o, const ptq_coded_band *band, ptq_arena *arena,
                                ptq_error *err)
{
    const ptq_coded *coded = band->coded;
    ptq_affine *steps;
    int8_t *codes;

    PTQ_NEW(codes, arena, o->blocks * o->block, err);
    PTQ_NEW(steps, arena, coded->columns / coded->run, err);
    PTQ_TRY(ptq_tensor_alloc(&o->codes, arena, err));
    PTQ_TRY(ptq_tensor_alloc(&o->scales, arena, err));
    PTQ_TRY(ptq_tensor_alloc(&o->zeros, arena, err));
    for (size_t row = 0; row < band->rows; row++) {
        ptq_coded_unpack_row(coded, band->first + row, codes, steps);
        store_row(o, coded->run, row, codes, steps);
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

ptq_status ptq_gemm_take_band(ptq_node *node, const ptq_coded_band *band, ptq_arena *arena,
                              ptq_error *err)
{
    enum { AS_INT8 = 4 };
    block_operands o = operands_for(band->coded, band->rows);
    ptq_value *bias = ptq_node_input(node, GEMM_BIAS);

    PTQ_TRY(fill_operands(&o, band, arena, err));
    node->op = "com.microsoft.MatMulNBits";
    node->attributes.count = 0;
    if (bias)
        PTQ_TRY(ptq_node_set_input(node, BIAS, bias, err));
    PTQ_TRY(set_operand(node, CODES, &o.codes, err));
    PTQ_TRY(set_operand(node, SCALES, &o.scales, err));
    PTQ_TRY(band->rounds_input ? ptq_attr_set_int(node, "accuracy_level", AS_INT8, err)
                               : set_operand(node, ZEROS, &o.zeros, err));
    PTQ_TRY(ptq_attr_set_int(node, "K", (int64_t)band->coded->columns, err));
    PTQ_TRY(ptq_attr_set_int(node, "N", (int64_t)band->rows, err));
    PTQ_TRY(ptq_attr_set_int(node, "bits", o.bits, err));
    return ptq_attr_set_int(node, "block_size", (int64_t)o.block, err);
}
