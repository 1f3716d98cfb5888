/* Errors inside a model: each tensor of the quantized graph against its namesake in the float one.
 * A few thousand values of each are compared in every sample. */
#ifndef PTQ_CHECK_PROBES_H
#define PTQ_CHECK_PROBES_H

#include "check/measure.h"
#include "graph/graph.h"

typedef struct ptq_probe {
    const ptq_qtype *type; /* NULL where the quantized graph has floats */
    size_t reference;      /* the id in the float graph */
} ptq_probe;

typedef struct ptq_probes {
    size_t reference_count, value_count;
    bool *watched;      /* by id in the float graph */
    ptq_probe **probes; /* by id in the quantized graph; NULL for a tensor that is not compared */
} ptq_probes;

/* Both graphs are fused. */
ptq_status ptq_probes_place(ptq_probes *probes, const ptq_graph *reference,
                            const ptq_graph *quantized, ptq_arena *arena, ptq_error *err);

/* One thread's readings. */
typedef struct ptq_readings {
    const ptq_probes *probes;
    size_t sample;
    struct ptq_excerpt *excerpts; /* of the float run, by id in its graph */
    ptq_measure *measures;        /* by id in the quantized graph */
    size_t *compared; /* likewise: the last sample, from 1. Of a loop only the first trip counts */
} ptq_readings;

ptq_status ptq_readings_create(ptq_readings *readings, const ptq_probes *probes, ptq_arena *arena,
                               ptq_error *err);

/* For each sample, first the float tensors and then the quantized ones. */
void ptq_readings_keep(ptq_readings *readings, const ptq_value *value, const ptq_tensor *tensor);
void ptq_readings_compare(ptq_readings *readings, const ptq_value *value, const ptq_tensor *tensor);

#endif
