#include "tensor/strided.h"

#include <string.h>

ptq_strides ptq_tensor_strides(const ptq_tensor *tensor)
{
    const ptq_shape *shape = &tensor->shape;
    const bool channels_last = tensor->layout == PTQ_CHANNELS_LAST;
    ptq_strides strides = {{[1] = 1}};
    int64_t step = channels_last ? shape->dims[1] : 1;

    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (channels_last && axis == 1)
            continue;
        strides.of[axis] = step;
        step *= shape->dims[axis];
    }
    return strides;
}

ptq_strides ptq_broadcast_strides(const ptq_tensor *tensor, const ptq_shape *shape)
{
    const ptq_strides own = ptq_tensor_strides(tensor);
    const int missing = shape->rank - tensor->shape.rank;
    ptq_strides strides = {{0}};

    for (int axis = 0; axis < tensor->shape.rank; axis++)
        strides.of[missing + axis] = tensor->shape.dims[axis] == 1 ? 0 : own.of[axis];
    return strides;
}

bool ptq_layouts_coincide(const ptq_shape *shape)
{
    return shape->rank < 3 || shape->dims[1] == 1 || ptq_shape_span(shape, 2, shape->rank) == 1;
}

/* The axes longer than 1, by rising stride. Returns how many there are. */
static int sort_axes(const ptq_shape *shape, const ptq_strides *strides, int *axes)
{
    int count = 0;

    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] == 1)
            continue;
        int at = count++;
        for (; at > 0 && strides->of[axes[at - 1]] > strides->of[axis]; at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return count;
}

ptq_walk ptq_walk_start(const ptq_shape *shape, const ptq_strides *views, int view_count)
{
    ptq_walk walk = {.done = ptq_shape_count(shape) == 0, .length = 1, .view_count = view_count};
    int axes[PTQ_MAX_RANK];
    const int axis_count = sort_axes(shape, &views[0], axes);
    int64_t *dim = &walk.length, *steps = walk.step;

    for (int view = 0; view < view_count; view++)
        steps[view] = axis_count ? views[view].of[axes[0]] : 1;
    for (int i = 0; i < axis_count; i++) {
        bool merges = true;

        for (int view = 0; view < view_count; view++)
            merges &= views[view].of[axes[i]] == steps[view] * *dim;
        if (!merges) {
            dim = &walk.dims[walk.outer_rank];
            steps = walk.strides[walk.outer_rank++];
            *dim = 1;
            for (int view = 0; view < view_count; view++)
                steps[view] = views[view].of[axes[i]];
        }
        *dim *= shape->dims[axes[i]];
    }
    return walk;
}

/* Columns taken together, which keeps a transpose's reads and writes in the cache. */
enum { TILE = 64 };

/* Two axes of a copy, with steps in elements. */
typedef struct plane {
    int64_t rows, columns;
    int64_t to_row, to_column, from_row, from_column;
} plane;

/* The compiler maps these to the registers of any architecture. */
typedef uint8_t byte_lanes __attribute__((vector_size(16)));
typedef uint32_t word_lanes __attribute__((vector_size(16)));

/* Interleaves two vectors of 1-byte or 4-byte elements into two others. */
static inline void interleave(byte_lanes *out, byte_lanes a, byte_lanes b, int64_t size)
{
    if (size == 4) {
        out[0] = (byte_lanes)__builtin_shufflevector((word_lanes)a, (word_lanes)b, 0, 4, 1, 5);
        out[1] = (byte_lanes)__builtin_shufflevector((word_lanes)a, (word_lanes)b, 2, 6, 3, 7);
        return;
    }
    out[0] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    out[1] =
        __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

/* A square of one vector each way, with steps in bytes. Each round of interleaving moves one bit of
 * an element's row number into its column number. */
static inline void transpose_square(uint8_t *to, int64_t to_step, const uint8_t *from,
                                    int64_t from_step, int64_t size)
{
    const int64_t side = (int64_t)sizeof(byte_lanes) / size, rounds = size == 4 ? 2 : 4;
    byte_lanes lines[2][sizeof(byte_lanes)];

#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++)
        memcpy(&lines[0][i], from + i * from_step, sizeof(byte_lanes));
#pragma GCC unroll 4
    for (int64_t round = 0; round < rounds; round++)
#pragma GCC unroll 8
        for (int64_t i = 0; i < side / 2; i++)
            interleave(&lines[1 - round % 2][2 * i], lines[round % 2][i],
                       lines[round % 2][i + side / 2], size);
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++)
        memcpy(to + i * to_step, &lines[0][i], sizeof(byte_lanes));
}

/* The last square each way overlaps the one before it. */
static inline void transpose_plane(uint8_t *to, const uint8_t *from, plane p, int64_t size)
{
    const int64_t side = (int64_t)sizeof(byte_lanes) / size;

    for (int64_t first = 0; first < p.columns; first += TILE)
        for (int64_t top = 0; top < p.rows; top += side)
            for (int64_t left = first; left < PTQ_MIN(first + TILE, p.columns); left += side) {
                const int64_t row = PTQ_MIN(top, p.rows - side);
                const int64_t column = PTQ_MIN(left, p.columns - side);

                transpose_square(to + (row * p.to_row + column) * size, p.to_row * size,
                                 from + (row + column * p.from_column) * size, p.from_column * size,
                                 size);
            }
}

/* An image's three planes of bytes become pixels. Each two are stored as eight bytes, of which the
 * next store overwrites the last two. Gives how many pixels it did. */
static int64_t interleave_colours(uint8_t *to, const uint8_t *from, plane p)
{
    typedef uint64_t pixel_pairs __attribute__((vector_size(16)));
    enum { RUN = sizeof(byte_lanes), COLOURS = 3 };
    int64_t done = 0;

    for (; done + RUN < p.columns; done += RUN) {
        byte_lanes colours[COLOURS], outer[2], middle[2], pixels[4];

        for (int c = 0; c < COLOURS; c++)
            memcpy(&colours[c], from + c * p.from_row + done, RUN);
        interleave(outer, colours[0], colours[2], 1);
        interleave(middle, colours[1], (byte_lanes){0}, 1);
        interleave(pixels, outer[0], middle[0], 1);
        interleave(pixels + 2, outer[1], middle[1], 1);
        for (int i = 0; i < 4; i++, to += 4 * COLOURS) {
            const pixel_pairs loose = (pixel_pairs)pixels[i];
            const pixel_pairs tight = (loose & 0xffffff) | (loose >> 8 & 0xffffff000000);

            memcpy(to, &(uint64_t){tight[0]}, sizeof(uint64_t));
            memcpy(to + 2 * COLOURS, &(uint64_t){tight[1]}, sizeof(uint64_t));
        }
    }
    return done;
}

/* Inlined for each constant `size`. */
__attribute__((always_inline)) static inline void copy_plane(uint8_t *to, const uint8_t *from,
                                                             plane p, int64_t size)
{
    if (p.to_column == 1 && p.from_column == 1) {
        for (int64_t row = 0; row < p.rows; row++)
            ptq_copy_run(to + row * p.to_row * size, from + row * p.from_row * size,
                         (size_t)(p.columns * size));
        return;
    }
    if ((size == 1 || size == 4) && p.to_column == 1 && p.from_row == 1 &&
        PTQ_MIN(p.rows, p.columns) * size >= (int64_t)sizeof(byte_lanes)) {
        transpose_plane(to, from, p, size);
        return;
    }
    const bool colours =
        size == 1 && p.rows == 3 && p.to_column == 3 && p.to_row == 1 && p.from_column == 1;
    for (int64_t first = colours ? interleave_colours(to, from, p) : 0; first < p.columns;
         first += TILE) {
        const int64_t end = PTQ_MIN(first + TILE, p.columns);

        for (int64_t row = 0; row < p.rows; row++)
            for (int64_t column = first; column < end; column++)
                memcpy(to + (row * p.to_row + column * p.to_column) * size,
                       from + (row * p.from_row + column * p.from_column) * size, size);
    }
}

/* Takes an outer axis out of the walk, to be looped over with the row: the one along which the
 * source is contiguous, or else the innermost. */
static plane take_plane(ptq_walk *walk)
{
    enum { SHORT_ROW = 8 };
    plane p = {1, walk->length, 0, walk->step[0], 0, walk->step[1]};
    int taken = 0;

    if (!walk->outer_rank)
        return p;
    for (int axis = 1; axis < walk->outer_rank; axis++)
        taken = walk->strides[axis][1] == 1 && p.from_column > 1 ? axis : taken;
    p.rows = walk->dims[taken];
    p.to_row = walk->strides[taken][0];
    p.from_row = walk->strides[taken][1];
    walk->dims[taken] = 1;
    if (p.columns < SHORT_ROW && p.rows > p.columns)
        return (plane){p.columns, p.rows, p.to_column, p.to_row, p.from_column, p.from_row};
    return p;
}

void ptq_copy_strided(void *to, const ptq_strides *to_strides, const void *from,
                      const ptq_strides *from_strides, const ptq_shape *shape, size_t element_size)
{
    ptq_walk walk = ptq_walk_start(shape, (ptq_strides[]){*to_strides, *from_strides}, 2);
    const plane p = take_plane(&walk);

    for (; !walk.done; ptq_walk_next(&walk)) {
        uint8_t *target = (uint8_t *)to + walk.offset[0] * (int64_t)element_size;
        const uint8_t *source = (const uint8_t *)from + walk.offset[1] * (int64_t)element_size;

        if (element_size == 1)
            copy_plane(target, source, p, 1);
        else if (element_size == 2)
            copy_plane(target, source, p, 2);
        else if (element_size == 4)
            copy_plane(target, source, p, 4);
        else
            copy_plane(target, source, p, 8);
    }
}

void ptq_tensor_copy(const ptq_tensor *to, const ptq_tensor *from)
{
    if (to->layout != from->layout) {
        const ptq_strides to_strides = ptq_tensor_strides(to);
        const ptq_strides from_strides = ptq_tensor_strides(from);

        ptq_copy_strided(to->data, &to_strides, from->data, &from_strides, &to->shape,
                         ptq_dtype_size(to->type));
    } else if (ptq_tensor_count(to)) {
        memcpy(to->data, from->data, ptq_tensor_bytes(to));
    }
}
