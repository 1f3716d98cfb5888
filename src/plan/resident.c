#include "plan/resident.h"

#include "calibration/statistics.h"
#include "graph/subgraphs.h"
#include "ops/layer.h"
#include "ops/streamed.h"
#include "ops/table.h"

/* For each weight: its codes in two candidates, or in the output and packed for the check. */
static const double code_bytes = 2.25;
enum { MIB = 1 << 20, PROGRAM_BYTES = 24 * MIB };

ptq_resident ptq_resident_estimate(const ptq_graph *graph)
{
    /* Its weights, float or rounded, stay in files even while they are checked. */
    const bool is_checkpoint = graph->streams_weights;
    size_t bytes = PROGRAM_BYTES, streamable = 0, widest = 0;

    PTQ_EACH_NODE_DEEP (node, graph) {
        ptq_layer layer;

        bytes += is_checkpoint ? 0 : sizeof(ptq_tensor_stats);
        if (!is_checkpoint && ptq_table_find(node, &layer))
            bytes += layer.rows * layer.columns;
        if (!ptq_layer_find(node, &layer))
            continue;

        const size_t weights = layer.rows * layer.columns;
        widest = PTQ_MAX(widest, weights);
        if (!is_checkpoint)
            bytes += (size_t)(code_bytes * (double)weights);
        if (!ptq_product_can_stream(node))
            bytes += weights * sizeof(float);
        else if (!is_checkpoint)
            streamable += weights * sizeof(float);
    }
    bytes += widest * sizeof(float); /* a layer is rounded from a float copy */
    return (ptq_resident){ptq_divide_up(bytes, MIB), ptq_divide_up(streamable, MIB)};
}
