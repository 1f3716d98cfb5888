/* The one float pass over the samples. */
#ifndef PTQ_CALIBRATION_COLLECT_H
#define PTQ_CALIBRATION_COLLECT_H

#include "calibration/statistics.h"
#include "data/samples.h"
#include "exec/program.h"

/* Fills `statistics`, made for `graph`. `program` runs all of a fused copy of that graph. `skipped`
 * marks samples to leave out, and may be NULL. Of a shard it reads the share alone. Refuses
 * samples that are not finite, or that make the outputs overflow. */
ptq_status ptq_collect(ptq_statistics *statistics, const ptq_graph *graph,
                       const ptq_program *program, const ptq_samples *samples, const bool *skipped,
                       const ptq_engine *engine, ptq_error *err);

/* Fails where the statistics show every input to be constant. */
ptq_status ptq_refuse_constant_data(const ptq_statistics *statistics, const ptq_graph *graph,
                                    ptq_error *err);

#endif
