/* Runs of the float model with some of the quantized model's parts beside it, or in its place. */
#ifndef PTQ_SEARCH_PARTIAL_RUN_H
#define PTQ_SEARCH_PARTIAL_RUN_H

#include "base/energy.h"
#include "calibration/activation_store.h"
#include "check/spread.h"
#include "exec/runner.h"
#include "search/parts.h"

/* One part on one sample. Clipping at a layer's result is in the spread, and not in the energy. */
typedef struct ptq_part_reading {
    ptq_energy energy;
    ptq_spread input, output;
} ptq_part_reading;

typedef struct ptq_partial_run {
    const ptq_runnable *reference;
    const ptq_parts *parts;
    const ptq_padding *padding;
    const ptq_tensor *inputs;
    size_t first, end; /* the parts that run */
    /* Either has a place for each part. With neither, their results replace the float model's. */
    ptq_part_reading *readings;
    ptq_activations *errors; /* a layer's result less the float model's */
    size_t *steps;           /* by value id: gets the runner's step that computes it, plus 1 */
    bool reruns;             /* as ptq_runner_rerun does, from the first step that the parts need */
} ptq_partial_run;

/* `runner` is of the reference, with taps that were never narrowed. It then has the outputs. */
ptq_status ptq_run_partly_quantized(const ptq_partial_run *partial, ptq_runner *runner,
                                    ptq_error *err);

#endif
