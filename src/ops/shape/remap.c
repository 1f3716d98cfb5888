#include "ops/shape/remap.h"

#include <string.h>

static size_t positions_before(const ptq_shape *shape, int axis)
{
    size_t count = 0;

    while (axis-- > 0)
        count += (size_t)shape->dims[axis];
    return count;
}

void ptq_remap_reserve(ptq_call *call)
{
    const ptq_shape *shape = &call->out->shape;

    if (ptq_shape_valid(shape) && ptq_shape_count(shape))
        call->scratch_bytes = positions_before(shape, shape->rank) * sizeof(int64_t);
}

int64_t *ptq_remap_axis(ptq_remap *remap, const ptq_call *call, int axis)
{
    int64_t *sources = (int64_t *)call->scratch + positions_before(&call->out->shape, axis);

    remap->sources[axis] = sources;
    return sources;
}

int64_t ptq_wrap(int64_t position, int64_t length)
{
    return (position % length + length) % length;
}

int64_t ptq_reflect(int64_t position, int64_t length, bool repeats_ends)
{
    const int64_t period = PTQ_MAX(2 * (length - !repeats_ends), 1);
    const int64_t folded = ptq_wrap(position, period);

    return folded < length ? folded : period - folded - repeats_ends;
}

/* One axis of the output, in memory order, with steps in bytes. */
typedef struct level {
    int64_t length;
    const int64_t *sources;
    size_t to_step, from_step;
} level;

/* Below the innermost level, each position is one piece of memory on both sides. */
typedef struct plan {
    level levels[PTQ_MAX_RANK];
    const level *innermost;
    size_t element_size;
    const void *fill;
} plan;

static int64_t source_of(const level *axis, int64_t position)
{
    return axis->sources ? axis->sources[position] : position;
}

/* Inlined, so that a constant `size` needs no call to memcpy. */
static inline void copy_pieces(uint8_t *to, const uint8_t *from, const plan *p, size_t size)
{
    const level axis = *p->innermost;

    for (int64_t i = 0; i < axis.length; i++, to += size) {
        const int64_t source = source_of(&axis, i);

        if (source == PTQ_REMAP_FILL)
            ptq_fill(to, p->fill, p->element_size, size / p->element_size);
        else
            memcpy(to, from + (size_t)source * axis.from_step, size);
    }
}

static void copy_level(uint8_t *to, const uint8_t *from, const plan *p, const level *axis)
{
    const size_t size = axis->to_step;

    if (axis == p->innermost) {
        if (size == 1)
            copy_pieces(to, from, p, 1);
        else if (size == 4)
            copy_pieces(to, from, p, 4);
        else
            copy_pieces(to, from, p, size);
        return;
    }
    for (int64_t i = 0; i < axis->length; i++, to += size) {
        const int64_t source = source_of(axis, i);

        if (i && source == source_of(axis, i - 1))
            memcpy(to, to - size, size);
        else if (source == PTQ_REMAP_FILL)
            ptq_fill(to, p->fill, p->element_size, size / p->element_size);
        else
            copy_level(to, from + (size_t)source * axis->from_step, p, axis + 1);
    }
}

void ptq_remap_copy(const ptq_tensor *out, const ptq_tensor *in, const ptq_remap *remap)
{
    const ptq_strides to = ptq_tensor_strides(out), from = ptq_tensor_strides(in);
    const size_t size = ptq_dtype_size(out->type);
    plan p = {.element_size = size, .fill = &remap->fill};

    for (int depth = 0; depth < out->shape.rank; depth++) {
        const int axis = ptq_axis_at_depth(out, depth);

        p.levels[depth] = (level){out->shape.dims[axis], remap->sources[axis],
                                  (size_t)to.of[axis] * size, (size_t)from.of[axis] * size};
        if (remap->sources[axis] || to.of[axis] != from.of[axis])
            p.innermost = &p.levels[depth];
    }
    if (!ptq_tensor_count(in))
        ptq_fill(out->data, p.fill, size, ptq_tensor_count(out));
    else if (p.innermost)
        copy_level(out->data, in->data, &p, p.levels);
    else
        memcpy(out->data, in->data, ptq_tensor_bytes(out));
}
