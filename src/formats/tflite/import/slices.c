/* SLICE, STRIDED_SLICE and REVERSE_V2. Nodes work out the bounds that are not constants. */
#include "formats/tflite/import/importing.h"

typedef struct list {
    int64_t items[PTQ_MAX_RANK];
    size_t count;
} list;

static bool read_list(ptq_importing *im, size_t slot, list *read)
{
    return ptq_import_read_ints(im, slot, read->items, PTQ_MAX_RANK, &read->count);
}

static void append(list *to, int64_t item)
{
    to->items[to->count++] = item;
}

static ptq_value *constant(ptq_importing *im, const list *items)
{
    return ptq_import_list(im, items->items, items->count);
}

static ptq_value *wide_operand(ptq_importing *im, size_t slot)
{
    return ptq_import_cast_to(im, PTQ_TFLITE_ADAPTER, ptq_import_operand(im, slot), PTQ_I64);
}

/* A size of -1 reaches to the end. */
static ptq_value *slice_ends(ptq_importing *im)
{
    list begin = {0}, ends = {0};

    if (read_list(im, 1, &begin) && read_list(im, 2, &ends)) {
        for (size_t i = 0; i < ends.count; i++)
            ends.items[i] = ends.items[i] < 0 ? INT32_MAX : begin.items[i] + ends.items[i];
        return constant(im, &ends);
    }
    ptq_value *starts = wide_operand(im, 1), *sizes = wide_operand(im, 2);
    ptq_value *sums = ptq_import_adapter(im, "Add", PTQ_VALUES(starts, sizes));
    ptq_value *open =
        ptq_import_adapter(im, "Less", PTQ_VALUES(sizes, ptq_import_scalar(im, PTQ_I64, 0)));
    return ptq_import_adapter(im, "Where",
                              PTQ_VALUES(open, ptq_import_scalar(im, PTQ_I64, INT32_MAX), sums));
}

void ptq_import_slice(ptq_importing *im)
{
    ptq_value *input = ptq_import_operand(im, 0), *starts = ptq_import_operand(im, 1);

    ptq_import_result(im, 0, ptq_import_principal(im, PTQ_VALUES(input, starts, slice_ends(im))));
}

void ptq_import_reverse(ptq_importing *im)
{
    list axes = {0}, back = {0}, ends = {0};

    if (!read_list(im, 1, &axes)) {
        ptq_import_opaque(im);
        return;
    }
    for (size_t i = 0; i < axes.count; i++) {
        append(&back, -1);
        append(&ends, INT32_MIN);
    }
    ptq_value *inputs[5] = {ptq_import_operand(im, 0)};
    inputs[1] = inputs[4] = constant(im, &back); /* from the last, in steps of -1 */
    inputs[2] = constant(im, &ends);
    inputs[3] = constant(im, &axes);
    ptq_import_result(im, 0, ptq_import_principal(im, inputs, PTQ_COUNT(inputs)));
}

/* The entries of a strided slice that cut an axis, and the axes that it removes and adds. */
typedef struct cuts {
    list entries, axes, steps;
    list removed, added;
} cuts;

static bool in_mask(const ptq_importing *im, size_t mask_field, int64_t entry)
{
    return (uint32_t)ptq_tflite_int(im->op, mask_field, 0) >> entry & 1;
}

/* Axes after an ellipsis are counted from the end, so the input's rank is not needed. */
static cuts find_cuts(const ptq_importing *im, const list *strides)
{
    const int64_t count = (int64_t)strides->count;
    int64_t axis = 0, result_axis = 0;
    cuts found = {0};

    for (int64_t entry = 0; entry < count; entry++) {
        if (in_mask(im, TFL_SLICE_ELLIPSIS_MASK, entry)) {
            axis = result_axis = 0;
            for (int64_t later = entry + 1; later < count; later++) {
                const bool adds = in_mask(im, TFL_SLICE_NEW_AXIS_MASK, later);

                axis -= !adds;
                result_axis -= adds || !in_mask(im, TFL_SLICE_SHRINK_MASK, later);
            }
        } else if (in_mask(im, TFL_SLICE_NEW_AXIS_MASK, entry)) {
            append(&found.added, result_axis++);
        } else {
            const bool shrinks = in_mask(im, TFL_SLICE_SHRINK_MASK, entry);

            if (shrinks)
                append(&found.removed, axis);
            result_axis += !shrinks;
            append(&found.entries, entry);
            append(&found.axes, axis++);
            append(&found.steps, shrinks ? 1 : strides->items[entry]);
        }
    }
    return found;
}

/* Each cut's bound as `factor` * operand + `offset`: a masked one is the end of the axis. */
static ptq_value *masked_bounds(ptq_importing *im, const cuts *c, size_t slot, size_t mask_field)
{
    list given = {0}, factors = {0}, offsets = {0};
    const bool is_constant = read_list(im, slot, &given);

    for (size_t i = 0; i < c->entries.count; i++) {
        const int64_t entry = c->entries.items[i];
        const bool at_front = (c->steps.items[i] > 0) == (mask_field == TFL_SLICE_BEGIN_MASK);
        const bool masked = in_mask(im, mask_field, entry);

        append(&factors, !masked);
        append(&offsets, !masked ? given.items[entry] : at_front ? INT32_MIN : INT32_MAX);
    }
    if (is_constant)
        return constant(im, &offsets);
    ptq_value *bounds = wide_operand(im, slot);
    bounds = ptq_import_adapter(im, "Gather", PTQ_VALUES(bounds, constant(im, &c->entries)));
    bounds = ptq_import_adapter(im, "Mul", PTQ_VALUES(bounds, constant(im, &factors)));
    return ptq_import_adapter(im, "Add", PTQ_VALUES(bounds, constant(im, &offsets)));
}

/* A removed axis keeps the one element at its start, whatever its end says. */
static void fix_removed_ends(const ptq_importing *im, const cuts *c, const ptq_value *starts,
                             const ptq_value *ends)
{
    if (im->status || !starts->constant || !ends->constant)
        return;
    for (size_t i = 0; i < c->entries.count; i++) {
        const int64_t start = ptq_tensor_int(starts->constant, i);
        const int64_t next = start == INT32_MIN ? 1 : start == -1 ? INT32_MAX : start + 1;

        if (in_mask(im, TFL_SLICE_SHRINK_MASK, c->entries.items[i]))
            ((int64_t *)ends->constant->data)[i] = next;
    }
}

static ptq_value *adapt_axes(ptq_importing *im, const char *op, ptq_value *value, const list *axes)
{
    if (!axes->count)
        return value;
    value = ptq_import_rounded(im, value, ptq_import_result_tensor(im, 0));
    return ptq_import_adapter(im, op, PTQ_VALUES(value, constant(im, axes)));
}

void ptq_import_strided_slice(ptq_importing *im)
{
    list strides = {0};

    if (!read_list(im, 3, &strides) || ptq_tflite_byte(im->op, TFL_SLICE_END_IS_OFFSET)) {
        ptq_import_opaque(im);
        return;
    }
    const cuts c = find_cuts(im, &strides);
    ptq_value *input = ptq_import_operand(im, 0);
    ptq_value *starts = masked_bounds(im, &c, 1, TFL_SLICE_BEGIN_MASK);
    ptq_value *ends = masked_bounds(im, &c, 2, TFL_SLICE_END_MASK);

    /* Computed bounds of a removed axis are taken at their word; Squeeze fails if they lie. */
    fix_removed_ends(im, &c, starts, ends);
    ptq_value *axes = constant(im, &c.axes), *steps = constant(im, &c.steps);
    ptq_value *part = ptq_import_principal(im, PTQ_VALUES(input, starts, ends, axes, steps));
    part = adapt_axes(im, "Squeeze", part, &c.removed);
    ptq_import_result(im, 0, adapt_axes(im, "Unsqueeze", part, &c.added));
}
