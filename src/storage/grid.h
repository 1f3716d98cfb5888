/* The values that a row of weights may take: (level - zero) * scale. */
#ifndef PTQ_STORAGE_GRID_H
#define PTQ_STORAGE_GRID_H

#include "kernels/integer.h"
#include "kernels/vector.h"
#include "storage/vector_codebook.h"
#include "tensor/tensor.h"

typedef struct ptq_grid {
    int min, max; /* the codes */
    /* A codebook: the level of each code from `min` on, rising, and but for E4M3 whole and within
     * int8. Such a grid is symmetric and has no pair limit or long blocks. NULL for a uniform grid,
     * whose codes are their own levels. */
    const float *levels;
    const ptq_vector_codebook *vectors; /* where neighbouring codes are not free of each other */
    size_t block;       /* the columns that share a scale; a row's last block may be short */
    bool asymmetric;    /* each block has a zero point too */
    bool pair_limit;    /* the codes of columns 2k and 2k + 1 add up to at most PTQ_PAIR_LIMIT */
    bool signed_scales; /* so the one code more that lies below 0 can serve either side */
    bool power_scales;  /* of two */
    bool is_e4m3;       /* its levels are that float's values */
    /* Where it is not 0: the one scale of E4M3 codes, or what each E4M3 scale multiplies. */
    float matrix_scale;
    bool searches_finely; /* for its steps; only for weights that have an importance */
    ptq_dtype scale_type; /* float16 or bfloat16, where scales must be exact in it */
    /* Where set, this block quantizes the steps themselves, and zero points need not be whole. */
    const struct ptq_gguf_block *joint;
    /* Where such a block has several scales, they are multiples of one factor, within these.
     * Offsets are minus a multiple of another, from 0 to the most. */
    int least_multiple, most_multiple;
} ptq_grid;

typedef struct ptq_grid_step {
    float scale, zero;
} ptq_grid_step;

/* The same step as real = level * scale + offset. */
typedef struct ptq_affine {
    float scale, offset;
} ptq_affine;

static inline ptq_affine ptq_step_affine(ptq_grid_step step)
{
    return (ptq_affine){step.scale, -step.zero * step.scale};
}

/* The step for one block. Few codes are worth a search, for the least squared error weighted by
 * `importance` (NULL: alike); with many, the step is the smallest that clips nothing. */
ptq_grid_step ptq_grid_fit(const ptq_grid *grid, const float *weights, const float *importance,
                           size_t count);

/* The same for each block of a row. `kernels` may be NULL, which is only slower. */
void ptq_grid_fit_row(const ptq_grid *grid, const float *weights, const float *importance,
                      size_t columns, const ptq_vector_kernels *kernels, ptq_grid_step *steps);

/* The nearest scale that the grid can store, with a magnitude from `least` up. */
float ptq_grid_storable(const ptq_grid *grid, float scale, float least);

/* The same for many scales, in place and with no least magnitude. */
void ptq_grid_make_storable(const ptq_grid *grid, float *scales, size_t count);

/* Moves the steps of a row to the nearest that a joint grid can store. */
void ptq_grid_join(const ptq_grid *grid, ptq_grid_step *steps, size_t count);

/* Tries the storable steps around those of one joint block, for the least weighted error. */
void ptq_grid_refine_joint(const ptq_grid *grid, const float *weights, const float *importance,
                           ptq_grid_step *steps);

/* The nearest finite float16 to a magnitude, from `least` up. With no branch, it vectorizes. */
static inline float ptq_round_to_half(float size, float least)
{
    typedef union {
        float real;
        uint32_t bits;
    } word;
    const word given = {size}, subnormal = {(size + 0.5F) - 0.5F};
    const uint32_t normal = (given.bits + 0xfff + (given.bits >> 13 & 1)) & ~0x1fffU;
    const uint32_t is_small = -(uint32_t)(size < 0x1p-14F);
    const word nearest = {.bits = (subnormal.bits & is_small) | (normal & ~is_small)};
    const float above = PTQ_MAX(nearest.real, least);

    return PTQ_MIN(above, PTQ_LARGEST_HALF);
}

static inline float ptq_grid_level(const ptq_grid *grid, int code)
{
    return grid->levels ? grid->levels[code - grid->min] : (float)code;
}

/* For a codebook: the code whose level is nearest to `steps`, a weight over its scale. */
int ptq_grid_search(const ptq_grid *grid, float steps);

/* The same for `count` weights, as their levels. May work in place. */
void ptq_grid_nearest_levels(const ptq_grid *grid, const float *steps, size_t count, float *levels);

/* For a grid with vectors: the nearest codes for whole runs. `importance` may be NULL. */
void ptq_grid_round_vectors(const ptq_grid *grid, const float *steps, const float *importance,
                            size_t count, int8_t *codes);

/* The neighbouring columns that must be rounded together. */
static inline size_t ptq_grid_run(const ptq_grid *grid)
{
    return grid->vectors ? grid->vectors->run : 1;
}

/* For a uniform grid: the code nearest to `steps`, which is a weight over its scale plus the zero
 * point, beside a `partner` that is rounded already. With no such partner, pass 0. */
static inline float ptq_grid_round(const ptq_grid *grid, float steps, float partner)
{
    const float limit = grid->pair_limit ? PTQ_PAIR_LIMIT : 2 * PTQ_PAIR_LIMIT;
    const float least = PTQ_MAX((float)grid->min, -limit - partner);
    const float most = PTQ_MIN((float)grid->max, limit - partner);

    steps = PTQ_MAX(steps, least);
    return ptq_round_small(PTQ_MIN(steps, most));
}

#endif
