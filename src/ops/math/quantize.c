/* Conversions between real values and codes, with parameters that may be known only at run time. */
#include "graph/qdq.h"
#include "ops/families.h"
#include "ops/math/common.h"
#include "tensor/convert.h"
#include "tensor/minifloat.h"
#include "tensor/strided.h"

#include <inttypes.h>
#include <string.h>

/* Codes that the byte kernels cannot take pass through int32, this many at a time. */
enum { WIDE_BATCH = 1024 };

typedef struct parameters {
    const float *scales;
    const int32_t *zeros;
    size_t step; /* 0 where one pair serves all */
} parameters;

/* Converts `count` elements from `at` on. */
typedef void converter(const ptq_call *call, const ptq_tensor *x, size_t at, size_t count,
                       parameters p);

/* Element (o, e, i) of `view` uses parameter o * outer_step + e / block * step + i * inner_step. */
typedef struct grouping {
    ptq_axis_view view;
    size_t block, outer_step, step, inner_step;
    size_t scratch_at; /* where the parameters go, as floats and then as int32 */
    converter *convert;
} grouping;

static ptq_status expect_scale_shape(const ptq_call *call, int axis, int64_t block, ptq_error *err)
{
    const ptq_shape *x = &call->in[0]->shape, *given = &call->in[1]->shape;
    ptq_shape wanted = {1, {x->dims[axis]}};

    if (block) {
        wanted = *x;
        wanted.dims[axis] = (int64_t)ptq_divide_up(x->dims[axis], block);
    }
    if (ptq_shape_equal(given, &wanted))
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "the scales have shape %s, but an input of %s needs %s",
                    ptq_shape_print(given).text, ptq_shape_print(x).text,
                    ptq_shape_print(&wanted).text);
}

static ptq_status read_grouping(const ptq_call *call, grouping *g, ptq_error *err)
{
    const int64_t block = ptq_attr_int(call->node, "block_size", 0);
    const size_t count = ptq_tensor_count(call->out);
    int axis;

    *g = (grouping){.view = {1, 1, count}, .block = 1};
    if (ptq_tensor_count(call->in[1]) == 1)
        return PTQ_OK;
    if (block < 0)
        return ptq_fail(err, PTQ_ERR_MODEL, "block_size %" PRId64 " is negative", block);
    PTQ_TRY(
        ptq_resolve_axis(ptq_attr_int(call->node, "axis", 1), call->out->shape.rank, &axis, err));
    PTQ_TRY(expect_scale_shape(call, axis, block, err));
    g->view = ptq_view_along(call->out, axis);
    g->step = 1;
    if (block) {
        g->block = (size_t)block;
        g->inner_step = 1;
        g->step = g->view.inner;
        g->outer_step = ptq_divide_up(g->view.extent, g->block) * g->step;
    }
    return PTQ_OK;
}

static ptq_status infer_conversion(ptq_call *call, converter *convert, ptq_dtype result,
                                   ptq_dtype storage, ptq_error *err)
{
    const size_t count = ptq_tensor_count(call->in[1]);
    grouping *g;

    if (!ptq_dtypes[call->in[1]->type].is_float)
        return ptq_refuse_type(call, 1, err);
    if ((ptq_dtypes[storage].is_float && !ptq_dtype_is_minifloat(storage)) || storage == PTQ_BOOL ||
        storage == PTQ_NO_TYPE || ptq_dtypes[storage].max > INT32_MAX)
        return ptq_fail(err, PTQ_ERR_MODEL, "codes of type %s are not supported",
                        ptq_dtypes[storage].name);
    PTQ_TRY(ptq_expect_type(call, 2, storage, err));
    PTQ_TRY(ptq_expect_count(call, 2, count, err));
    ptq_shape_like_input(call, result);
    const size_t input_bytes = ptq_keep_nibbles_plain(call);
    PTQ_NEW_STATE(g, call, err);
    PTQ_TRY(read_grouping(call, g, err));
    g->scratch_at = input_bytes;
    g->convert = convert;
    call->scratch_bytes = input_bytes + count * (sizeof(float) + sizeof(int32_t));
    return PTQ_OK;
}

/* Blocked parameters are put in the output's layout, so that the two run in step. */
static void load_parameters(const ptq_call *call, float *scales, int32_t *zeros)
{
    const ptq_tensor *scale = call->in[1], *zero = call->in[2];
    const bool alike = zero && ptq_shape_equal(&zero->shape, &scale->shape);
    const ptq_tensor loaded = {.shape = scale->shape,
                               .layout = scale->shape.rank >= 3 ? call->out->layout : PTQ_PLAIN};
    const ptq_strides views[] = {
        ptq_tensor_strides(&loaded), ptq_tensor_strides(scale),
        ptq_tensor_strides(alike ? zero : &(ptq_tensor){.shape = scale->shape})};

    if (loaded.layout == scale->layout && (!zero || zero->layout == scale->layout)) {
        const size_t count = ptq_tensor_count(scale);

        ptq_convert(scales, PTQ_F32, scale->data, scale->type, count);
        if (zero)
            ptq_convert(zeros, PTQ_I32, zero->data, zero->type, count);
        else
            memset(zeros, 0, count * sizeof *zeros);
        return;
    }
    for (ptq_walk w = ptq_walk_start(&scale->shape, views, 3); !w.done; ptq_walk_next(&w)) {
        for (int64_t i = 0; i < w.length; i++) {
            scales[w.offset[0] + i] = (float)ptq_tensor_real(scale, w.offset[1] + i * w.step[1]);
            zeros[w.offset[0] + i] = zero ? ptq_tensor_int(zero, w.offset[2] + i * w.step[2]) : 0;
        }
    }
}

static ptq_status conversion_run(ptq_call *call, ptq_error *err)
{
    const grouping *g = call->state;
    const ptq_axis_view v = g->view;
    const ptq_tensor x = ptq_prepare_nibbles(call);
    float *scales = (float *)((char *)call->scratch + g->scratch_at);
    int32_t *zeros = (int32_t *)(scales + ptq_tensor_count(call->in[1]));
    /* Along the innermost axis, a span is a block, or a row with a pair for each element. */
    const bool rowwise = v.inner == 1 && g->block == 1;
    const size_t rows = v.inner > 1 ? 1 : rowwise ? v.extent : g->block;
    const size_t step = v.inner > 1 ? g->inner_step : rowwise ? g->step : 0;

    (void)err;
    load_parameters(call, scales, zeros);
    for (size_t o = 0; o < v.outer; o++) {
        for (size_t e = 0; e < v.extent; e += rows) {
            const size_t first = o * g->outer_step + e / g->block * g->step;

            g->convert(call, &x, (o * v.extent + e) * v.inner,
                       PTQ_MIN(rows, v.extent - e) * v.inner,
                       (parameters){scales + first, zeros + first, step});
        }
    }
    return PTQ_OK;
}

static ptq_coding byte_coding(ptq_dtype storage, parameters p)
{
    const uint8_t flip = storage == PTQ_I8 ? 0x80 : 0;

    return (ptq_coding){p.scales[0], p.zeros[0] + flip, 0, UINT8_MAX, flip};
}

static ptq_wide_coding wide_coding(ptq_dtype storage, parameters p, size_t first)
{
    const ptq_bounds codes = {(float)ptq_dtypes[storage].min, (float)ptq_dtypes[storage].max};

    return (ptq_wide_coding){p.scales + first * p.step, p.zeros + first * p.step, p.step, codes};
}

static void quantize_wide(const ptq_call *call, const ptq_tensor *x, size_t at, size_t count,
                          parameters p)
{
    const ptq_tensor *out = call->out;
    int32_t codes[WIDE_BATCH];

    for (size_t done = 0; done < count; done += WIDE_BATCH, at += WIDE_BATCH) {
        const size_t part = PTQ_MIN(WIDE_BATCH, count - done);
        const ptq_wide_coding coding = wide_coding(out->type, p, done);

        call->kernels->vector.quantize_wide(codes, (float *)x->data + at, part, &coding);
        ptq_convert((uint8_t *)out->data + at * ptq_dtype_size(out->type), out->type, codes,
                    PTQ_I32, part);
    }
}

static void dequantize_wide(const ptq_call *call, const ptq_tensor *x, size_t at, size_t count,
                            parameters p)
{
    const size_t bits = ptq_dtypes[x->type].bits, early = at * bits % 8 != 0; /* within a byte */
    int32_t codes[WIDE_BATCH + 1];

    for (size_t done = 0; done < count; done += WIDE_BATCH, at += WIDE_BATCH) {
        const size_t part = PTQ_MIN(WIDE_BATCH, count - done);
        const ptq_wide_coding coding = wide_coding(x->type, p, done);

        ptq_convert(codes, PTQ_I32, (uint8_t *)x->data + at * bits / 8, x->type, early + part);
        call->kernels->vector.dequantize_wide((float *)call->out->data + at, codes + early, part,
                                              &coding);
    }
}

static void quantize_span(const ptq_call *call, const ptq_tensor *x, size_t at, size_t count,
                          parameters p)
{
    const ptq_tensor *out = call->out;
    const ptq_dtype_traits *codes = &ptq_dtypes[out->type];

    if (x->type == PTQ_F32 && (out->type == PTQ_U8 || out->type == PTQ_I16) && !p.step) {
        const ptq_encoding encoding = {p.scales[0], p.zeros[0], (int32_t)codes->min,
                                       (int32_t)codes->max, out->type == PTQ_I16};

        call->target->arithmetic->quantize(&call->kernels->vector, &encoding,
                                           (uint8_t *)out->data + at * ptq_dtype_size(out->type),
                                           (float *)x->data + at, count);
        return;
    }
    if (x->type == PTQ_F32 && out->type == PTQ_I8 && !p.step) {
        const ptq_coding coding = byte_coding(out->type, p);

        call->kernels->vector.quantize((uint8_t *)out->data + at, (float *)x->data + at, count,
                                       &coding);
        return;
    }
    if (x->type == PTQ_F32 && (codes->bits == 8 || codes->bits == 16)) {
        quantize_wide(call, x, at, count, p);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const float steps = (float)ptq_tensor_real(x, at + i) / p.scales[i * p.step];
        const double code = (double)rintf(steps) + p.zeros[i * p.step];

        ptq_element_set_int(out->data, out->type, at + i,
                            code > codes->min ? (int64_t)PTQ_MIN(code, codes->max) : codes->min);
    }
}

static void dequantize_span(const ptq_call *call, const ptq_tensor *x, size_t at, size_t count,
                            parameters p)
{
    const ptq_tensor *out = call->out;

    if (out->type == PTQ_F32 && ptq_dtypes[x->type].bits == 8 && !p.step) {
        const ptq_coding coding = byte_coding(x->type, p);

        call->kernels->vector.dequantize((float *)out->data + at, (uint8_t *)x->data + at, count,
                                         &coding);
        return;
    }
    if (out->type == PTQ_F32 && ptq_dtypes[x->type].bits <= 16) {
        dequantize_wide(call, x, at, count, p);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const float steps = (float)(ptq_tensor_int(x, at + i) - p.zeros[i * p.step]);

        ptq_element_set_real(out->data, out->type, at + i, steps * p.scales[i * p.step]);
    }
}

/* ONNX demands that the zero point of float codes is 0. */
static void quantize_to_minifloats(const ptq_call *call, const ptq_tensor *x, size_t at,
                                   size_t count, parameters p)
{
    const bool saturate = ptq_attr_int(call->node, "saturate", 1);
    const ptq_tensor *out = call->out;

    for (size_t i = 0; i < count; i++) {
        const float steps = (float)ptq_tensor_real(x, at + i) / p.scales[i * p.step];

        ptq_element_set_code(out->data, out->type, at + i,
                             ptq_minifloat_code(out->type, steps, saturate));
    }
}

static void dequantize_minifloats(const ptq_call *call, const ptq_tensor *x, size_t at,
                                  size_t count, parameters p)
{
    for (size_t i = 0; i < count; i++)
        ptq_element_set_real(call->out->data, call->out->type, at + i,
                             (float)ptq_tensor_real(x, at + i) * p.scales[i * p.step]);
}

static ptq_status conversion_accepts(const ptq_node *node, ptq_error *err)
{
    enum { ONNX_FLOAT = 1 };
    const int64_t precision = ptq_attr_int(node, "precision", 0);

    if (ptq_attr_type(node, "output_dtype", PTQ_F32) == PTQ_NO_TYPE)
        return ptq_fail(err, PTQ_ERR_MODEL, "the type in 'output_dtype' is not supported");
    if ((precision && precision != ONNX_FLOAT) ||
        ptq_attr_type(node, "precision", PTQ_F32) != PTQ_F32)
        return ptq_fail(err, PTQ_ERR_MODEL, "a 'precision' other than float32 is not supported");
    return PTQ_OK;
}

static ptq_status quantize_infer(ptq_call *call, ptq_error *err)
{
    const ptq_dtype storage =
        ptq_attr_type(call->node, "output_dtype", call->in[2] ? call->in[2]->type : PTQ_U8);

    if (call->in[0]->type != PTQ_I32)
        PTQ_TRY(ptq_expect_type(call, 0, PTQ_F32, err));
    return infer_conversion(
        call, ptq_dtype_is_minifloat(storage) ? quantize_to_minifloats : quantize_span, storage,
        storage, err);
}

static ptq_status dequantize_infer(ptq_call *call, ptq_error *err)
{
    const ptq_dtype result = ptq_attr_type(call->node, "output_dtype", call->in[1]->type);
    const ptq_dtype storage = call->in[0]->type;

    if (!ptq_dtypes[result].is_float || ptq_dtype_is_minifloat(result))
        return ptq_fail(err, PTQ_ERR_MODEL, "a result of type %s is not supported",
                        ptq_dtypes[result].name);
    return infer_conversion(
        call, ptq_dtype_is_minifloat(storage) ? dequantize_minifloats : dequantize_span, result,
        storage, err);
}

static ptq_status dynamic_infer(ptq_call *call, ptq_error *err)
{
    ptq_shape_like_input(call, PTQ_U8);
    call->out[1] = (ptq_tensor){.type = PTQ_F32};
    call->out[2] = (ptq_tensor){.type = PTQ_U8};
    return ptq_expect_type(call, 0, PTQ_F32, err);
}

static ptq_status dynamic_run(ptq_call *call, ptq_error *err)
{
    const ptq_vector_kernels *kernels = &call->kernels->vector;
    const ptq_tensor *x = call->in[0];
    const size_t count = ptq_tensor_count(x);
    const ptq_bounds seen = kernels->extremes(x->data, count);
    const float min = fminf(seen.min, 0), max = fmaxf(seen.max, 0);
    ptq_coding coding = {.scale = max > min ? (max - min) / UINT8_MAX : 1, .max = UINT8_MAX};
    uint8_t zero;

    (void)err;
    kernels->quantize(&zero, &(float){-min}, 1, &coding);
    coding.zero = zero;
    kernels->quantize(call->out[0].data, x->data, count, &coding);
    if (call->out_count > 1)
        *(float *)call->out[1].data = coding.scale;
    if (call->out_count > 2)
        *(uint8_t *)call->out[2].data = zero;
    return PTQ_OK;
}

const ptq_op ptq_quantize_ops[] = {
    {PTQ_QUANTIZE, .traits.flags = PTQ_OP_QUANTIZES | PTQ_OP_FIXES_FLOAT_TYPE, .min_inputs = 2,
     .max_inputs = 3, .layout = PTQ_TAKES_ANY_LAYOUT, .widens_halves = true,
     .accepts = conversion_accepts, .infer = quantize_infer, .run = conversion_run,
     .integer = &ptq_integer_requantize},
    {PTQ_DEQUANTIZE, .traits.flags = PTQ_OP_DEQUANTIZES | PTQ_OP_FIXES_FLOAT_TYPE, .min_inputs = 2,
     .max_inputs = 3, .layout = PTQ_TAKES_ANY_LAYOUT, .accepts = conversion_accepts,
     .infer = dequantize_infer, .run = conversion_run},
    {"DynamicQuantizeLinear", .traits.flags = PTQ_OP_QUANTIZES_DYNAMICALLY, .min_inputs = 1,
     .max_inputs = 1, .max_outputs = 3, .layout = PTQ_TAKES_ANY_LAYOUT, .infer = dynamic_infer,
     .run = dynamic_run},
    {0},
};
