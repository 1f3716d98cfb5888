/* MatMulNBits: float activations times weights of 4 or 8 bits in blocks, which stay packed. */
#include "ops/arguments.h"
#include "ops/dense/finish.h"
#include "ops/dense/product.h"
#include "ops/families.h"
#include "ops/qmatrix_gemm.h"
#include "tensor/convert.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { INPUT, CODES, SCALES, ZEROS, GROUPS, BIAS, INPUT_COUNT };

#define WEIGHT_INPUTS (PTQ_INPUT(CODES) | PTQ_INPUT(SCALES) | PTQ_INPUT(ZEROS))

enum {
    /* A batch of rows meets every panel in turn, and should stay in the second-level cache. */
    BATCH_ROWS = 256,
    /* How much of a panel is expanded to floats at once: whole blocks, within the first level. */
    EXPANDED_DEPTH = PTQ_LONGEST_BLOCK,
    /* For so few rows, expanding the weights would take longer than the product. */
    FEW_ROWS = 3,
};

typedef struct block_weights {
    ptq_block_format format;
    size_t depth, columns, blocks;
    size_t input_block; /* the activations that share a scale; 0 where they are not rounded */
    size_t panel_words;
    uint32_t *panels;
} block_weights;

typedef struct block_plan {
    const block_weights *weights;
    bool by_rows; /* each row of floats meets the codes themselves */
    size_t bias_at, codes_at, summaries_at, floats_at; /* in the scratch */
    ptrdiff_t rows[BATCH_ROWS], steps[EXPANDED_DEPTH];
} block_plan;

static ptq_status block_product_accepts(const ptq_node *node, ptq_error *err)
{
    const int64_t bits = ptq_attr_int(node, "bits", 4), block = ptq_attr_int(node, "block_size", 0);
    const ptq_shape shape = {2, {ptq_attr_int(node, "K", 0), ptq_attr_int(node, "N", 0)}};
    const int64_t input_block = ptq_attr_int(node, PTQ_NBITS_INPUT_BLOCK, 0);

    if (bits != 4 && bits != 8)
        return ptq_fail(err, PTQ_ERR_MODEL, "weights of %" PRId64 " bits are not supported", bits);
    if (block < PTQ_SHORTEST_BLOCK || block > PTQ_LONGEST_BLOCK || block & (block - 1))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "block_size %" PRId64 " is not a power of two from %d to %d", block,
                        PTQ_SHORTEST_BLOCK, PTQ_LONGEST_BLOCK);
    if (!ptq_shape_valid(&shape) || !ptq_shape_count(&shape))
        return ptq_fail(err, PTQ_ERR_MODEL, "K and N are %s, which is no possible size",
                        ptq_shape_print(&shape).text);
    if (input_block &&
        (input_block < block || input_block > PTQ_LONGEST_BLOCK || input_block % block ||
         (input_block > block && shape.dims[0] % input_block)))
        return ptq_refuse_attribute(node, PTQ_NBITS_INPUT_BLOCK, 0, err);
    if (ptq_node_input(node, GROUPS))
        return ptq_fail(err, PTQ_ERR_MODEL, "the input 'g_idx' is not supported");
    return ptq_refuse_attribute(node, "weight_prepacked", 0, err);
}

/* Zero points are floats, or packed like the codes with each column's padded to a byte. */
static size_t zeros_per_column(const block_weights *w, const ptq_tensor *zeros)
{
    return zeros->type == PTQ_F32 ? w->blocks : ptq_divide_up(w->blocks * w->format.bits, 8);
}

static float zero_point(const block_weights *w, const ptq_tensor *zeros, size_t column,
                        size_t block)
{
    if (!zeros)
        return w->format.bits == 4 ? 8 : 128;

    const size_t first = column * zeros_per_column(w, zeros);
    if (zeros->type == PTQ_U8 && w->format.bits == 4)
        return (float)ptq_element_int(zeros->data, PTQ_U4, 2 * first + block);
    if (zeros->type == PTQ_U8)
        return ((const uint8_t *)zeros->data)[first + block];
    return ((const float *)zeros->data)[first + block];
}

static void pack_column(const ptq_call *call, const block_weights *w, size_t column)
{
    const size_t width = call->kernels->blocks.columns, rows = ptq_block_rows(w->format);
    const size_t first = column * w->blocks;
    const uint8_t *codes = (const uint8_t *)call->in[CODES]->data +
                           first * (rows - PTQ_FIRST_CODE_ROW) * sizeof(uint32_t);
    const float *scales = (const float *)call->in[SCALES]->data + first;
    uint32_t *to = w->panels + column / width * w->panel_words + column % width;

    for (size_t block = 0; block < w->blocks; block++, to += rows * width) {
        const float zero = zero_point(w, call->in[ZEROS], column, block);

        memcpy(to + PTQ_SCALE_ROW * width, scales + block, sizeof *to);
        memcpy(to + PTQ_ZERO_ROW * width, &zero, sizeof *to);
        for (size_t row = PTQ_FIRST_CODE_ROW; row < rows; row++, codes += sizeof *to)
            memcpy(to + row * width, codes, sizeof *to);
    }
}

/* Bytes that hold codes of 5 or 6 bits have quicker kernels. */
static size_t bits_in_use(const ptq_tensor *bytes)
{
    const size_t count = ptq_tensor_count(bytes);
    const uint8_t *codes = bytes->data;
    uint8_t all = 0;

    for (size_t i = 0; i < count; i++)
        all |= codes[i];
    return all < 1 << 5 ? 5 : (all < 1 << 6 ? 6 : 8);
}

static ptq_status check_weights(const ptq_call *call, const block_weights *w, ptq_error *err)
{
    const ptq_tensor *zeros = call->in[ZEROS];
    const size_t blocks = w->columns * w->blocks;

    PTQ_TRY(ptq_expect_type(call, CODES, PTQ_U8, err));
    PTQ_TRY(ptq_expect_count(call, CODES, blocks * w->format.length * w->format.bits / 8, err));
    PTQ_TRY(ptq_expect_type(call, SCALES, PTQ_F32, err));
    PTQ_TRY(ptq_expect_count(call, SCALES, blocks, err));
    if (!zeros)
        return PTQ_OK;
    PTQ_TRY(ptq_expect_type(call, ZEROS, zeros->type == PTQ_F32 ? PTQ_F32 : PTQ_U8, err));
    return ptq_expect_count(call, ZEROS, w->columns * zeros_per_column(w, zeros), err);
}

static ptq_status pack_weights(ptq_call *call, const block_weights **packed, ptq_error *err)
{
    const size_t width = call->kernels->blocks.columns;
    const ptq_node *node = call->node;
    block_weights *w;

    PTQ_NEW(w, call->arena, 1, err);
    w->format.bits = (size_t)ptq_attr_int(node, "bits", 4);
    w->format.length = (size_t)ptq_attr_int(node, "block_size", 0);
    w->depth = (size_t)ptq_attr_int(node, "K", 0);
    w->columns = (size_t)ptq_attr_int(node, "N", 0);
    w->blocks = ptq_divide_up(w->depth, w->format.length);
    /* With float zero points, ONNX Runtime computes in float at every level. */
    if (ptq_attr_int(node, "accuracy_level", 0) == PTQ_NBITS_AS_INT8 &&
        !(call->in[ZEROS] && call->in[ZEROS]->type == PTQ_F32))
        w->input_block = w->format.length;
    w->input_block = (size_t)ptq_attr_int(node, PTQ_NBITS_INPUT_BLOCK, (int64_t)w->input_block);
    w->panel_words = w->blocks * ptq_block_rows(w->format) * width;
    PTQ_TRY(check_weights(call, w, err));
    PTQ_NEW(w->panels, call->arena, ptq_divide_up(w->columns, width) * w->panel_words, err);
    for (size_t column = 0; column < w->columns; column++)
        pack_column(call, w, column);
    if (w->format.bits == 8 && w->input_block)
        w->format.bits = bits_in_use(call->in[CODES]);
    *packed = w;
    return PTQ_OK;
}

static ptq_status block_product_pack(ptq_call *call, ptq_error *err)
{
    const block_weights *weights;

    if (!call->in[CODES] || !call->in[SCALES] ||
        (ptq_node_input(call->node, ZEROS) && !call->in[ZEROS]))
        return PTQ_OK;
    PTQ_TRY(pack_weights(call, &weights, err));
    call->packed = weights;
    call->absorbed = WEIGHT_INPUTS;
    return PTQ_OK;
}

static ptq_status reserve(ptq_call *call, size_t count, size_t size, size_t *at, ptq_error *err)
{
    return ptq_reserve_scratch(call, (ptq_shape){1, {(int64_t)count}}, size, at, err);
}

static ptq_status plan_scratch(ptq_call *call, block_plan *plan, ptq_error *err)
{
    const block_weights *w = plan->weights;
    const size_t width = call->kernels->blocks.columns, padded = w->blocks * w->format.length;
    const size_t rows = PTQ_MIN(ptq_tensor_count(call->in[INPUT]) / w->depth, BATCH_ROWS);

    PTQ_TRY(reserve(call, ptq_round_up(w->columns, width), sizeof(float), &plan->bias_at, err));
    if (w->input_block) {
        PTQ_TRY(reserve(call, rows * padded, sizeof(int8_t), &plan->codes_at, err));
        return reserve(call, rows * w->blocks, sizeof(ptq_block_summary), &plan->summaries_at, err);
    }
    plan->by_rows = rows <= FEW_ROWS;
    if (plan->by_rows) {
        PTQ_TRY(reserve(call, padded, sizeof(float), &plan->floats_at, err));
        return reserve(call, w->blocks, sizeof(ptq_block_summary), &plan->summaries_at, err);
    }
    for (size_t row = 0; row < rows; row++)
        plan->rows[row] = (ptrdiff_t)(row * w->depth * sizeof(float));
    for (size_t step = 0; step < EXPANDED_DEPTH; step++)
        plan->steps[step] = (ptrdiff_t)(step * sizeof(float));
    return reserve(call, EXPANDED_DEPTH * width, sizeof(float), &plan->floats_at, err);
}

static ptq_status block_product_infer(ptq_call *call, ptq_error *err)
{
    const ptq_shape *shape = &call->in[INPUT]->shape;
    block_plan *plan;

    PTQ_NEW_STATE(plan, call, err);
    plan->weights = call->packed;
    if (!plan->weights)
        PTQ_TRY(pack_weights(call, &plan->weights, err));
    PTQ_TRY(ptq_expect_type(call, INPUT, PTQ_F32, err));
    PTQ_TRY(ptq_expect_type(call, BIAS, PTQ_F32, err));
    PTQ_TRY(ptq_expect_count(call, BIAS, plan->weights->columns, err));
    if (!shape->rank || (size_t)shape->dims[shape->rank - 1] != plan->weights->depth)
        return ptq_fail(err, PTQ_ERR_MODEL, "an input of shape %s does not end in K, which is %zu",
                        ptq_shape_print(shape).text, plan->weights->depth);
    *call->out = (ptq_tensor){.type = PTQ_F32, .shape = *shape};
    call->out->shape.dims[shape->rank - 1] = (int64_t)plan->weights->columns;
    return plan_scratch(call, plan, err);
}

static void *scratch_at(const ptq_call *call, size_t offset)
{
    return (char *)call->scratch + offset;
}

/* Several of the weights' blocks meet each of the input's, and each needs its own sum. */
static void round_long_blocks(const ptq_call *call, const float *x, size_t rows, ptq_block_input to)
{
    const block_weights *w = ((const block_plan *)call->state)->weights;
    const size_t length = w->format.length, parts = w->input_block / length;
    const size_t count = rows * w->depth / w->input_block;

    call->kernels->blocks.round(to, x, count, (ptq_block_format){w->format.bits, w->input_block});
    for (size_t part = count * parts; part-- > 0;) {
        int sum = 0;

        for (size_t i = part * length; i < (part + 1) * length; i++)
            sum += to.codes[i];
        to.summaries[part] = (ptq_block_summary){to.summaries[part / parts].scale, (float)sum};
    }
}

static void round_rows(const ptq_call *call, const float *x, size_t rows, ptq_block_input to)
{
    const block_weights *w = ((const block_plan *)call->state)->weights;
    const size_t length = w->format.length, whole = w->depth / length, rest = w->depth % length;
    float last[PTQ_LONGEST_BLOCK] = {0};

    for (size_t row = 0; row < rows; row++, x += w->depth) {
        call->kernels->blocks.round(to, x, whole, w->format);
        if (rest) {
            memcpy(last, x + whole * length, rest * sizeof *x);
            call->kernels->blocks.round(
                (ptq_block_input){to.codes + whole * length, to.summaries + whole}, last, 1,
                w->format);
        }
        to.codes += w->blocks * length;
        to.summaries += w->blocks;
    }
}

/* The product in float, through the dense kernel. */
static void multiply_expanded(const ptq_call *call, const float *x, const ptq_block_product *p)
{
    const block_plan *plan = call->state;
    const ptq_block_kernels *kernels = &call->kernels->blocks;
    const size_t depth = plan->weights->depth, length = p->format.length;
    const size_t width = ptq_round_up(p->columns, call->kernels->dense.gemm_f32.lanes);
    float *floats = scratch_at(call, plan->floats_at);

    for (size_t k = 0; k < depth; k += EXPANDED_DEPTH) {
        const size_t steps = PTQ_MIN(EXPANDED_DEPTH, depth - k);
        const uint32_t *blocks =
            p->panel + k / length * ptq_block_rows(p->format) * kernels->columns;

        kernels->expand(floats, blocks, ptq_divide_up(steps, length), p->format);
        for (size_t step = 1; width < kernels->columns && step < steps; step++)
            memmove(floats + step * width, floats + step * kernels->columns,
                    width * sizeof *floats);
        call->kernels->dense.gemm_f32.run(&(ptq_gemm_block){
            .input = (const uint8_t *)(x + k),
            .rows = plan->rows,
            .steps = plan->steps,
            .row_count = p->rows,
            .step_count = steps,
            .columns = p->columns,
            .weights = floats,
            .upcoming = blocks,
            .start = k ? p->out : p->bias,
            .start_stride = k ? p->out_stride : 0,
            .sums = p->out,
            .sums_stride = p->out_stride,
            .min = -INFINITY,
            .max = INFINITY,
        });
    }
}

/* Fills the row out to whole blocks, and sums each. */
static void stage_row(const block_weights *w, const float *x, float *padded,
                      ptq_block_summary *summaries)
{
    const size_t length = w->format.length;

    memcpy(padded, x, w->depth * sizeof *x);
    memset(padded + w->depth, 0, (w->blocks * length - w->depth) * sizeof *x);
    for (size_t block = 0; block < w->blocks; block++) {
        double sum = 0;

        for (size_t i = 0; i < length; i++)
            sum += *padded++;
        summaries[block].sum = (float)sum;
    }
}

static void multiply_batch(const ptq_call *call, size_t first, size_t rows)
{
    const block_plan *plan = call->state;
    const block_weights *w = plan->weights;
    const size_t width = call->kernels->blocks.columns;
    const float *x = (const float *)call->in[INPUT]->data + first * w->depth;
    ptq_block_product product = {
        .format = w->format,
        .blocks = w->blocks,
        .rows = rows,
        .input = {scratch_at(call, plan->codes_at), scratch_at(call, plan->summaries_at)},
        .out_stride = w->columns,
    };

    if (w->input_block > w->format.length)
        round_long_blocks(call, x, rows, product.input);
    else if (w->input_block)
        round_rows(call, x, rows, product.input);
    else if (plan->by_rows)
        stage_row(w, x, scratch_at(call, plan->floats_at), product.input.summaries);
    for (size_t column = 0; column < w->columns; column += width) {
        product.columns = PTQ_MIN(width, w->columns - column);
        product.panel = w->panels + column / width * w->panel_words;
        product.bias = (const float *)scratch_at(call, plan->bias_at) + column;
        product.out = (float *)call->out->data + first * w->columns + column;
        if (w->input_block)
            call->kernels->blocks.multiply(&product);
        else if (plan->by_rows)
            call->kernels->blocks.multiply_floats(&product, scratch_at(call, plan->floats_at));
        else
            multiply_expanded(call, x, &product);
    }
}

static ptq_status block_product_run(ptq_call *call, ptq_error *err)
{
    const block_plan *plan = call->state;
    const size_t columns = plan->weights->columns, rows = ptq_tensor_count(call->out) / columns;
    const size_t batch = plan->by_rows ? 1 : BATCH_ROWS;
    float *bias = scratch_at(call, plan->bias_at);

    (void)err;
    memset(bias, 0, ptq_round_up(columns, call->kernels->blocks.columns) * sizeof *bias);
    if (call->in[BIAS])
        memcpy(bias, call->in[BIAS]->data, columns * sizeof *bias);
    for (size_t first = 0; first < rows; first += batch)
        multiply_batch(call, first, PTQ_MIN(batch, rows - first));
    ptq_clamp_output(call);
    return PTQ_OK;
}

const ptq_op ptq_block_product_ops[] = {
    {"com.microsoft.MatMulNBits",
     .traits = {PTQ_OP_FIXES_FLOAT_TYPE,
                .weights = {PTQ_AS_MATRIX, .matrix = CODES, SCALES, ZEROS}},
     .min_inputs = 3, .max_inputs = INPUT_COUNT, .shape_inputs = WEIGHT_INPUTS,
     .widens_halves = true, .fuses_clamp = true, .accepts = block_product_accepts,
     .pack = block_product_pack, .infer = block_product_infer, .run = block_product_run},
    {0},
};
