/* The arena that LiteRT for Microcontrollers needs, with its portable kernels and 64-bit pointers.
 *
 * The arena's tail holds the interpreter's records for good. Its head holds temporary records while
 * the model is prepared, and then the computed tensors where the greedy planner has put them. */
#include "backends/litert/backend.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/source.h"

#include <stdlib.h>
#include <string.h>

/* The sizes of the runtime's records. */
enum {
    ALIGNMENT = 16,
    ALLOCATORS = 576,
    TENSOR_RECORD = 24,
    OPERATOR_RECORD = 64,
    FULL_TENSOR_RECORD = 96, /* of an input or output, or of an operand while it is prepared */
    POINTER = 8,
    LIFETIME_RECORD = 32, /* these three are temporary */
    PLANNER_RECORD = 40,
    SCRATCH_REQUEST = 16,
    SPARE_SCRATCH_REQUESTS = 12,
    SOFTMAX_TABLES = 2080, /* for int16 */
};

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What a kernel keeps, with the operator's options, besides what depends on its tensors. */
static const struct {
    size_t bytes;
    const char *const *operators;
} kernel_data[] = {
    {16, NAMES("ARG_MAX", "ARG_MIN", "BROADCAST_TO", "CAST", "CEIL", "COS", "EXP", "EXPAND_DIMS",
               "FILL", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "L2_NORMALIZATION", "LOG", "LOGICAL_AND",
               "LOGICAL_NOT", "LOGICAL_OR", "MAXIMUM", "MINIMUM", "NEG", "PACK", "RELU6",
               "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2", "ROUND", "SHAPE", "SIN",
               "SLICE", "SPLIT", "SPLIT_V", "SQRT", "SQUARE", "TRANSPOSE", "UNPACK")},
    {48, NAMES("ABS", "DEPTH_TO_SPACE", "DEQUANTIZE", "DIV", "EMBEDDING_LOOKUP", "EQUAL", "GATHER",
               "GATHER_ND", "GREATER", "GREATER_EQUAL", "HARD_SWISH", "LEAKY_RELU", "LESS",
               "LESS_EQUAL", "LOGISTIC", "LOG_SOFTMAX", "MIRROR_PAD", "NOT_EQUAL", "PRELU",
               "QUANTIZE", "RELU", "RESHAPE", "SELECT_V2", "SPACE_TO_DEPTH", "SQUEEZE", "TANH")},
    {80, NAMES("ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "MUL", "PAD", "PADV2", "REDUCE_MAX",
               "REDUCE_MIN", "SUB", "SUM")},
    {128, NAMES("BATCH_MATMUL", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED",
                "SOFTMAX", "SQUARED_DIFFERENCE", "STRIDED_SLICE", "TRANSPOSE_CONV")},
    {272, NAMES("ELU")},
};

/* A computed tensor or a kernel's scratch memory. Step 0 is before the first operator. */
typedef struct buffer {
    size_t bytes, offset;
    size_t number; /* tensors by their index, and then scratch in the order of the operators */
    int64_t first_step, last_step;
} buffer;

typedef struct sizing {
    const ptq_tflite_subgraph *subgraph;
    ptq_arena arena;
    PTQ_LIST(buffer) buffers;
    size_t tail, preparing; /* the latter is the most that one operator takes of the head */
} sizing;

static size_t aligned(size_t bytes)
{
    return ptq_round_up(bytes, ALIGNMENT);
}

/* The runtime takes the lengths of `shape`, whatever the signature says. */
static ptq_tensor described(const ptq_tflite_tensor *record)
{
    ptq_tflite_tensor fixed = *record;

    fixed.signature.count = 0;
    return (ptq_tensor){.type = ptq_tflite_dtype(record), .shape = ptq_tflite_shape(&fixed)};
}

static ptq_tensor operand(const sizing *s, const ptq_tflite_operator *op, size_t slot)
{
    return described(ptq_tflite_tensor_at(s->subgraph, op->inputs, slot));
}

/* 0 for an operator that is not listed. */
static size_t own_data(const ptq_tflite_operator *op)
{
    for (size_t i = 0; i < PTQ_COUNT(kernel_data); i++)
        if (ptq_tflite_is_one_of(op->code, kernel_data[i].operators))
            return kernel_data[i].bytes;
    return 0;
}

/* A multiplier and a shift for each output channel. */
static size_t rescaling_data(const ptq_tensor *filter, int axis)
{
    return 2 * aligned(sizeof(int32_t) * (size_t)filter->shape.dims[axis]);
}

static size_t transposed_copy(const ptq_tensor *matrix)
{
    return aligned(TENSOR_RECORD) + aligned(sizeof(int32_t) * (size_t)(matrix->shape.rank + 1)) +
           aligned(ptq_tensor_bytes(matrix));
}

static size_t data_by_tensors(const sizing *s, const ptq_tflite_operator *op)
{
    const ptq_tensor first = operand(s, op, 0), second = operand(s, op, 1);

    switch (op->code) {
    case TFL_CONV_2D:
    case TFL_TRANSPOSE_CONV:
        return rescaling_data(&second, 0);
    case TFL_DEPTHWISE_CONV_2D:
        return rescaling_data(&second, 3);
    case TFL_FULLY_CONNECTED:
        return ptq_tflite_tensor_at(s->subgraph, op->inputs, 1)->quantization.scales.count > 1
                   ? rescaling_data(&second, 0)
                   : 0;
    case TFL_BATCH_MATMUL:
        return (ptq_tflite_byte(op, TFL_MATMUL_SWAP_LEFT) ? transposed_copy(&first) : 0) +
               (ptq_tflite_byte(op, TFL_MATMUL_SWAP_RIGHT) ? 0 : transposed_copy(&second));
    case TFL_SOFTMAX:
        return first.type == PTQ_I16 ? SOFTMAX_TABLES : 0;
    default:
        return 0;
    }
}

/* In the order in which the kernel asks; 0 is none. */
typedef struct scratch_sizes {
    size_t bytes[3];
} scratch_sizes;

static scratch_sizes scratch_of(const sizing *s, const ptq_tflite_operator *op)
{
    const ptq_tensor first = operand(s, op, 0), second = operand(s, op, 1);
    const ptq_tensor bias = operand(s, op, 3);
    const ptq_tensor result = described(ptq_tflite_tensor_at(s->subgraph, op->outputs, 0));
    const size_t sums = result.type == PTQ_F32 ? 0 : sizeof(int32_t) * ptq_tensor_count(&result);
    const size_t position = sizeof(int32_t) * (size_t)first.shape.rank;
    const size_t axes = sizeof(int32_t) * ptq_tensor_count(&second);

    switch (op->code) {
    case TFL_CONV_2D:
    case TFL_DEPTHWISE_CONV_2D:
    case TFL_FULLY_CONNECTED: /* these unpack int4 weights in every run */
        return (scratch_sizes){{second.type == PTQ_I4 ? ptq_tensor_count(&second) : 0}};
    case TFL_TRANSPOSE_CONV:
        return (scratch_sizes){
            {result.type == PTQ_I16 ? 2 * sums : sums,
             bias.type == PTQ_I16 ? sizeof(int64_t) * ptq_tensor_count(&bias) : 0}};
    case TFL_MEAN:
    case TFL_SUM:
        return (scratch_sizes){{sums, position, axes}};
    case TFL_REDUCE_MAX:
    case TFL_REDUCE_MIN:
        return (scratch_sizes){{position, axes}};
    case TFL_MIRROR_PAD:
        return (scratch_sizes){{position, position}};
    default:
        return (scratch_sizes){0};
    }
}

/* Each has a copy of its zero points. */
static size_t full_records(const sizing *s, ptq_flat_vector tensors)
{
    size_t bytes = 0;

    for (size_t i = 0; i < tensors.count; i++)
        bytes += FULL_TENSOR_RECORD +
                 sizeof(int32_t) *
                     ptq_tflite_tensor_at(s->subgraph, tensors, i)->quantization.scales.count;
    return aligned(bytes);
}

static void mark_used(const sizing *s, ptq_flat_vector tensors, int64_t step)
{
    for (size_t i = 0; i < tensors.count; i++) {
        const int32_t index = ptq_flat_int_at(tensors, i);
        buffer *used = index < 0 ? NULL : &s->buffers.items[index];

        if (!used)
            continue;
        used->first_step = used->first_step < 0 ? step : used->first_step;
        used->last_step = step;
    }
}

static ptq_status add_buffer(sizing *s, size_t bytes, int64_t step, ptq_error *err)
{
    const buffer added = {aligned(bytes), 0, s->buffers.count, step, step};

    PTQ_PUSH(s->buffers, &s->arena, err, added);
    return PTQ_OK;
}

static ptq_status add_operator(sizing *s, const ptq_tflite_operator *op, int64_t step,
                               ptq_error *err)
{
    const scratch_sizes scratch = scratch_of(s, op);
    const size_t loads = op->code == TFL_FULLY_CONNECTED ? 1 : 2; /* of its operands, at most */
    const size_t operands = loads * (full_records(s, op->inputs) + full_records(s, op->outputs));

    s->tail += OPERATOR_RECORD + own_data(op) + data_by_tensors(s, op);
    s->preparing = PTQ_MAX(s->preparing, operands);
    mark_used(s, op->inputs, step);
    mark_used(s, op->outputs, step);
    for (size_t i = 0; i < PTQ_COUNT(scratch.bytes); i++)
        if (scratch.bytes[i])
            PTQ_TRY(add_buffer(s, scratch.bytes[i], step, err));
    return PTQ_OK;
}

/* The largest first, and of equals the later. */
static int by_planning_order(const void *left, const void *right)
{
    const buffer *a = left, *b = right;

    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->number < b->number) - (a->number > b->number);
}

/* Puts the buffer after `placed` others into the first gap among those that live at the same time.
 * They stay in the order of their offsets. Gives its end. */
static size_t place(buffer *buffers, size_t placed)
{
    buffer own = buffers[placed];
    size_t at = placed;

    for (const buffer *other = buffers; other < buffers + placed; other++) {
        if (other->first_step > own.last_step || own.first_step > other->last_step)
            continue;
        if (other->offset >= own.offset + own.bytes)
            break;
        own.offset = PTQ_MAX(own.offset, other->offset + other->bytes);
    }
    for (; at > 0 && buffers[at - 1].offset > own.offset; at--)
        buffers[at] = buffers[at - 1];
    buffers[at] = own;
    return own.offset + own.bytes;
}

static size_t head_bytes(const sizing *s)
{
    const size_t scratch_count = s->buffers.count - s->subgraph->tensors.count;
    const size_t requests = SCRATCH_REQUEST * (scratch_count + SPARE_SCRATCH_REQUESTS);
    size_t planned = 0, count = 0;

    if (s->buffers.items)
        qsort(s->buffers.items, s->buffers.count, sizeof *s->buffers.items, by_planning_order);
    for (; count < s->buffers.count && s->buffers.items[count].bytes; count++) {
        const size_t end = place(s->buffers.items, count);

        planned = PTQ_MAX(planned, end);
    }

    const size_t planning =
        aligned(LIFETIME_RECORD * (s->buffers.count + 1) + PLANNER_RECORD * count);
    const size_t temporary = requests + PTQ_MAX(s->preparing, planning);
    return PTQ_MAX(planned, temporary);
}

static ptq_status size_arena(sizing *s, uint64_t *bytes, ptq_error *err)
{
    const ptq_tflite_subgraph *subgraph = s->subgraph;
    const ptq_flat_vector ports[] = {subgraph->inputs, subgraph->outputs};

    for (size_t i = 0; i < subgraph->tensors.count; i++) {
        const ptq_tflite_tensor *record = &subgraph->tensors.items[i];
        const ptq_tensor tensor = described(record);

        PTQ_TRY(add_buffer(s, record->data.size ? 0 : ptq_tensor_bytes(&tensor), -1, err));
    }
    mark_used(s, subgraph->inputs, 0);
    for (size_t i = 0; i < subgraph->operators.count; i++)
        PTQ_TRY(add_operator(s, &subgraph->operators.items[i], (int64_t)i + 1, err));
    mark_used(s, subgraph->outputs, (int64_t)subgraph->operators.count);

    s->tail += ALLOCATORS + aligned(TENSOR_RECORD * subgraph->tensors.count) +
               aligned(POINTER * (s->buffers.count - subgraph->tensors.count));
    for (size_t side = 0; side < PTQ_COUNT(ports); side++)
        s->tail += aligned(POINTER * ports[side].count) + full_records(s, ports[side]);
    *bytes = s->tail + head_bytes(s);
    return PTQ_OK;
}

/* Whether the file has only what is counted here, and no memory plan of its own. */
static bool is_covered(const ptq_tflite_file *file)
{
    const ptq_tflite_subgraph *subgraph = file->subgraphs.items;
    bool covered = file->subgraphs.count == 1;

    for (size_t i = 0; i < file->metadata.count; i++)
        covered &= strcmp(file->metadata.items[i].name, TFL_MEMORY_PLAN) != 0;
    for (size_t i = 0; i < subgraph->operators.count; i++)
        covered &= own_data(&subgraph->operators.items[i]) != 0;
    for (size_t i = 0; i < subgraph->tensors.count; i++) {
        const ptq_tensor tensor = described(&subgraph->tensors.items[i]);

        covered &= ptq_shape_valid(&tensor.shape) &&
                   !ptq_tflite_needs_stand_in(&subgraph->tensors.items[i]);
    }
    return covered;
}

ptq_status ptq_micro_footprint(const ptq_model *model, ptq_footprint *footprint, ptq_error *err)
{
    const ptq_tflite_source *source = model->source;
    sizing s = {.subgraph = source->file.subgraphs.items};
    const ptq_status status =
        is_covered(&source->file) ? size_arena(&s, &footprint->arena_bytes, err) : PTQ_OK;

    footprint->flash_bytes = ptq_model_bytes(model);
    ptq_arena_free(&s.arena);
    return status;
}
