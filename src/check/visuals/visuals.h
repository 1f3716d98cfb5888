/* What the HTML report draws of the two models' outputs: the worst images, score against score, and
 * a stream's error over time. Threads cannot change it. */
#ifndef PTQ_CHECK_VISUALS_VISUALS_H
#define PTQ_CHECK_VISUALS_VISUALS_H

#include "check/compare.h"
#include "check/visuals/picture.h"
#include "check/visuals/score_grid.h"
#include "check/visuals/stream_trace.h"

typedef struct ptq_visuals {
    PTQ_LIST(ptq_picture) pictures; /* the worst first */
    PTQ_LIST(ptq_score_grid) score_grids;
    ptq_stream_traces traces;
} ptq_visuals;

/* As ptq_compare, for a trial that measures all figures. All of `visuals` is in `kept`. */
ptq_status ptq_compare_with_visuals(const ptq_trial *trial, const ptq_options *options,
                                    const ptq_engine *engine, ptq_arena *arena,
                                    ptq_comparison *comparison, ptq_arena *kept,
                                    ptq_visuals *visuals, ptq_error *err);

#endif
