/* Samples for a streaming model, some of whose inputs take the previous sample's outputs.
 *
 * The model runs through them once, in order, and each sample's state is kept in a temporary file.
 * From then on they are samples like any others, for any thread in any order. */
#ifndef PTQ_JOB_STREAM_H
#define PTQ_JOB_STREAM_H

#include "job/loaded.h"

/* As ptq_samples_open, for a spec whose graph is that of `model`. It follows `calibration.state`,
 * where that is set, and carries the KV cache of a decoder that takes text in steps. */
ptq_status ptq_stream_open(const ptq_samples_spec *spec, const ptq_options *options,
                           const ptq_loaded *model, const ptq_engine *engine, ptq_samples **samples,
                           ptq_error *err);

/* The inputs that the data feeds: all but the states and the constants. */
ptq_status ptq_stream_fed_inputs(const ptq_graph *graph, const ptq_options *options,
                                 ptq_arena *arena, ptq_values *inputs, ptq_error *err);

/* Open samples again, with the states that a packed, quantized model gives itself, so that its
 * errors build up as they will in use. NULL for samples without state. `samples` must outlive them.
 */
ptq_status ptq_stream_replay(const ptq_samples *samples, const ptq_runnable *quantized,
                             const ptq_engine *engine, ptq_samples **replayed, ptq_error *err);

/* For a trial's `state_sources`. */
const size_t *ptq_stream_sources(const ptq_samples *samples);

#endif
