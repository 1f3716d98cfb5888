/* Whether images come on the scale that a model was trained for. */
#ifndef PTQ_CHECK_PIXEL_SCALE_H
#define PTQ_CHECK_PIXEL_SCALE_H

#include "data/samples.h"
#include "exec/program.h"

typedef enum ptq_pixel_scale {
    PTQ_PIXELS_PLAUSIBLE, /* or there is no telling */
    PTQ_PIXELS_TOO_LARGE, /* 0 to 255, for a model that takes normalized ones */
    PTQ_PIXELS_TOO_SMALL, /* the other way round */
} ptq_pixel_scale;

/* Runs a few samples through the first convolution of a folded float graph. */
ptq_status ptq_pixel_scale_judge(const ptq_graph *graph, const ptq_samples *samples,
                                 const ptq_target *target, const ptq_engine *engine,
                                 ptq_pixel_scale *verdict, ptq_error *err);

#endif
