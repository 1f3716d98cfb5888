/* Each score of the float model against the quantized model's, as a histogram of probabilities. */
#ifndef PTQ_CHECK_VISUALS_SCORE_GRID_H
#define PTQ_CHECK_VISUALS_SCORE_GRID_H

#include "check/detections/detector.h"
#include "check/metrics/metrics.h"

enum { PTQ_SCORE_BINS = 40 };

typedef struct ptq_score_grid {
    const char *output;
    double threshold;
    bool of_detections;
    uint64_t counts[PTQ_SCORE_BINS * PTQ_SCORE_BINS]; /* a row for each of the float model's bins */
} ptq_score_grid;

/* Where classes compete, each model's likeliest one counts, apart from the background. */
void ptq_score_grid_add(ptq_score_grid *grid, const ptq_output_pair *pair);

/* A detection without a partner has the score 0 in the other model. */
ptq_status ptq_score_grid_add_detections(ptq_score_grid *grid, const ptq_detector_run *run,
                                         ptq_arena *scratch, ptq_error *err);

#endif
