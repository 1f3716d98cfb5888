/* The operators of each NPU, and the sizes that it takes. The U65 has those of the U55. */
#include "backends/ethos_u/backend.h"
#include "formats/tflite/operators.h"

#include <math.h>
#include <string.h>

enum { LONGEST_AXIS = 1 << 16, LONGEST_STRIDE = 3 };

static const char *const on_every_npu[] = {"ABS",
                                           "ADD",
                                           "ARG_MAX",
                                           "AVERAGE_POOL_2D",
                                           "BATCH_MATMUL",
                                           "CONCATENATION",
                                           "CONV_2D",
                                           "DEPTHWISE_CONV_2D",
                                           "ELU",
                                           "EXP",
                                           "EXPAND_DIMS",
                                           "FULLY_CONNECTED",
                                           "GELU",
                                           "HARD_SWISH",
                                           "LEAKY_RELU",
                                           "LOG",
                                           "LOGISTIC",
                                           "MAXIMUM",
                                           "MAX_POOL_2D",
                                           "MEAN",
                                           "MINIMUM",
                                           "MIRROR_PAD",
                                           "MUL",
                                           "NEG",
                                           "PACK",
                                           "PAD",
                                           "PADV2",
                                           "PRELU",
                                           "QUANTIZE",
                                           "REDUCE_MAX",
                                           "REDUCE_MIN",
                                           "RELU",
                                           "RELU6",
                                           "RELU_0_TO_1",
                                           "RELU_N1_TO_1",
                                           "RESHAPE",
                                           "RESIZE_BILINEAR",
                                           "RESIZE_NEAREST_NEIGHBOR",
                                           "RSQRT",
                                           "SLICE",
                                           "SOFTMAX",
                                           "SPLIT",
                                           "SPLIT_V",
                                           "SQUARED_DIFFERENCE",
                                           "SQUEEZE",
                                           "STRIDED_SLICE",
                                           "SUB",
                                           "SUM",
                                           "TANH",
                                           "TILE",
                                           "TRANSPOSE",
                                           "TRANSPOSE_CONV",
                                           "UNIDIRECTIONAL_SEQUENCE_LSTM",
                                           "UNPACK",
                                           NULL};

static const char *const on_u85[] = {"CAST",        "DIV",           "EQUAL",      "GATHER",
                                     "GREATER",     "GREATER_EQUAL", "LESS",       "LESS_EQUAL",
                                     "LOGICAL_AND", "LOGICAL_NOT",   "LOGICAL_OR", "NOT_EQUAL",
                                     "REDUCE_ALL",  "REDUCE_ANY",    "REVERSE_V2", "SCATTER_ND",
                                     "SELECT",      "SELECT_V2",     NULL};

bool ptq_ethos_u_has_operator(ptq_npu npu, int32_t code)
{
    return ptq_tflite_is_one_of(code, on_every_npu) ||
           (npu == PTQ_NPU_U85 && ptq_tflite_is_one_of(code, on_u85));
}

const ptq_tflite_operator *ptq_ethos_u_origin(const ptq_node *node)
{
    const ptq_tflite_origin *origin = node->source;

    return origin ? origin->op : NULL;
}

static bool comes_from(const ptq_node *node, int32_t code)
{
    return ptq_ethos_u_origin(node) && ptq_ethos_u_origin(node)->code == code;
}

/* Of an input, where a dynamic batch is 1. False where it is not known. */
static bool find_shape(const ptq_node *node, size_t slot, ptq_shape *shape)
{
    const ptq_value *input = ptq_node_input(node, slot);

    if (!input || !(input->constant || input->has_shape))
        return false;
    *shape = input->constant ? input->constant->shape : input->shape;
    if (shape->rank && shape->dims[0] < 0)
        shape->dims[0] = 1;
    return ptq_shape_valid(shape);
}

/* The NPU reads the last axes as batch, height, width and depth. */
typedef enum npu_axis { DEPTH = 1, WIDTH, HEIGHT, BATCH } npu_axis;

static int64_t length_of(const ptq_shape *shape, npu_axis axis)
{
    return shape->rank < (int)axis ? 1 : shape->dims[shape->rank - (int)axis];
}

static npu_axis axis_of(const ptq_shape *shape, int64_t axis)
{
    return (npu_axis)(axis < 0 ? -axis : shape->rank - axis);
}

bool ptq_ethos_u_window(const ptq_node *node, ptq_window *window)
{
    ptq_ints kernel = ptq_attr_ints(node, "kernel_shape");
    ptq_shape input, filter;
    ptq_error unread;

    if (!find_shape(node, 0, &input) || input.rank != 4)
        return false;
    if (!kernel.count && find_shape(node, 1, &filter) && filter.rank == 4)
        kernel = (ptq_ints){filter.dims + 2, 2};

    const ptq_shape image = {4, {1, 1, input.dims[1], input.dims[2]}};
    return (ptq_node_is(node, "ConvTranspose") ? ptq_window_read_transposed : ptq_window_read)(
               node, &image, kernel, window, &unread) == PTQ_OK;
}

typedef struct use {
    const ptq_node *node;
    ptq_shape input;
    bool is_u85, is_int16;
} use;

static bool is_padded(const ptq_window_axis *axis)
{
    return axis->before > 0 || axis->after > 0;
}

/* Vela makes a PAD a part of the convolution after it, and fails if that is then beyond a limit. */
static bool follows_pad(const ptq_node *node)
{
    const uint32_t unseen = PTQ_OP_RESHAPES | PTQ_OP_QUANTIZES | PTQ_OP_DEQUANTIZES;
    const ptq_node *pad =
        ptq_producer_with(ptq_value_before(node->inputs.items[0], unseen), PTQ_OP_PADS);

    return pad && ptq_node_is(node, "Conv") && !comes_from(pad, TFL_MIRROR_PAD);
}

static const char *window_limit(const use *u)
{
    ptq_window window;

    if (!ptq_ethos_u_window(u->node, &window))
        return NULL;

    const ptq_window_axis *h = &window.axes[1], *w = &window.axes[2];
    const bool padded = is_padded(h) || is_padded(w);
    if (!u->is_u85 && PTQ_MAX(h->stride, w->stride) > LONGEST_STRIDE) {
        if (comes_from(u->node, TFL_DEPTHWISE_CONV_2D))
            return "its stride is over 3";
        if (padded || follows_pad(u->node) || h->dilation > 1 || w->dilation > 1)
            return "its stride is over 3, with padding or dilation";
    }
    if (ptq_node_is(u->node, "Conv"))
        return NULL;
    if (padded && ptq_node_is(u->node, "AveragePool") && PTQ_MAX(h->kernel, w->kernel) > 8)
        return "it is padded, and its window is over 8 by 8";
    return h->kernel > 256 || h->kernel * w->kernel > LONGEST_AXIS
               ? "its window has over 256 rows, or over 65,536 elements"
               : NULL;
}

static bool has_usual_length(const ptq_window_axis *axis, bool pads_same)
{
    const int64_t overhang = pads_same ? 0 : PTQ_MAX(axis->kernel - axis->stride, 0);

    return axis->out == axis->in * axis->stride + overhang;
}

static bool is_single(const ptq_window_axis *axis)
{
    return axis->in == 1 && axis->kernel == 1 && axis->stride == 1;
}

static const char *transposed_conv_limit(const use *u)
{
    const ptq_tflite_operator *op = ptq_ethos_u_origin(u->node);
    ptq_window window;

    if (!op || !ptq_ethos_u_window(u->node, &window))
        return NULL;

    const ptq_window_axis *h = &window.axes[1], *w = &window.axes[2];
    const bool pads_same = ptq_tflite_byte(op, TFL_WINDOW_PADDING) == TFL_PADDING_SAME;
    if (!has_usual_length(h, pads_same) || !has_usual_length(w, pads_same))
        return "its result's size is not the one that its stride and padding imply";
    if (u->is_u85 || (PTQ_MAX(h->stride, w->stride) <= 2 &&
                      (h->stride == w->stride || is_single(h) || is_single(w))))
        return NULL;
    return "its strides are not both 1 or both 2";
}

/* 0 where it is no power of two. */
static int64_t resize_factor(int64_t in, int64_t out, bool aligns_corners)
{
    if (in == out)
        return 1;
    in -= aligns_corners;
    out -= aligns_corners;

    const int64_t factor = in > 0 && out % in == 0 ? out / in : 0;
    return factor & (factor - 1) ? 0 : factor;
}

static const char *resize_limit(const use *u)
{
    const ptq_tensor *size = ptq_node_constant(u->node, 3);
    const char *grid = ptq_attr_text(u->node, "coordinate_transformation_mode", "");
    const bool linear = strcmp(ptq_attr_text(u->node, "mode", ""), "linear") == 0;
    const bool corners = strcmp(grid, "align_corners") == 0;
    const int64_t height = length_of(&u->input, HEIGHT), width = length_of(&u->input, WIDTH);

    if (!size || ptq_tensor_count(size) != 2)
        return "the model computes its size";
    if (height == 1 && width == 1)
        return NULL;

    const int64_t rows = ptq_tensor_int(size, 0), columns = ptq_tensor_int(size, 1);
    const int64_t down = resize_factor(height, rows, corners);
    const int64_t across = resize_factor(width, columns, corners);
    if (u->is_u85 && (rows > 1024 * height || columns > 1024 * width))
        return "its factor is over 1,024";
    if (u->is_u85)
        return !linear || (down && across) ? NULL : "its factor is no power of two";
    if (linear && strcmp(grid, "half_pixel") == 0)
        return down == 2 && across == 2 ? NULL
                                        : "it has half-pixel centres, and a factor other than 2";
    if (down && across && PTQ_MAX(down, across) <= 8 &&
        (down == across || rows * height == 1 || columns * width == 1))
        return NULL;
    return "its factor is not 2, 4 or 8, or differs between the axes";
}

static const char *reduction_limit(const use *u)
{
    const ptq_tensor *axes = ptq_node_constant(u->node, 1);
    const ptq_shape *input = &u->input;
    int64_t longest = 1;
    double count = 1;
    bool over_depth = false;

    if (!axes)
        return "the model computes its axes";
    for (size_t i = 0; i < ptq_tensor_count(axes); i++) {
        const int64_t given = ptq_tensor_int(axes, i);
        const bool is_valid = given >= -input->rank && given < input->rank;
        const int64_t length = is_valid ? length_of(input, axis_of(input, given)) : 1;

        count *= (double)length;
        longest = PTQ_MAX(longest, length);
        over_depth |= is_valid && axis_of(input, given) == DEPTH;
    }
    if (count > (u->is_int16 ? 0x1p16 : 0x1p24))
        return u->is_int16 ? "it adds over 65,536 int16 elements" : "it adds over 2^24 elements";
    if (ptq_node_is(u->node, "ReduceSum"))
        return NULL;
    if (input->rank > BATCH || length_of(input, BATCH) != 1)
        return "it has a batch of several images, or over 4 axes";
    if (over_depth && length_of(input, HEIGHT) > 1 && length_of(input, WIDTH) > 1 &&
        length_of(input, DEPTH) > 1)
        return "it averages over the channels of an image";
    return longest > 4096 ? "it averages over an axis of over 4,096 elements" : NULL;
}

static const char *softmax_limit(const use *u)
{
    return length_of(&u->input, HEIGHT) * length_of(&u->input, WIDTH) > LONGEST_AXIS ||
                   length_of(&u->input, DEPTH) > LONGEST_AXIS
               ? "it has over 65,536 rows or classes"
               : NULL;
}

static const char *product_limit(const use *u)
{
    ptq_shape right;

    if (length_of(&u->input, DEPTH) > LONGEST_AXIS)
        return "its rows have over 65,536 elements";
    if (u->is_u85 || ptq_node_is(u->node, "Gemm"))
        return NULL;
    if (find_shape(u->node, 1, &right) && length_of(&right, DEPTH) > LONGEST_AXIS)
        return "its result's rows have over 65,536 elements";
    return u->is_int16 ? "it multiplies int16" : NULL;
}

static const char *slice_limit(const use *u)
{
    const ptq_tensor *axes = ptq_node_constant(u->node, 3), *steps = ptq_node_constant(u->node, 4);

    if (!ptq_node_constant(u->node, 1) || !ptq_node_constant(u->node, 2))
        return "the model computes its bounds";
    if (comes_from(u->node, TFL_REVERSE_V2))
        return NULL;
    for (size_t i = 0; axes && steps && i < ptq_tensor_count(steps); i++) {
        const npu_axis axis = axis_of(&u->input, ptq_tensor_int(axes, i));
        const int64_t step = ptq_tensor_int(steps, i);

        if (step < 0 || (step > 1 && axis != HEIGHT && axis != WIDTH))
            return "it steps backwards, or skips along another axis than height and width";
    }
    return NULL;
}

/* The most elements that any two axes leave. */
static double largest_rest(const ptq_shape *shape)
{
    double least_pair = INFINITY;

    for (int a = 0; a < shape->rank; a++)
        for (int b = 0; b < a; b++)
            least_pair = fmin(least_pair, (double)shape->dims[a] * (double)shape->dims[b]);
    return (double)ptq_shape_count(shape) / least_pair;
}

/* The older NPUs transpose three axes at once, and other tensors one pair of axes at a time. */
static const char *transpose_limit(const use *u)
{
    const ptq_ints order = ptq_attr_ints(u->node, "perm");
    const ptq_shape *input = &u->input;
    bool moves = false, is_image = true;
    double longest = 0;

    if (u->is_u85 || order.count != (size_t)input->rank)
        return NULL;
    for (int a = 0; a < input->rank; a++) {
        moves |= order.items[a] != a;
        is_image &= axis_of(input, a) < BATCH || (input->dims[a] == 1 && order.items[a] == a);
        longest = fmax(longest, (double)input->dims[a]);
    }
    return moves && (is_image ? longest : largest_rest(input)) > LONGEST_AXIS
               ? "an axis, or the product of all axes but two, is over 65,536"
               : NULL;
}

/* RELU_N1_TO_1 and RELU_0_TO_1, unless the first is a part of the operator before it. */
static const char *clamp_limit(const use *u)
{
    const ptq_tflite_origin *origin = u->node->source;
    const bool is_fused = origin && origin->role == PTQ_TFLITE_PRINCIPAL;
    float min, max;

    return u->is_int16 && !is_fused && ptq_node_clamp(u->node, &min, &max) && max == 1
               ? "TFLite has no int16 form of it"
               : NULL;
}

static const char *gather_limit(const use *u)
{
    return ptq_attr_int(u->node, "axis", 0) ? "its axis is not the first" : NULL;
}

static const char *arg_max_limit(const use *u)
{
    const bool fits = axis_of(&u->input, ptq_attr_int(u->node, "axis", 0)) == DEPTH &&
                      length_of(&u->input, DEPTH) <= 127;

    if (u->is_int16)
        return "its input is int16";
    return u->is_u85 || fits ? NULL : "its axis is not the last, or has over 127 elements";
}

static const char *pad_limit(const use *u)
{
    return ptq_node_constant(u->node, 1) ? NULL : "the model computes its amounts";
}

static const struct {
    const char *op;
    const char *(*limit)(const use *u);
} limits[] = {
    {"ArgMax", arg_max_limit},
    {"AveragePool", window_limit},
    {"Clip", clamp_limit},
    {"Conv", window_limit},
    {"ConvTranspose", transposed_conv_limit},
    {"Gather", gather_limit},
    {"Gemm", product_limit},
    {"MatMul", product_limit},
    {"MaxPool", window_limit},
    {"Pad", pad_limit},
    {"ReduceMean", reduction_limit},
    {"ReduceSum", reduction_limit},
    {"Resize", resize_limit},
    {"Slice", slice_limit},
    {"Softmax", softmax_limit},
    {"Transpose", transpose_limit},
};

const char *ptq_ethos_u_limit(const ptq_node *node, ptq_npu npu, bool is_int16)
{
    const ptq_tflite_origin *origin = node->source;
    use u = {node, .is_u85 = npu == PTQ_NPU_U85, .is_int16 = is_int16};

    if ((origin && origin->role == PTQ_TFLITE_ADAPTER) || !find_shape(node, 0, &u.input))
        return NULL;
    for (size_t i = 0; i < PTQ_COUNT(limits); i++)
        if (ptq_node_is(node, limits[i].op))
            return limits[i].limit(&u);
    return NULL;
}
