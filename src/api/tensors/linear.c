/* The quantized GEMM is a graph of one layer, so it runs exactly as that layer of a model would. */
#include "api/handles.h"
#include "api/tensors/matrix.h"

#include "backends/registry.h"
#include "exec/runner.h"
#include "graph/qdq.h"
#include "job/loaded.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct ptq_linear {
    ptq_arena arena;
    ptq_engine engine; /* the program points at its kernels */
    ptq_program *program;
    size_t outputs, depth;
    float *bias;
};

typedef struct building {
    ptq_graph *graph;
    ptq_coded_matrix matrix;
    ptq_rounded weights;
    ptq_linear_options options;
    ptq_value *input, *output;
} building;

static ptq_status add_constant(const building *b, ptq_dtype type, ptq_shape shape,
                               ptq_value **value, ptq_error *err)
{
    ptq_tensor tensor = {.type = type, .shape = shape};

    PTQ_TRY(ptq_tensor_alloc(&tensor, b->graph->arena, err));
    return ptq_constant_derive(b->graph, "weights", "", &tensor, value, err);
}

/* Replaces `value` by the result of converting it. */
static ptq_status convert(const building *b, const char *op, const ptq_qtype *type,
                          ptq_value **value, ptq_error *err)
{
    ptq_value *from = *value;
    ptq_conversion conversion;

    PTQ_TRY(ptq_conversion_create(b->graph, from->name, type, &conversion, err));
    PTQ_TRY(ptq_value_derive(b->graph, from->name, "_converted", value, err));
    return ptq_conversion_insert(b->graph, NULL, op, &conversion, from, *value, err);
}

static ptq_status round_input(building *b, ptq_error *err)
{
    ptq_qtype *type;

    PTQ_NEW(type, b->graph->arena, 1, err);
    PTQ_TRY(ptq_qtype_per_tensor(type, PTQ_U8, b->options.input_scale,
                                 b->options.input_zero_point + 128, b->graph->arena, err));
    PTQ_TRY(convert(b, PTQ_QUANTIZE, type, &b->input, err));
    return convert(b, PTQ_DEQUANTIZE, type, &b->input, err);
}

static ptq_status add_integer_product(const building *b, ptq_error *err)
{
    const size_t rows = b->matrix.rows, columns = b->matrix.columns;
    ptq_value *inputs[] = {b->input, NULL};
    ptq_qtype *type;
    ptq_node *node;

    PTQ_TRY(add_constant(b, PTQ_I8, (ptq_shape){2, {(int64_t)rows, (int64_t)columns}}, &inputs[1],
                         err));
    memcpy(inputs[1]->constant->data, b->weights.codes, rows * columns);
    PTQ_NEW(type, b->graph->arena, 1, err);
    PTQ_TRY(ptq_qtype_per_axis(type, PTQ_I8, 0, rows, b->graph->arena, err));
    for (size_t row = 0; row < rows; row++) {
        type->scales[row] = b->weights.steps[row].scale;
        type->zeros[row] = b->weights.steps[row].zero;
    }
    PTQ_TRY(convert(b, PTQ_DEQUANTIZE, type, &inputs[1], err));
    PTQ_TRY(ptq_node_insert_call(b->graph, NULL, "Gemm", inputs, 2, b->output, &node, err));
    return ptq_attr_set_int(node, "transB", 1, err);
}

/* MatMulNBits stores codes and zero points unsigned, in a zeroed row. */
static void store_unsigned(const ptq_value *matrix, size_t row, size_t index, int code, int bits)
{
    uint8_t *bytes =
        (uint8_t *)matrix->constant->data + row * (size_t)matrix->constant->shape.dims[1];
    const size_t bit = index * (size_t)bits;

    bytes[bit / 8] |= (uint8_t)((code + (1 << (bits - 1))) << bit % 8);
}

static ptq_status add_block_product(const building *b, ptq_error *err)
{
    enum { INPUT, CODES, SCALES, ZEROS, COUNT, USUAL_BLOCK = 32, INT8_ACCURACY = 4 };
    const ptq_coded_matrix *m = &b->matrix;
    const int bits = m->given.bits;
    const int64_t rows = (int64_t)m->rows, columns = (int64_t)m->columns;
    const int64_t block =
        m->given.scaling == PTQ_SCALE_PER_BLOCK ? m->given.block_size : USUAL_BLOCK;
    const int64_t blocks = (columns - 1) / block + 1;
    ptq_value *in[COUNT] = {b->input};
    ptq_node *node;

    PTQ_TRY(add_constant(b, PTQ_U8, (ptq_shape){2, {rows, blocks * block * bits / 8}}, &in[CODES],
                         err));
    PTQ_TRY(add_constant(b, PTQ_F32, (ptq_shape){2, {rows, blocks}}, &in[SCALES], err));
    PTQ_TRY(
        add_constant(b, PTQ_U8, (ptq_shape){2, {rows, (blocks * bits + 7) / 8}}, &in[ZEROS], err));

    float *scales = in[SCALES]->constant->data;
    for (size_t row = 0; row < m->rows; row++) {
        for (size_t i = 0; i < m->columns; i++)
            store_unsigned(in[CODES], row, i, b->weights.codes[row * m->columns + i], bits);
        for (size_t i = 0; i < (size_t)blocks; i++) {
            const ptq_grid_step step = b->weights.steps[row * m->blocks + i % m->blocks];

            *scales++ = step.scale;
            store_unsigned(in[ZEROS], row, i, step.zero, bits);
        }
    }
    PTQ_TRY(ptq_node_insert_call(b->graph, NULL, "com.microsoft.MatMulNBits", in,
                                 m->given.zero_points ? COUNT : ZEROS, b->output, &node, err));
    PTQ_TRY(ptq_attr_set_int(node, "K", columns, err));
    PTQ_TRY(ptq_attr_set_int(node, "N", rows, err));
    PTQ_TRY(ptq_attr_set_int(node, "bits", bits, err));
    PTQ_TRY(ptq_attr_set_int(node, "block_size", block, err));
    return ptq_attr_set_int(node, "accuracy_level",
                            b->options.flags & PTQ_LINEAR_DYNAMIC ? INT8_ACCURACY : 0, err);
}

static ptq_status check(const building *b, ptq_error *err)
{
    const ptq_linear_options *options = &b->options;
    const int64_t block = b->matrix.given.block_size;

    PTQ_TRY(ptq_flags_check(options->flags, PTQ_LINEAR_DYNAMIC, err));
    if (options->input_scale != 0 &&
        (!isnormal(options->input_scale) || options->input_scale < 0 ||
         options->input_zero_point < INT8_MIN || options->input_zero_point > INT8_MAX))
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "the input needs a finite scale above 0, and a zero point within int8");
    if (options->input_scale != 0 && options->flags & PTQ_LINEAR_DYNAMIC)
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "a dynamic input takes no scale; give one or the other");
    if (b->matrix.given.scaling == PTQ_SCALE_PER_BLOCK &&
        (block < PTQ_SHORTEST_BLOCK || block > PTQ_LONGEST_BLOCK || block & (block - 1)))
        return ptq_fail(err, PTQ_ERR_USAGE, "the block size must be a power of two from %d to %d",
                        PTQ_SHORTEST_BLOCK, PTQ_LONGEST_BLOCK);
    return PTQ_OK;
}

static ptq_status make_graph(building *b, ptq_arena *arena, ptq_error *err)
{
    const bool is_static = b->options.input_scale > 0;

    PTQ_TRY(ptq_graph_create(arena, &b->graph, err));
    PTQ_TRY(ptq_value_add(b->graph, "input", &b->input, err));
    PTQ_TRY(ptq_value_add(b->graph, "output", &b->output, err));
    b->input->type = b->output->type = PTQ_F32;
    PTQ_TRY(ptq_values_add(&b->graph->inputs, arena, b->input, err));
    PTQ_TRY(ptq_values_add(&b->graph->outputs, arena, b->output, err));
    if (is_static)
        PTQ_TRY(round_input(b, err));
    PTQ_TRY(is_static && b->matrix.blocks == 1 ? add_integer_product(b, err)
                                               : add_block_product(b, err));
    return ptq_graph_link(b->graph, err);
}

static ptq_status build(ptq_linear *linear, const ptq_context *context,
                        const ptq_quantized *weights, const ptq_linear_options *options,
                        ptq_arena *work, ptq_error *err)
{
    building b = {.options = PTQ_LINEAR_OPTIONS_INIT};
    ptq_graph *fused;

    PTQ_TRY_MEMORY(linear, err);
    PTQ_TRY(ptq_sized_read(options, &b.options, "PTQ_LINEAR_OPTIONS_INIT", err));
    PTQ_TRY(ptq_coded_matrix_read(weights, &b.matrix, err));
    PTQ_TRY(check(&b, err));
    PTQ_TRY(ptq_coded_matrix_load(&b.matrix, work, &b.weights, err));
    linear->engine.kernels = context->engine.kernels;
    linear->outputs = b.matrix.rows;
    linear->depth = b.matrix.columns;
    PTQ_NEW(linear->bias, &linear->arena, linear->outputs, err);
    if (b.options.bias)
        memcpy(linear->bias, b.options.bias, linear->outputs * sizeof *linear->bias);
    PTQ_TRY(make_graph(&b, &linear->arena, err));
    return ptq_make_runnable(b.graph, &ptq_target_onnxruntime, &linear->engine, &linear->arena,
                             &fused, &linear->program, err);
}

ptq_status ptq_linear_create(ptq_context *context, const ptq_quantized *weights,
                             const ptq_linear_options *options, ptq_linear **linear)
{
    PTQ_NEED(context, weights && weights->codes && weights->scales && linear);
    ptq_arena work = {0};
    ptq_linear *made = calloc(1, sizeof *made);
    const ptq_status status = build(made, context, weights, options, &work, &context->err);

    ptq_arena_free(&work);
    if (status != PTQ_OK)
        ptq_linear_free(made);
    *linear = status == PTQ_OK ? made : NULL;
    return ptq_api_end(context, status);
}

enum { BAND_ROWS = 256 };

typedef struct product {
    const ptq_linear *linear;
    size_t rows;
    const float *input;
    float *output;
} product;

static ptq_status multiply_with(const product *p, size_t first, ptq_runner *runner, ptq_error *err)
{
    const ptq_linear *linear = p->linear;
    const size_t rows = PTQ_MIN(p->rows - first, BAND_ROWS), width = linear->outputs;
    const ptq_tensor band = {.type = PTQ_F32,
                             .shape = {2, {(int64_t)rows, (int64_t)linear->depth}},
                             .data = (void *)(p->input + first * linear->depth)};

    PTQ_TRY(ptq_runner_run(runner, &band, NULL, err));

    const float *sums = ptq_runner_outputs(runner)->data;
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < width; i++)
            p->output[(first + row) * width + i] = sums[row * width + i] + linear->bias[i];
    return PTQ_OK;
}

static ptq_status multiply_band(void *context, size_t index, size_t worker, ptq_error *err)
{
    const product *p = context;
    ptq_runner *runner;

    (void)worker;
    PTQ_TRY(ptq_runner_create(p->linear->program, &runner, err));
    const ptq_status status = multiply_with(p, index * BAND_ROWS, runner, err);
    ptq_runner_free(runner);
    return status;
}

static ptq_status multiply(ptq_context *context, product p, const ptq_view *view, ptq_arena *arena)
{
    ptq_error *err = &context->err;
    ptq_tensor input;

    PTQ_TRY(ptq_view_floats(view, arena, &input, err));
    if (!input.shape.rank || (size_t)input.shape.dims[input.shape.rank - 1] != p.linear->depth)
        return ptq_fail(err, PTQ_ERR_DATA, "the input is %s, but its last axis must be %zu",
                        ptq_shape_print(&input.shape).text, p.linear->depth);
    p.input = input.data;
    p.rows = ptq_tensor_count(&input) / p.linear->depth;
    if (p.rows <= BAND_ROWS)
        return p.rows ? multiply_band(&p, 0, 0, err) : PTQ_OK;
    PTQ_TRY(ptq_api_start_threads(context));
    return ptq_pool_run(context->engine.pool, ptq_divide_up(p.rows, BAND_ROWS), multiply_band, &p,
                        err);
}

ptq_status ptq_linear_run(ptq_context *context, const ptq_linear *linear, const ptq_view *input,
                          float *output)
{
    ptq_arena arena = {0};

    PTQ_NEED(context, linear && input && output);
    const ptq_status status = multiply(context, (product){linear, .output = output}, input, &arena);
    ptq_arena_free(&arena);
    return ptq_api_end(context, status);
}

void ptq_linear_free(ptq_linear *linear)
{
    if (!linear)
        return;
    ptq_program_free(linear->program);
    ptq_arena_free(&linear->arena);
    free(linear);
}
