/* What the float model gave during calibration for the samples that checks will use, so that it
 * need not run on them again. It only saves time: a sample that cannot be kept is simply absent. */
#ifndef PTQ_CALIBRATION_OUTPUT_CACHE_H
#define PTQ_CALIBRATION_OUTPUT_CACHE_H

#include "calibration/activation_store.h"
#include "calibration/excerpts.h"

/* One run of the float model. */
typedef struct ptq_float_run {
    const ptq_tensor *outputs;
    const ptq_excerpt *excerpts;
    double seconds;
} ptq_float_run;

/* A zeroed one holds nothing. Threads may keep and get different samples at once. */
typedef struct ptq_output_cache {
    ptq_watch watch;
    const size_t *samples;
    size_t excerpted; /* the first so many have excerpts, and the rest only small outputs */
    double *seconds;  /* for each of those; 0 until it is kept */
    ptq_activation_store store;
    size_t output_count;
    ptq_activations **activations; /* for each output, and last for the excerpts */
} ptq_output_cache;

/* For `count` samples, whose list it keeps. The caller then adds to the watch. */
ptq_status ptq_output_cache_start(ptq_output_cache *cache, const ptq_graph *graph,
                                  const size_t *samples, size_t count, size_t excerpted,
                                  ptq_arena *arena, ptq_error *err);
void ptq_output_cache_free(ptq_output_cache *cache);

/* These three take NULL. */
bool ptq_output_cache_wants_excerpts(const ptq_output_cache *cache, size_t sample);
bool ptq_output_cache_wants(const ptq_output_cache *cache, size_t sample);
bool ptq_output_cache_holds(const ptq_output_cache *cache, const size_t *samples, size_t count);

void ptq_output_cache_keep(ptq_output_cache *cache, size_t sample, const ptq_float_run *run);

/* A sample that it holds. What had gone to disk is read into `arena`. */
ptq_status ptq_output_cache_get(const ptq_output_cache *cache, size_t sample, bool with_excerpts,
                                ptq_arena *arena, ptq_float_run *run, ptq_error *err);

#endif
