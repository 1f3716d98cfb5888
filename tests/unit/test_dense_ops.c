/* Conv, ConvTranspose, Gemm and MatMul against plain loops, on random shapes. Float operands are
 * small whole numbers, so that every sum is exact and results must be equal. */
#include "support/graphs.h"

#include "tensor/convert.h"

#include <math.h>
#include <string.h>

enum { TRIALS = 250 };

/* One node under test. An integer one is built as fusing would leave it. */
typedef struct trial {
    test_graph *g;
    bool integer;
    ptq_tensor operands[3], inputs[3];
    ptq_value *values[3];
    const ptq_qtype *types[3];
    size_t operand_count, input_count;
    ptq_node *node;
    double *sums;
    ptq_shape shape; /* of the sums */
} trial;

static int64_t pick(trial *t, int64_t least, int64_t most)
{
    return random_int(&t->g->seed, least, most);
}

static bool one_in(trial *t, int64_t chances)
{
    return pick(t, 1, chances) == 1;
}

/* Mostly small, now and then empty, or large enough for several panels and blocks. */
static int64_t pick_size(trial *t, int64_t large)
{
    return one_in(t, 40) ? 0 : pick(t, 1, one_in(t, 4) ? large : 9);
}

static void *zeroed(trial *t, size_t count, size_t size)
{
    void *memory = ptq_arena_alloc(&t->g->arena, count, size);

    if (!memory)
        fail_now("out of memory");
    return memory;
}

static trial trial_new(uint64_t seed)
{
    trial t = {.g = graph_new(), .integer = seed % 2};

    t.g->seed = seed;
    return t;
}

static const ptq_qtype *random_type(trial *t, ptq_dtype storage, int axis, size_t count)
{
    ptq_qtype *type = zeroed(t, 1, sizeof *type);
    const bool symmetric = storage == PTQ_I32 || (storage == PTQ_I8 && one_in(t, 2));

    assert_ok(ptq_qtype_per_axis(type, storage, axis, count, &t->g->arena, err));
    type->kind = count == 1 ? PTQ_PER_TENSOR : PTQ_PER_AXIS;
    for (size_t i = 0; i < count; i++) {
        type->scales[i] = random_float(&t->g->seed, 0.01F, 0.03F);
        type->zeros[i] = symmetric ? 0 : (int32_t)pick(t, type->min, type->max);
    }
    return type;
}

/* Weights with a `channel_axis` of -1 have one scale. */
static void add_operand(trial *t, ptq_shape shape, bool constant, int channel_axis)
{
    static const ptq_dtype weight_types[] = {PTQ_I8, PTQ_I8, PTQ_U8, PTQ_I4, PTQ_U4};
    const size_t slot = t->operand_count++;
    const ptq_dtype codes[] = {PTQ_U8, weight_types[pick(t, 0, constant ? 4 : 2)], PTQ_I32};
    const ptq_dtype type = t->integer ? codes[slot] : PTQ_F32;
    ptq_tensor *tensor = &t->operands[slot];

    *tensor = graph_tensor(t->g, type, shape, NULL);
    for (size_t i = 0; ptq_dtypes[type].bits == 32 && i < ptq_tensor_count(tensor); i++)
        ptq_element_set_real(tensor->data, type, i, (double)pick(t, -9, 9) * (slot < 2 ? 1 : 9));
    if (t->integer) {
        const int64_t scales =
            constant && channel_axis >= 0 && one_in(t, 2) ? shape.dims[channel_axis] : 1;

        t->types[slot] = random_type(t, type, channel_axis, (size_t)PTQ_MAX(scales, 1));
    }
    t->values[slot] = constant ? graph_constant(t->g, type, shape, tensor->data)
                               : graph_input(t->g, "input", type, shape);
    if (!constant)
        t->inputs[t->input_count++] = *tensor;
}

/* An operand's element, less its zero point. */
static double at(const trial *t, size_t slot, int64_t index, int64_t channel)
{
    const ptq_qtype *type = t->types[slot];

    if (slot >= t->operand_count)
        return 0;
    return ptq_tensor_real(&t->operands[slot], (size_t)index) -
           (type ? type->zeros[(size_t)channel % type->count] : 0);
}

static void add_node(trial *t, const char *op, ptq_shape shape)
{
    ptq_value *output = graph_call(t->g, op, t->values, t->operand_count);

    graph_output(t->g, output);
    t->node = output->producer;
    t->node->fusion = (ptq_fusion){.clamps = one_in(t, 3), .min = -3, .max = 40};
    if (t->integer)
        t->node->fusion.inputs = t->types;
    if (t->integer && one_in(t, 2)) {
        t->node->fusion.output = random_type(t, PTQ_U8, 0, 1);
        t->node->fusion.output->scales[0] *= 20;
    }
    t->shape = shape;
    t->sums = zeroed(t, ptq_shape_count(&shape), sizeof *t->sums);
}

static double finished(const trial *t, double sum, size_t channel)
{
    const ptq_fusion *fusion = &t->node->fusion;
    const float min = fusion->clamps ? fusion->min : -INFINITY;
    const float max = fusion->clamps ? fusion->max : INFINITY;
    const float scale =
        t->integer ? t->types[0]->scales[0] * t->types[1]->scales[channel % t->types[1]->count] : 1;

    if (!fusion->output)
        return fminf(fmaxf((float)sum * scale, min), max);
    const float step = fusion->output->scales[0];
    const float steps = fminf(fmaxf((float)sum * (scale / step), min / step), max / step);
    return fminf(fmaxf(rintf(steps) + fusion->output->zeros[0], 0), 255);
}

/* As NEON's kernels do, which the packers have to make up for. */
static void multiply_centred(const ptq_code_block *block)
{
    ptq_code_kernel kernel = ptq_integer_scalar.int8;

    kernel.centre = 128;
    ptq_scalar_multiply_codes(&kernel, block);
}

/* The output's channels are `channel_span` elements apart. */
static void trial_check(trial *t, size_t channels, size_t channel_span)
{
    ptq_tensor want = graph_tensor(t->g, t->node->fusion.output ? PTQ_U8 : PTQ_F32, t->shape, NULL);

    for (size_t i = 0; i < ptq_tensor_count(&want); i++)
        ptq_element_set_real(want.data, want.type, i,
                             finished(t, t->sums[i], i / channel_span % channels));
    for (ptq_isa isa = 0; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa)) {
        t->g->engine.kernels = ptq_kernels_for(isa);
        assert_tensors_close(&want, graph_run(t->g, t->inputs), 0);
    }
    if (t->integer && one_in(t, 4)) {
        t->g->engine.kernels = ptq_kernels_for(PTQ_ISA_SCALAR);
        t->g->engine.kernels.integer.int8.centre = 128;
        t->g->engine.kernels.integer.int8.run = multiply_centred;
        assert_tensors_close(&want, graph_run(t->g, t->inputs), 0);
    }
    graph_free(t->g);
}

typedef struct conv_case {
    bool transposed;
    int rank;
    int64_t batch, groups, inputs, outputs;
    int64_t in[3], out[3], kernel[3], strides[3], dilations[3], pads[6];
} conv_case;

static conv_case random_conv(trial *t, bool transposed)
{
    const bool depthwise = one_in(t, 3);
    conv_case c = {.transposed = transposed, .rank = (int)pick(t, 1, 3), .batch = pick(t, 1, 2)};

    c.inputs = depthwise ? 1 : pick_size(t, c.rank == 1 ? 400 : 20);
    c.groups = depthwise ? pick(t, 1, 40) : c.inputs && one_in(t, 3) ? pick(t, 2, 3) : 1;
    c.outputs = depthwise ? pick(t, 1, one_in(t, 3) ? 3 : 1) : pick(t, 1, c.rank < 3 ? 80 : 9);
    for (int i = 0; i < c.rank; i++) {
        c.kernel[i] = pick(t, 1, 3);
        c.strides[i] = pick(t, 1, one_in(t, 2) ? 3 : 1);
        c.dilations[i] = pick(t, 1, one_in(t, 3) ? 3 : 1);
        c.pads[i] = one_in(t, 2) ? pick(t, 0, 2) : 0;
        c.pads[c.rank + i] = one_in(t, 2) ? pick(t, 0, 2) : 0;

        const int64_t reach = (c.kernel[i] - 1) * c.dilations[i] + 1;
        const int64_t pads = c.pads[i] + c.pads[c.rank + i];
        const int64_t least = transposed ? pads - reach + 2 : reach - pads;
        c.in[i] = PTQ_MAX(least, 1) + pick(t, 0, (depthwise ? 40 : 16) / (c.rank * c.rank));
        c.out[i] = transposed ? (c.in[i] - 1) * c.strides[i] + reach - pads
                              : (c.in[i] + pads - reach) / c.strides[i] + 1;
    }
    return c;
}

static ptq_shape conv_shape(const conv_case *c, int64_t first, int64_t second, const int64_t *rest)
{
    return (ptq_shape){2 + c->rank, {first, second, rest[0], rest[1], rest[2]}};
}

static int64_t volume(const conv_case *c, const int64_t *dims)
{
    const ptq_shape shape = conv_shape(c, 1, 1, dims);

    return (int64_t)ptq_shape_count(&shape);
}

/* The pixel that a tap of a window touches, or -1 in the padding. */
static int64_t touched(const conv_case *c, int64_t window, int64_t tap)
{
    const int64_t *windows = c->transposed ? c->in : c->out;
    const int64_t *pixels = c->transposed ? c->out : c->in;
    int64_t pixel = 0, span = 1;

    for (int i = c->rank - 1; i >= 0; window /= windows[i], tap /= c->kernel[i], i--) {
        const int64_t place =
            window % windows[i] * c->strides[i] - c->pads[i] + tap % c->kernel[i] * c->dilations[i];

        if (place < 0 || place >= pixels[i])
            return -1;
        pixel += place * span;
        span *= pixels[i];
    }
    return pixel;
}

static void convolve_channel(trial *t, const conv_case *c, int64_t image, int64_t channel)
{
    const int64_t ins = volume(c, c->in), outs = volume(c, c->out), taps = volume(c, c->kernel);
    const int64_t first = channel / c->outputs * c->inputs;
    double *sums = t->sums + (image * c->groups * c->outputs + channel) * outs;

    for (int64_t pixel = 0; pixel < outs; pixel++)
        sums[pixel] = at(t, 2, channel, 0);
    for (int64_t window = 0; window < (c->transposed ? ins : outs); window++)
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t pixel = touched(c, window, tap);

            for (int64_t i = 0; pixel >= 0 && i < c->inputs; i++) {
                const int64_t plane = (image * c->groups * c->inputs + first + i) * ins;
                const int64_t filter = c->transposed
                                           ? (first + i) * c->outputs + channel % c->outputs
                                           : channel * c->inputs + i;

                sums[c->transposed ? pixel : window] +=
                    at(t, 0, plane + (c->transposed ? window : pixel), 0) *
                    at(t, 1, filter * taps + tap, channel);
            }
        }
}

static void check_conv(trial *t, const conv_case *c)
{
    const int64_t outputs = c->groups * c->outputs;

    add_node(t, c->transposed ? "ConvTranspose" : "Conv", conv_shape(c, c->batch, outputs, c->out));
    assert_ok(ptq_attr_set_int(t->node, "group", c->groups, err));
    assert_ok(ptq_attr_set_ints(t->node, "strides", c->strides, (size_t)c->rank, err));
    assert_ok(ptq_attr_set_ints(t->node, "dilations", c->dilations, (size_t)c->rank, err));
    assert_ok(ptq_attr_set_ints(t->node, "pads", c->pads, 2 * (size_t)c->rank, err));
    for (int64_t i = 0; i < c->batch * outputs; i++)
        convolve_channel(t, c, i / outputs, i % outputs);
    trial_check(t, (size_t)outputs, (size_t)volume(c, c->out));
}

static void check_random_convs(bool transposed)
{
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        trial t = trial_new(seed);
        const conv_case c = random_conv(&t, transposed);
        const int64_t inputs = c.groups * c.inputs, outputs = c.groups * c.outputs;

        add_operand(&t, conv_shape(&c, c.batch, inputs, c.in), false, -1);
        add_operand(&t,
                    transposed ? conv_shape(&c, inputs, c.outputs, c.kernel)
                               : conv_shape(&c, outputs, c.inputs, c.kernel),
                    !one_in(&t, 6), transposed);
        if (!one_in(&t, 4))
            add_operand(&t, SHAPE(outputs), !one_in(&t, 10), -1);
        check_conv(&t, &c);
    }
}

static void conv_matches_plain_loops(void **state)
{
    (void)state;
    check_random_convs(false);
}

static void conv_transpose_matches_plain_loops(void **state)
{
    (void)state;
    check_random_convs(true);
}

/* Inputs of 255 against weights of one sign bring the sums to either side of what it can hold. */
static void winograd_on_codes_is_exact(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed < 48; seed += 2) {
        trial t = trial_new(seed);
        const bool extreme = seed % 3 == 0;
        const int64_t height = pick(&t, 4, 9), width = pick(&t, 4, seed % 8 == 5 ? 70 : 9);
        const conv_case c = {.rank = 2,
                             .batch = pick(&t, 1, 2),
                             .groups = 1,
                             .inputs = 16 * (extreme ? pick(&t, 7, 8) : pick(&t, 1, 2)),
                             .outputs = pick(&t, 1, seed % 8 == 7 && !extreme ? 70 : 9),
                             .in = {height, width + 2},
                             .out = {height, width},
                             .kernel = {3, 3},
                             .strides = {1, 1},
                             .dilations = {1, 1},
                             .pads = {1, 0, 1, 0}};

        add_operand(&t, conv_shape(&c, c.batch, c.inputs, c.in), false, -1);
        add_operand(&t, conv_shape(&c, c.outputs, c.inputs, c.kernel), true, 0);
        add_operand(&t, SHAPE(c.outputs), true, -1);
        if (extreme) {
            memset(t.operands[0].data, UINT8_MAX, ptq_tensor_bytes(&t.operands[0]));
            t.operands[1] = graph_tensor(t.g, PTQ_I8, t.operands[1].shape, NULL);
            memset(t.operands[1].data, seed % 4 == 1 ? INT8_MAX : INT8_MIN,
                   ptq_tensor_bytes(&t.operands[1]));
            t.values[1] = graph_constant(t.g, PTQ_I8, t.operands[1].shape, t.operands[1].data);
            t.types[1] = random_type(&t, PTQ_I8, 0, 1);
            t.types[1]->zeros[0] = 0;
        }
        check_conv(&t, &c);
    }
}

/* Four weights of one sign lie around the limit, and inputs of 255 saturate any couple beyond it.
 */
static void coupled_steps_are_exact(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed < 32; seed += 2) {
        trial t = trial_new(seed);
        const int sign = seed % 4 == 1 ? 1 : -1;
        const conv_case c = {.rank = 1,
                             .batch = 1,
                             .groups = 1,
                             .inputs = pick(&t, 8, 600),
                             .outputs = pick(&t, 1, 40),
                             .in = {7},
                             .out = {7},
                             .kernel = {1},
                             .strides = {1},
                             .dilations = {1}};
        const ptq_shape shape = conv_shape(&c, c.outputs, c.inputs, c.kernel);
        int8_t *weights = zeroed(&t, ptq_shape_count(&shape), 1);

        add_operand(&t, conv_shape(&c, c.batch, c.inputs, c.in), false, -1);
        add_operand(&t, shape, true, 0);
        for (size_t i = 0; i < ptq_tensor_bytes(&t.operands[0]); i++)
            ((uint8_t *)t.operands[0].data)[i] |= one_in(&t, 8) ? 0 : UINT8_MAX;
        for (size_t i = 0; i < ptq_shape_count(&shape); i++)
            weights[i] =
                (int8_t)(sign * (one_in(&t, 2000) ? 127 : 32 + one_in(&t, 200) - one_in(&t, 3)));
        t.operands[1] = graph_tensor(t.g, PTQ_I8, shape, weights);
        t.values[1] = graph_constant(t.g, PTQ_I8, shape, weights);
        t.types[1] = random_type(&t, PTQ_I8, 0, 1);
        t.types[1]->zeros[0] = 0;
        check_conv(&t, &c);
    }
}

static void depthwise_sums_stay_exact_beyond_a_floats_digits(void **state)
{
    const conv_case c = {false, 1, 1, 8, 1, 1, {9003}, {4}, {9000}, {1}, {1}, {0}};

    (void)state;
    for (uint64_t seed = 1; seed < 20; seed += 2) {
        trial t = trial_new(seed);

        add_operand(&t, conv_shape(&c, 1, c.groups, c.in), false, -1);
        add_operand(&t, conv_shape(&c, c.groups, 1, c.kernel), true, 0);
        check_conv(&t, &c);
    }
}

static ptq_shape last_axes(ptq_shape shape, int rank)
{
    ptq_shape last = {.rank = rank};

    for (int i = 0; i < rank; i++)
        last.dims[i] = shape.dims[shape.rank - rank + i];
    return last;
}

static void gemm_matches_plain_loops(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        trial t = trial_new(seed);
        const int64_t m = pick_size(&t, 300), n = pick_size(&t, 140);
        const int64_t k = pick_size(&t, m * n < 1000 ? 2500 : 30);
        const bool flip_a = one_in(&t, 3), flip_b = one_in(&t, 2), plain = seed % 4;
        const int64_t bias_rows = plain ? 1 : m, bias_columns = one_in(&t, 4) ? 1 : n;
        const float alpha = plain || one_in(&t, 2) ? 1 : 0.5F, beta = t.integer ? 1 : 2;
        const int64_t stack = pick(&t, 1, 2);
        const ptq_shape a = flip_a ? SHAPE(stack, k, m) : SHAPE(stack, m, k);

        add_operand(&t, last_axes(a, 1 + (int)stack), false, -1);
        add_operand(&t, flip_b ? SHAPE(n, k) : SHAPE(k, n), !one_in(&t, 4), !flip_b);
        if (!one_in(&t, 4))
            add_operand(&t, SHAPE(bias_rows, bias_columns), t.integer || !one_in(&t, 4), -1);
        add_node(&t, "Gemm", last_axes(SHAPE(stack, m, n), 1 + (int)stack));
        assert_ok(ptq_attr_set_int(t.node, "transA", flip_a, err));
        assert_ok(ptq_attr_set_int(t.node, "transB", flip_b, err));
        assert_ok(ptq_attr_set_float(t.node, "alpha", alpha, err));
        assert_ok(ptq_attr_set_float(t.node, "beta", beta, err));

        for (int64_t i = 0; i < stack * m * n; i++) {
            const int64_t first = i / n / m * m * k, row = i / n % m, column = i % n;

            t.sums[i] = beta * at(&t, 2, row % bias_rows * bias_columns + column % bias_columns, 0);
            for (int64_t j = 0; j < k; j++)
                t.sums[i] += alpha * at(&t, 0, first + (flip_a ? j * m + row : row * k + j), 0) *
                             at(&t, 1, flip_b ? column * k + j : j * n + column, column);
        }
        trial_check(&t, (size_t)n, 1);
    }
}

static void matmul_broadcasts_as_numpy_does(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        trial t = trial_new(seed);
        const int a_rank = (int)pick(&t, 1, 4), b_rank = (int)pick(&t, 1, 4);
        const int64_t m = a_rank > 1 ? pick_size(&t, 20) : 1, k = pick_size(&t, 40);
        const int64_t n = b_rank > 1 ? pick_size(&t, 70) : 1;
        /* Each side's stack, with 1 for an axis that it lacks. */
        const int64_t a0 = a_rank > 3 && one_in(&t, 2) ? 2 : 1;
        const int64_t a1 = a_rank > 2 && one_in(&t, 2) ? 3 : 1;
        const int64_t b0 = b_rank > 3 && one_in(&t, 2) ? 2 : 1;
        const int64_t b1 = b_rank > 2 && one_in(&t, 2) ? 3 : 1;
        const int64_t inner = PTQ_MAX(a1, b1);
        const int rank = PTQ_MAX(a_rank, b_rank);
        ptq_shape shape = last_axes(SHAPE(PTQ_MAX(a0, b0), inner), PTQ_MAX(rank - 2, 0));

        if (a_rank > 1)
            shape.dims[shape.rank++] = m;
        if (b_rank > 1)
            shape.dims[shape.rank++] = n;
        add_operand(&t, last_axes(SHAPE(a0, a1, m, k), a_rank), false, -1);
        add_operand(&t, b_rank > 1 ? last_axes(SHAPE(b0, b1, k, n), b_rank) : SHAPE(k),
                    one_in(&t, 2), b_rank > 1 ? b_rank - 1 : -1);
        add_node(&t, "MatMul", shape);

        for (int64_t i = 0; n && m && i < (int64_t)ptq_shape_count(&shape); i++) {
            const int64_t column = i % n, row = i / n % m, s1 = i / n / m % inner;
            const int64_t s0 = i / n / m / inner;

            for (int64_t j = 0; j < k; j++)
                t.sums[i] += at(&t, 0, ((s0 % a0 * a1 + s1 % a1) * m + row) * k + j, 0) *
                             at(&t, 1, ((s0 % b0 * b1 + s1 % b1) * k + j) * n + column, column);
        }
        trial_check(&t, (size_t)n, 1);
    }
}

/* Constant weights go to our kernels, and the same weights as an input to OpenBLAS. */
static void float_kernels_match_openblas(void **state)
{
    test_graph *g = graph_new();
    const ptq_tensor inputs[] = {graph_tensor(g, PTQ_F32, SHAPE(251, 700), NULL),
                                 graph_tensor(g, PTQ_F32, SHAPE(700, 147), NULL)};
    ptq_value *a = graph_input(g, "a", PTQ_F32, inputs[0].shape);
    ptq_value *b = graph_input(g, "b", PTQ_F32, inputs[1].shape);
    ptq_value *constant = graph_constant(g, PTQ_F32, inputs[1].shape, inputs[1].data);

    (void)state;
    graph_output(g, graph_call(g, "MatMul", VALUES(a, b)));
    graph_output(g, graph_call(g, "MatMul", VALUES(a, constant)));
    for (ptq_isa isa = 0; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa)) {
        g->engine.kernels = ptq_kernels_for(isa);
        const ptq_tensor *outputs = graph_run(g, inputs);
        assert_tensors_close(&outputs[0], &outputs[1], 1e-4);
    }
    graph_free(g);
}

static void assert_refused(const char *op, ptq_shape input, ptq_shape weights,
                           ptq_attribute attribute, const char *words)
{
    trial t = trial_new(0);
    ptq_tensor *outputs;

    add_operand(&t, input, false, -1);
    add_operand(&t, weights, true, -1);
    add_node(&t, op, SHAPE(1));
    assert_ok(ptq_attr_set(t.node, attribute, err));
    assert_fails(graph_try(t.g, t.inputs, &outputs, err), PTQ_ERR_MODEL, words);
    graph_free(t.g);
}

#define INT(key, n) ((ptq_attribute){.name = (key), .kind = PTQ_ATTR_INT, .integer = (n)})
#define PAIR(key, n)  \
    ((ptq_attribute){ \
        .name = (key), .kind = PTQ_ATTR_INTS, .count = 2, .integers = (int64_t[]){(n), (n)}})

static void impossible_nodes_are_refused(void **state)
{
    const ptq_shape image = SHAPE(1, 4, 5, 5), filter = SHAPE(4, 4, 3, 3);

    (void)state;
    assert_refused("Conv", image, SHAPE(4, 3, 3, 3), INT("group", 1), "does not fit weights");
    assert_refused("Conv", image, SHAPE(4, 4, 3), INT("group", 1), "does not fit weights");
    assert_refused("Conv", image, SHAPE(4, 4), INT("group", 1), "at least 3 dimensions");
    assert_refused("Conv", image, filter, INT("group", 0), "do not make 0 groups");
    assert_refused("Conv", image, filter, INT("group", 3), "do not make 3 groups");
    assert_refused("Conv", image, filter, INT("ceil_mode", 1), "for pools only");
    assert_refused("Conv", image, filter, PAIR("strides", 0), "strides holds 0");
    assert_refused("Conv", image, filter, PAIR("dilations", INT64_MAX), "dilations holds");
    assert_refused("Conv", image, filter, PAIR("dilations", 4), "a window of 9 does not fit");
    assert_refused("Conv", image, filter, PAIR("pads", 1), "pads has 2 entries");
    assert_refused("Conv", image, filter, PAIR("kernel_shape", 2), "kernel_shape disagrees");
    assert_refused("ConvTranspose", image, filter, PAIR("strides", 1 << 20), "impossible size");
    assert_refused("ConvTranspose", SHAPE(1, 4, 2), SHAPE(4, 1, 1), PAIR("pads", 2), "larger");
    assert_refused("Gemm", image, SHAPE(1, 5, 2), INT("group", 1), "at most 2 dimensions");
    assert_refused("MatMul", image, SHAPE(4, 2), INT("group", 1), "[1, 4, 5, 5] and [4, 2] cannot");
    assert_refused("MatMul", image, SHAPE(3, 5, 2), INT("group", 1), "cannot be multiplied");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conv_matches_plain_loops),
        cmocka_unit_test(conv_transpose_matches_plain_loops),
        cmocka_unit_test(winograd_on_codes_is_exact),
        cmocka_unit_test(coupled_steps_are_exact),
        cmocka_unit_test(depthwise_sums_stay_exact_beyond_a_floats_digits),
        cmocka_unit_test(gemm_matches_plain_loops),
        cmocka_unit_test(matmul_broadcasts_as_numpy_does),
        cmocka_unit_test(float_kernels_match_openblas),
        cmocka_unit_test(impossible_nodes_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
