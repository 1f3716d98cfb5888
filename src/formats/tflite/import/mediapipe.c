/* MediaPipe's custom operators. Their options are the bytes of one of the runtime's C structs. */
#include "formats/tflite/import/importing.h"

#include <string.h>

enum { PADDING, STRIDE_W, STRIDE_H, FILTER_W, FILTER_H, ACTIVATION };
enum { PADS_SAME = 1, PADS_VALID };

static bool is_called(const ptq_tflite_operator *op, const char *name)
{
    return op->code == TFL_CUSTOM && op->custom_code && strcmp(op->custom_code, name) == 0;
}

/* 0 for a field beyond the options' end. */
static int32_t option(const ptq_tflite_operator *op, size_t field)
{
    const ptq_flat_vector words = {op->custom_options.items, op->custom_options.count / 4};

    return field < words.count ? ptq_flat_int_at(words, field) : 0;
}

static bool has_padding(const ptq_tflite_operator *op)
{
    return option(op, PADDING) == PADS_SAME || option(op, PADDING) == PADS_VALID;
}

/* The builtin one is told its result's shape, so that must be fixed. */
static bool has_builtin_equal(const ptq_tflite_subgraph *subgraph, const ptq_tflite_operator *op)
{
    const ptq_shape shape = ptq_tflite_shape(ptq_tflite_tensor_at(subgraph, op->outputs, 0));

    return is_called(op, "Convolution2DTransposeBias") && op->inputs.count == 3 &&
           op->outputs.count == 1 && has_padding(op) && shape.rank == 4 && ptq_shape_valid(&shape);
}

static ptq_status replace_by_builtin(ptq_tflite_subgraph *subgraph, ptq_tflite_operator *op,
                                     ptq_arena *arena, ptq_error *err)
{
    static const int32_t rank = 4;
    const ptq_flat_vector shape = ptq_tflite_tensor_at(subgraph, op->outputs, 0)->shape;
    const int32_t operands[] = {(int32_t)subgraph->tensors.count, ptq_tflite_input(op, 1),
                                ptq_tflite_input(op, 0), ptq_tflite_input(op, 2)};
    ptq_tflite_operator builtin = {
        .code = TFL_TRANSPOSE_CONV,
        .inputs = {ptq_arena_copy(arena, operands, sizeof operands), PTQ_COUNT(operands)},
        .outputs = op->outputs,
        .options.type = TFL_OPTIONS_TRANSPOSE_CONV};

    PTQ_TRY_MEMORY(builtin.inputs.items, err);
    builtin.options.fields[TFL_WINDOW_PADDING] =
        ptq_flat_number(1, option(op, PADDING) == PADS_SAME ? TFL_PADDING_SAME : TFL_PADDING_VALID);
    builtin.options.fields[TFL_WINDOW_STRIDE_W] =
        ptq_flat_number(4, (uint32_t)option(op, STRIDE_W));
    builtin.options.fields[TFL_WINDOW_STRIDE_H] =
        ptq_flat_number(4, (uint32_t)option(op, STRIDE_H));
    builtin.version = 3; /* the first with a bias */
    *op = builtin;
    PTQ_PUSH(subgraph->tensors, arena, err,
             (ptq_tflite_tensor){.name = "output_shape",
                                 .shape = {&rank, 1},
                                 .type = ptq_tflite_type_code(PTQ_I32),
                                 .has_rank = true,
                                 .data = {shape.items, shape.count * sizeof(int32_t)}});
    return PTQ_OK;
}

ptq_status ptq_import_prefer_builtins(ptq_tflite_subgraph *subgraph, ptq_arena *arena,
                                      ptq_error *err)
{
    for (size_t i = 0; i < subgraph->operators.count; i++)
        if (has_builtin_equal(subgraph, &subgraph->operators.items[i]))
            PTQ_TRY(replace_by_builtin(subgraph, &subgraph->operators.items[i], arena, err));
    return PTQ_OK;
}

/* As XNNPACK takes them, which is where LiteRT has these operators from. */
static bool has_plain_windows(const ptq_tflite_operator *op)
{
    return has_padding(op) && !option(op, ACTIVATION) &&
           option(op, STRIDE_W) == option(op, FILTER_W) &&
           option(op, STRIDE_H) == option(op, FILTER_H);
}

/* Each is written back as it was read, so only what runs it needs its options. */
void ptq_import_custom(ptq_importing *im)
{
    const ptq_tflite_operator *op = im->op;

    ptq_import_opaque(im);
    if (im->status)
        return;
    if (is_called(op, "Convolution2DTransposeBias"))
        im->node->advice = "convert the model with a fixed input size";
    if (op->custom_code && strncmp(op->custom_code, "Flex", strlen("Flex")) == 0)
        im->node->advice = "it is TensorFlow's own, so convert the model without SELECT_TF_OPS";
    if (!(is_called(op, "MaxPoolingWithArgmax2D") || is_called(op, "MaxUnpooling2D")) ||
        !has_plain_windows(op))
        return;
    ptq_import_set_ints(im, "kernel_shape", (int64_t[]){option(op, FILTER_H), option(op, FILTER_W)},
                        2);
    ptq_import_set_int(im, "pads_same", option(op, PADDING) == PADS_SAME);
}
