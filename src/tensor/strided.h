/* Tensors as strided views: one loop serves transposes, slices, broadcasts and layouts. */
#ifndef PTQ_TENSOR_STRIDED_H
#define PTQ_TENSOR_STRIDED_H

#include "tensor/tensor.h"

#include <string.h>

/* Steps between neighbours along each axis, in elements. 0 repeats; a negative one reverses. */
typedef struct ptq_strides {
    int64_t of[PTQ_MAX_RANK];
} ptq_strides;

ptq_strides ptq_tensor_strides(const ptq_tensor *tensor);

/* The strides that stretch `tensor` over `shape`, which it must broadcast to. */
ptq_strides ptq_broadcast_strides(const ptq_tensor *tensor, const ptq_shape *shape);

/* Whether both layouts put this shape's elements in the same order. */
bool ptq_layouts_coincide(const ptq_shape *shape);

enum { PTQ_WALK_VIEWS = 4 };

/* Visits several views of one shape together, a row at a time, in the memory order of the first.
 * Axes that are contiguous in every view are merged, so rows are as long as they can be:
 *
 *     for (ptq_walk w = ptq_walk_start(&shape, views, 2); !w.done; ptq_walk_next(&w))
 *         for (int64_t i = 0; i < w.length; i++)
 *             to[w.offset[0] + i * w.step[0]] = from[w.offset[1] + i * w.step[1]];
 */
typedef struct ptq_walk {
    bool done;
    int64_t length;
    int64_t offset[PTQ_WALK_VIEWS], step[PTQ_WALK_VIEWS];

    int view_count, outer_rank; /* the outer axes, innermost first */
    int64_t dims[PTQ_MAX_RANK], index[PTQ_MAX_RANK], strides[PTQ_MAX_RANK][PTQ_WALK_VIEWS];
} ptq_walk;

ptq_walk ptq_walk_start(const ptq_shape *shape, const ptq_strides *views, int view_count);

static inline void ptq_walk_next(ptq_walk *walk)
{
    for (int axis = 0; axis < walk->outer_rank; axis++) {
        const bool wraps = ++walk->index[axis] == walk->dims[axis];
        const int64_t move = wraps ? 1 - walk->dims[axis] : 1;

        for (int view = 0; view < PTQ_WALK_VIEWS; view++)
            walk->offset[view] += move * walk->strides[axis][view];
        if (!wraps)
            return;
        walk->index[axis] = 0;
    }
    walk->done = true;
}

/* Copies elements of 1, 2, 4 or 8 bytes. `to` and `from` point at the views' first elements. */
void ptq_copy_strided(void *to, const ptq_strides *to_strides, const void *from,
                      const ptq_strides *from_strides, const ptq_shape *shape, size_t element_size);

/* Copies between tensors of one type and shape, in any layouts. */
void ptq_tensor_copy(const ptq_tensor *to, const ptq_tensor *from);

/* As memcpy, whose call costs more than a short run does. The last piece overlaps the one before.
 */
static inline void ptq_copy_run(void *to, const void *from, size_t bytes)
{
    enum { PIECE = 16, LONGEST = 256 };

    if (bytes < PIECE || bytes > LONGEST) {
        memcpy(to, from, bytes);
        return;
    }
    for (size_t done = 0; done < bytes; done += PIECE) {
        const size_t at = PTQ_MIN(done, bytes - PIECE);

        memcpy((char *)to + at, (const char *)from + at, PIECE);
    }
}

#endif
