/* A copy that picks positions along each axis: it pads, tiles, gathers and resizes. */
#ifndef PTQ_OPS_SHAPE_REMAP_H
#define PTQ_OPS_SHAPE_REMAP_H

#include "ops/shape/moving.h"

enum { PTQ_REMAP_FILL = -1 };

typedef struct ptq_remap {
    /* For each position on an axis of the output, one on the input's, or PTQ_REMAP_FILL. NULL
     * where the axis is copied as it is. */
    const int64_t *sources[PTQ_MAX_RANK];
    uint64_t fill; /* one element, in its first bytes */
} ptq_remap;

/* For `infer`: asks for scratch that holds the sources of every axis of output 0. */
void ptq_remap_reserve(ptq_call *call);

/* For `run`: makes that scratch the sources of `axis`, for the caller to fill in. */
int64_t *ptq_remap_axis(ptq_remap *remap, const ptq_call *call, int axis);

/* Positions beyond an axis of `length`, brought back by repeating it or by mirroring it. */
int64_t ptq_wrap(int64_t position, int64_t length);
int64_t ptq_reflect(int64_t position, int64_t length, bool repeats_ends);

/* The tensors share a type and a rank, in any layouts. `out` is not empty. */
void ptq_remap_copy(const ptq_tensor *out, const ptq_tensor *in, const ptq_remap *remap);

#endif
