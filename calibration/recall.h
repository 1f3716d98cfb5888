/* What the float model gave during calibration for the samples that checks will use, so that it
 * need not run on them again. It only saves time: a sample that cannot be kept is simply absent. */
#ifndef PTQ_CALIBRATION_RECALL_H
#define PTQ_CALIBRATION_RECALL_H

#include "calibration/excerpts.h"
#include "calibration/store.h"

/* One run of the float model. */
typedef struct ptq_float_run {
    const ptq_tensor *outputs;
    const ptq_excerpt *excerpts;
    double seconds;
} ptq_float_run;

/* A zeroed one holds nothing. Threads may keep and get different samples at once. */
typedef struct ptq_recall {
    ptq_watch watch;
    const size_t *samples;
    double *seconds; /* for each of those; 0 until it is kept */
    ptq_store store;
    size_t output_count;
    ptq_shelf **shelves; /* for each output, and last for the excerpts */
} ptq_recall;

/* For `count` samples, whose list it keeps. The caller then adds to the watch. */
ptq_status ptq_recall_start(ptq_recall *recall, const ptq_graph *graph, const size_t *samples,
                            size_t count, ptq_arena *arena, ptq_error *err);
void ptq_recall_free(ptq_recall *recall);

/* These two take NULL. */
bool ptq_recall_wants(const ptq_recall *recall, size_t sample);
bool ptq_recall_holds(const ptq_recall *recall, const size_t *samples, size_t count);

void ptq_recall_keep(ptq_recall *recall, size_t sample, const ptq_float_run *run);

/* A sample that it holds. What had gone to disk is read into `arena`. */
ptq_status ptq_recall_get(const ptq_recall *recall, size_t sample, ptq_arena *arena,
                          ptq_float_run *run, ptq_error *err);

#endif
