#include "plan/resident.h"

#include "calibration/statistics.h"
#include "graph/subgraphs.h"
#include "ops/layer.h"
#include "ops/streamed.h"
#include "ops/table.h"

/* For each weight: its codes in two candidates, or in the output and packed for the check. */
static const double code_bytes = 2.25;
enum { PROGRAM_BYTES = 24 << 20 }; /* with its libraries */

size_t ptq_resident_bytes(const ptq_graph *graph, bool is_checkpoint)
{
    size_t bytes = PROGRAM_BYTES, widest = 0;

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
        if (!graph->streams_weights || !ptq_product_can_stream(node))
            bytes += weights * sizeof(float);
    }
    return bytes + widest * sizeof(float); /* a layer is rounded from a float copy */
}
