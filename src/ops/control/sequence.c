/* Sequences of tensors. One is a single tensor of bytes, so that If and Loop carry it like any
 * other: the number of its items, an `entry` for each, and then their data. Only these operators
 * write or read those bytes. */
#include "base/limits.h"
#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/math/common.h"
#include "ops/shape/moving.h"

#include <inttypes.h>
#include <string.h>

typedef struct entry {
    ptq_dtype type;
    ptq_shape shape;
    size_t offset; /* from the start of the sequence */
} entry;

/* A tensor to be copied, whose data is `runs` equal parts that lie `stride` bytes apart. */
typedef struct piece {
    ptq_tensor tensor;
    size_t runs, stride;
} piece;

typedef PTQ_LIST(piece) pieces;

static size_t length_of(const ptq_tensor *sequence)
{
    size_t length;

    memcpy(&length, sequence->data, sizeof length);
    return length;
}

static size_t entry_offset(size_t index)
{
    return sizeof(size_t) + index * sizeof(entry);
}

static ptq_tensor item_of(const ptq_tensor *sequence, size_t index)
{
    entry found;

    memcpy(&found, (const uint8_t *)sequence->data + entry_offset(index), sizeof found);
    return (ptq_tensor){found.type, found.shape, .data = (uint8_t *)sequence->data + found.offset};
}

/* Input `slot` as a place from 0 to `last`, which it is where that input is left out. */
static ptq_status read_position(const ptq_call *call, size_t slot, int64_t last, size_t *position,
                                ptq_error *err)
{
    const int64_t length = (int64_t)length_of(call->in[0]);
    int64_t given = last;

    if (call->in[slot]) {
        PTQ_TRY(ptq_expect_indices(call, slot, err));
        PTQ_TRY(ptq_expect_count(call, slot, 1, err));
        given = ptq_tensor_int(call->in[slot], 0);
    }
    if (given < -length || given > last)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "position %" PRId64 " is outside a sequence of %" PRId64 " tensors", given,
                        length);
    *position = (size_t)(given < 0 ? given + length : given);
    return PTQ_OK;
}

static ptq_status add_piece(ptq_call *call, piece added, ptq_error *err)
{
    pieces *all = call->state;
    const ptq_dtype type = added.tensor.type;

    if (!ptq_dtype_size(type) || type == PTQ_SEQUENCE)
        return ptq_fail(err, PTQ_ERR_MODEL, "a sequence cannot hold %s", ptq_dtypes[type].name);
    if (all->count && type != all->items[0].tensor.type)
        return ptq_fail(err, PTQ_ERR_MODEL, "a sequence of %s cannot hold %s",
                        ptq_dtypes[all->items[0].tensor.type].name, ptq_dtypes[type].name);
    if (all->count == PTQ_MOST_SEQUENCE_ITEMS)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its sequence has more than %d tensors; keep them in one tensor",
                        PTQ_MOST_SEQUENCE_ITEMS);
    PTQ_PUSH(*all, call->arena, err, added);
    return PTQ_OK;
}

static ptq_status add_items(ptq_call *call, size_t first, size_t end, ptq_error *err)
{
    for (size_t i = first; i < end; i++)
        PTQ_TRY(add_piece(call, (piece){item_of(call->in[0], i), .runs = 1}, err));
    return PTQ_OK;
}

static ptq_status list_inputs(ptq_call *call, ptq_error *err)
{
    for (size_t slot = 0; slot < call->in_count; slot++)
        PTQ_TRY(add_piece(call, (piece){*call->in[slot], .runs = 1}, err));
    return PTQ_OK;
}

static ptq_status list_inserted(ptq_call *call, ptq_error *err)
{
    size_t position;

    PTQ_TRY(ptq_expect_type(call, 0, PTQ_SEQUENCE, err));
    const size_t length = length_of(call->in[0]);
    PTQ_TRY(read_position(call, 2, (int64_t)length, &position, err));
    PTQ_TRY(add_items(call, 0, position, err));
    PTQ_TRY(add_piece(call, (piece){*call->in[1], .runs = 1}, err));
    return add_items(call, position, length, err);
}

static ptq_status list_unerased(ptq_call *call, ptq_error *err)
{
    size_t position;

    PTQ_TRY(ptq_expect_type(call, 0, PTQ_SEQUENCE, err));
    const size_t length = length_of(call->in[0]);
    PTQ_TRY(read_position(call, 1, (int64_t)length - 1, &position, err));
    PTQ_TRY(add_items(call, 0, position, err));
    return add_items(call, position + 1, length, err);
}

static ptq_status add_slice(ptq_call *call, int axis, int64_t start, int64_t size, ptq_error *err)
{
    const ptq_tensor *whole = call->in[0];
    const size_t step =
        ptq_shape_span(&whole->shape, axis + 1, whole->shape.rank) * ptq_dtype_size(whole->type);
    piece slice = {*whole, ptq_shape_span(&whole->shape, 0, axis),
                   step * (size_t)whole->shape.dims[axis]};
    ptq_shape *shape = &slice.tensor.shape;

    shape->dims[axis] = size;
    if (ptq_shape_count(shape))
        slice.tensor.data = (uint8_t *)whole->data + (size_t)start * step;
    if (!call->in[1] && !ptq_attr_int(call->node, "keepdims", 1)) {
        shape->rank--;
        for (int i = axis; i < shape->rank; i++)
            shape->dims[i] = shape->dims[i + 1];
    }
    return add_piece(call, slice, err);
}

/* Input 1 lists the sizes, or as a scalar gives that of all but the last. */
static ptq_status list_slices(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *sizes = call->in[1];
    const bool listed = sizes && sizes->shape.rank;
    int64_t start = 0;
    int axis;

    PTQ_TRY(ptq_call_axis(call, 0, &axis, err));
    if (sizes)
        PTQ_TRY(ptq_expect_indices(call, 1, err));

    const int64_t extent = call->in[0]->shape.dims[axis];
    for (size_t i = 0; listed ? i < ptq_tensor_count(sizes) : start < extent; i++) {
        const int64_t given = sizes ? ptq_tensor_int(sizes, listed ? i : 0) : 1;
        const int64_t size = listed ? given : PTQ_MIN(given, extent - start);

        if (size < !listed || size > extent - start)
            break;
        PTQ_TRY(add_slice(call, axis, start, size, err));
        start += size;
    }
    if (start != extent || (listed && ((pieces *)call->state)->count != ptq_tensor_count(sizes)))
        return ptq_fail(err, PTQ_ERR_MODEL, "its sizes do not add up to the axis's %" PRId64,
                        extent);
    return PTQ_OK;
}

typedef struct maker {
    ptq_op_step list; /* adds the pieces of its result */
} maker;

static ptq_status make_infer(ptq_call *call, ptq_error *err)
{
    const maker *own = ptq_variant(call->node);
    pieces *all;

    PTQ_NEW_STATE(all, call, err);
    PTQ_TRY(own->list(call, err));

    size_t bytes = entry_offset(all->count);
    for (size_t i = 0; i < all->count; i++)
        bytes += ptq_tensor_bytes(&all->items[i].tensor);
    *call->out = (ptq_tensor){.type = PTQ_SEQUENCE, .shape = {1, {(int64_t)bytes}}};
    return PTQ_OK;
}

static ptq_status make_run(ptq_call *call, ptq_error *err)
{
    const pieces *all = call->state;
    uint8_t *to = call->out->data;
    size_t offset = entry_offset(all->count);

    (void)err;
    memcpy(to, &all->count, sizeof all->count);
    for (size_t i = 0; i < all->count; i++) {
        const piece *from = &all->items[i];
        const size_t bytes = ptq_tensor_bytes(&from->tensor),
                     run_bytes = bytes / PTQ_MAX(from->runs, 1);

        memcpy(to + entry_offset(i), &(entry){from->tensor.type, from->tensor.shape, offset},
               sizeof(entry));
        for (size_t run = 0; bytes && run < from->runs; run++, offset += run_bytes)
            memcpy(to + offset, (const uint8_t *)from->tensor.data + run * from->stride, run_bytes);
    }
    return PTQ_OK;
}

static ptq_status length_infer(ptq_call *call, ptq_error *err)
{
    *call->out = (ptq_tensor){.type = PTQ_I64};
    return ptq_expect_type(call, 0, PTQ_SEQUENCE, err);
}

static ptq_status length_run(ptq_call *call, ptq_error *err)
{
    (void)err;
    *(int64_t *)call->out->data = (int64_t)length_of(call->in[0]);
    return PTQ_OK;
}

static ptq_status at_infer(ptq_call *call, ptq_error *err)
{
    ptq_tensor *item;
    size_t position;

    PTQ_TRY(ptq_expect_type(call, 0, PTQ_SEQUENCE, err));
    PTQ_TRY(read_position(call, 1, (int64_t)length_of(call->in[0]) - 1, &position, err));
    PTQ_NEW_STATE(item, call, err);
    *item = item_of(call->in[0], position);
    *call->out = (ptq_tensor){.type = item->type, .shape = item->shape};
    return PTQ_OK;
}

static ptq_status at_run(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *item = call->state;

    (void)err;
    memcpy(call->out->data, item->data, ptq_tensor_bytes(item));
    return PTQ_OK;
}

/* With `new_axis`, an item is joined as if it had an axis of 1 there. */
static ptq_status shape_to_join(const ptq_call *call, size_t index, ptq_shape *shape, int *axis,
                                ptq_error *err)
{
    const bool stacks = ptq_attr_int(call->node, "new_axis", 0);

    *shape = item_of(call->in[0], index).shape;
    if (stacks && shape->rank == PTQ_MAX_RANK)
        return ptq_fail(err, PTQ_ERR_MODEL, "it cannot stack %s", ptq_shape_print(shape).text);
    shape->rank += stacks;
    PTQ_TRY(ptq_resolve_axis(ptq_attr_int(call->node, "axis", 0), shape->rank, axis, err));
    for (int i = shape->rank - 1; stacks && i >= *axis; i--)
        shape->dims[i] = i > *axis ? shape->dims[i - 1] : 1;
    return PTQ_OK;
}

static ptq_status join_infer(ptq_call *call, ptq_error *err)
{
    ptq_shape *whole = &call->out->shape, next;
    int *axis, its_axis;

    PTQ_TRY(ptq_expect_type(call, 0, PTQ_SEQUENCE, err));
    if (!length_of(call->in[0]))
        return ptq_fail(err, PTQ_ERR_MODEL, "its sequence is empty");
    PTQ_NEW_STATE(axis, call, err);
    PTQ_TRY(shape_to_join(call, 0, whole, axis, err));
    call->out->type = item_of(call->in[0], 0).type;
    for (size_t i = 1; i < length_of(call->in[0]); i++) {
        PTQ_TRY(shape_to_join(call, i, &next, &its_axis, err));
        next.dims[its_axis] = whole->dims[*axis] += next.dims[its_axis];
        if (!ptq_shape_equal(&next, whole))
            return ptq_fail(err, PTQ_ERR_MODEL, "tensor %zu of its sequence does not fit the first",
                            i);
    }
    return PTQ_OK;
}

static ptq_status join_run(ptq_call *call, ptq_error *err)
{
    const size_t runs = ptq_shape_span(&call->out->shape, 0, *(int *)call->state);
    const size_t stride = ptq_tensor_bytes(call->out) / runs;
    uint8_t *to = call->out->data;

    (void)err;
    for (size_t i = 0; i < length_of(call->in[0]); i++) {
        const ptq_tensor item = item_of(call->in[0], i);
        const size_t run_bytes = ptq_tensor_bytes(&item) / runs;

        for (size_t run = 0; run_bytes && run < runs; run++)
            memcpy(to + run * stride, (const uint8_t *)item.data + run * run_bytes, run_bytes);
        to += run_bytes;
    }
    return PTQ_OK;
}

/* Every input counts for the shapes, so `run` follows `infer` at once and its pointers hold. */
#define READS(least, most)                                                           \
    .min_inputs = (least), .max_inputs = (most), .shape_inputs = PTQ_INPUTS_FROM(0), \
    .takes_sequences = true
#define MAKES(lister) .variant = &(const maker){lister}, .infer = make_infer, .run = make_run

const ptq_op ptq_sequence_ops[] = {
    {"SequenceEmpty", READS(0, 0), MAKES(list_inputs)},
    {"SequenceConstruct", READS(1, PTQ_ANY_COUNT), MAKES(list_inputs)},
    {"SequenceInsert", READS(2, 3), MAKES(list_inserted)},
    {"SequenceErase", READS(1, 2), MAKES(list_unerased)},
    {"SplitToSequence", READS(1, 2), MAKES(list_slices)},
    {"SequenceLength", READS(1, 1), .infer = length_infer, .run = length_run},
    {"SequenceAt", READS(2, 2), .infer = at_infer, .run = at_run},
    {"ConcatFromSequence", READS(1, 1), .infer = join_infer, .run = join_run},
    {0},
};
