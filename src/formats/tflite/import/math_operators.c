/* Operators whose operands need no rearranging: arithmetic, reductions and conversions. */
#include "formats/tflite/import/importing.h"

#include <math.h>

void ptq_import_plain(ptq_importing *im)
{
    ptq_import_result(im, 0, ptq_import_activated(im, ptq_import_listed(im)));
}

void ptq_import_concatenation(ptq_importing *im)
{
    ptq_import_plain(im);
    ptq_import_set_int(im, "axis", ptq_tflite_int(im->op, 0, 0));
}

void ptq_import_gather(ptq_importing *im)
{
    if (ptq_tflite_int(im->op, TFL_GATHER_BATCH_DIMS, 0)) {
        ptq_import_opaque(im);
        return;
    }
    ptq_import_plain(im);
    ptq_import_set_int(im, "axis", ptq_tflite_int(im->op, TFL_GATHER_AXIS, 0));
}

void ptq_import_leaky_relu(ptq_importing *im)
{
    ptq_import_plain(im);
    ptq_import_set_float(im, "alpha", ptq_tflite_float(im->op, 0));
}

void ptq_import_gelu(ptq_importing *im)
{
    ptq_import_plain(im);
    ptq_import_set_text(im, "approximate", ptq_tflite_byte(im->op, 0) ? "tanh" : "none");
}

/* NOT_EQUAL and RSQRT: the principal computes the opposite, or the reciprocal. */
void ptq_import_inverted(ptq_importing *im)
{
    ptq_value *value = ptq_import_listed(im);
    const char *inverse = ptq_node_is(im->node, "Equal") ? "Not" : "Reciprocal";

    ptq_import_result(im, 0, ptq_import_adapter(im, inverse, &value, 1));
}

/* Without its remainder, the dividend divides evenly. An Add would be quantized, and a Sum is not.
 */
void ptq_import_floor_div(ptq_importing *im)
{
    ptq_value *value = ptq_import_listed(im);

    value = ptq_import_adapter(im, "Neg", &value, 1);
    value = ptq_import_adapter(im, "Sum", PTQ_VALUES(value, ptq_import_operand(im, 0)));
    value = ptq_import_adapter(im, "Div", PTQ_VALUES(value, ptq_import_operand(im, 1)));
    if (ptq_dtypes[ptq_import_result_tensor(im, 0)->value->type].is_float)
        value = ptq_import_adapter(im, "Round", &value, 1);
    ptq_import_result(im, 0, value);
}

void ptq_import_select(ptq_importing *im)
{
    /* A vector of conditions picks whole rows, which is not how Where broadcasts. */
    if (ptq_import_operand_shape(im, 0).rank == 1 && ptq_import_operand_shape(im, 1).rank > 1)
        ptq_import_opaque(im);
    else
        ptq_import_plain(im);
}

/* SQUARE and SQUARED_DIFFERENCE. */
void ptq_import_square(ptq_importing *im)
{
    ptq_value *base = ptq_import_operand(im, 0), *subtrahend = ptq_import_optional(im, 1);

    if (subtrahend)
        base = ptq_import_node(im, PTQ_TFLITE_STANDALONE, "Sub", PTQ_VALUES(base, subtrahend));
    ptq_import_result(im, 0,
                      ptq_import_node(im, PTQ_TFLITE_STANDALONE, "Mul", PTQ_VALUES(base, base)));
}

void ptq_import_softmax(ptq_importing *im)
{
    const float beta = ptq_tflite_float(im->op, 0);
    ptq_value *logits = ptq_import_operand(im, 0);

    if (beta != 1) {
        ptq_value *factor = ptq_import_scalar(im, PTQ_F32, beta);

        logits = ptq_import_node(im, PTQ_TFLITE_STANDALONE, "Mul", PTQ_VALUES(logits, factor));
    }
    ptq_import_result(im, 0, ptq_import_principal(im, &logits, 1));
}

/* A list of axes, which TFLite also takes as a scalar and with repeats. */
static ptq_value *reduced_axes(ptq_importing *im)
{
    const int rank = ptq_import_operand_shape(im, 0).rank;
    int64_t axes[2 * PTQ_MAX_RANK];
    size_t count, kept = 0;

    if (!ptq_import_read_ints(im, 1, axes, PTQ_COUNT(axes), &count))
        return ptq_import_operand(im, 1);
    for (size_t i = 0; i < count; i++) {
        size_t seen = 0;

        axes[kept] = axes[i] < 0 && axes[i] >= -rank ? axes[i] + rank : axes[i];
        while (axes[seen] != axes[kept])
            seen++;
        kept += seen == kept;
    }
    return ptq_import_list(im, axes, kept);
}

void ptq_import_reduce(ptq_importing *im)
{
    ptq_value *input = ptq_import_operand(im, 0);
    ptq_value *reduced = ptq_import_principal(im, PTQ_VALUES(input, reduced_axes(im)));

    ptq_import_set_int(im, "keepdims", ptq_tflite_byte(im->op, 0) != 0);
    ptq_import_set_int(im, "noop_with_empty_axes", 1);
    ptq_import_result(im, 0, reduced);
}

void ptq_import_arg_extreme(ptq_importing *im)
{
    int64_t axis = 0;
    size_t count;

    if (!ptq_import_read_ints(im, 1, &axis, 1, &count)) {
        ptq_import_opaque(im);
        return;
    }
    ptq_value *place = ptq_import_listed(im);
    ptq_import_set_int(im, "axis", axis);
    ptq_import_set_int(im, "keepdims", 0);
    ptq_import_result(im, 0, ptq_import_cast_to_result(im, PTQ_TFLITE_ADAPTER, place));
}

/* ONNX's OneHot counts a negative index from the end, but here it matches no class. */
void ptq_import_one_hot(ptq_importing *im)
{
    const int rank = ptq_import_operand_shape(im, 0).rank;
    const int64_t axis = ptq_tflite_int(im->op, 0, 0);
    int64_t column[PTQ_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1};

    if (axis < -1 || axis > rank || rank == PTQ_MAX_RANK) {
        ptq_import_opaque(im);
        return;
    }
    ptq_value *indices = ptq_import_operand(im, 0), *depth = ptq_import_operand(im, 1);
    ptq_value *on = ptq_import_operand(im, 2), *off = ptq_import_operand(im, 3);
    if (im->status)
        return;
    const ptq_dtype index_type = indices->type;
    indices =
        ptq_import_adapter(im, "Unsqueeze", PTQ_VALUES(indices, ptq_import_list(im, &axis, 1)));

    ptq_value *zero = ptq_import_scalar(im, PTQ_I32, 0), *one = ptq_import_scalar(im, PTQ_I32, 1);
    ptq_value *classes = ptq_import_adapter(im, "Range", PTQ_VALUES(zero, depth, one));
    ptq_value *shape = ptq_import_list(im, column, axis < 0 ? 1 : (size_t)(rank + 1 - axis));
    classes = ptq_import_adapter(im, "Reshape", PTQ_VALUES(classes, shape));
    classes = ptq_import_cast_to(im, PTQ_TFLITE_ADAPTER, classes, index_type);

    ptq_value *hits = ptq_import_adapter(im, "Equal", PTQ_VALUES(indices, classes));
    ptq_import_result(im, 0, ptq_import_principal(im, PTQ_VALUES(hits, on, off)));
}

void ptq_import_cast(ptq_importing *im)
{
    const ptq_imported_tensor *input = ptq_import_tensor(im, 0);

    if (ptq_tflite_is_quantized(ptq_import_result_tensor(im, 0)->record) ||
        (input && ptq_tflite_is_quantized(input->record)))
        ptq_import_opaque(im);
    else
        ptq_import_result(
            im, 0, ptq_import_cast_to_result(im, PTQ_TFLITE_PRINCIPAL, ptq_import_operand(im, 0)));
}

void ptq_import_quantize(ptq_importing *im)
{
    if (ptq_tflite_is_quantized(ptq_import_result_tensor(im, 0)->record))
        ptq_import_result(im, 0, ptq_import_operand(im, 0));
    else
        ptq_import_opaque(im);
}

void ptq_import_dequantize(ptq_importing *im)
{
    ptq_imported_tensor *input = ptq_import_tensor(im, 0),
                        *result = ptq_import_result_tensor(im, 0);

    if (!input || result->value->type != PTQ_F32)
        ptq_import_opaque(im);
    else if (ptq_import_is_constant(input))
        result->expands = input; /* Each use takes the constant in its own order of axes. */
    else if (ptq_tflite_is_quantized(input->record))
        ptq_import_dequantized(im, input, result->value);
    else
        ptq_import_cast(im);
}

/* A pair of conversions. The kernel shifts its range until zero falls on a code. */
void ptq_import_fake_quant(ptq_importing *im)
{
    enum { MIN, MAX, BITS, NARROW };
    const float min = ptq_tflite_float(im->op, MIN), max = ptq_tflite_float(im->op, MAX);
    const int32_t bits = ptq_tflite_int(im->op, BITS, 0);
    const float first = ptq_tflite_byte(im->op, NARROW) != 0,
                last = ldexpf(1, PTQ_MIN(bits, 16)) - 1;
    const float step = (max - min) / (last - first);
    const ptq_dtype storage = bits <= 8 ? PTQ_U8 : PTQ_U16;

    if (bits < 2 || bits > 16 || !isnormal(step) || step < 0) {
        ptq_import_opaque(im);
        return;
    }
    ptq_value *input = ptq_import_operand(im, 0), *scale = ptq_import_scalar(im, PTQ_F32, step);
    ptq_value *zero =
        ptq_import_scalar(im, storage, roundf(fminf(fmaxf(first - min / step, first), last)));
    ptq_value *codes =
        ptq_import_node(im, PTQ_TFLITE_STANDALONE, PTQ_QUANTIZE, PTQ_VALUES(input, scale, zero));

    if (first != 0 || bits % 8) {
        ptq_value *low = ptq_import_scalar(im, storage, first),
                  *high = ptq_import_scalar(im, storage, last);

        codes = ptq_import_node(im, PTQ_TFLITE_STANDALONE, "Clip", PTQ_VALUES(codes, low, high));
    }
    ptq_import_result(
        im, 0,
        ptq_import_node(im, PTQ_TFLITE_STANDALONE, PTQ_DEQUANTIZE, PTQ_VALUES(codes, scale, zero)));
}
