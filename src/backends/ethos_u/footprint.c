/* Vela compresses weights to near the entropy of their codes. A scale for each channel costs
 * nothing by itself there, but it spreads every channel over all the codes. */
#include "backends/ethos_u/backend.h"
#include "backends/litert/backend.h"

static double compressed_bytes(const ptq_tflite_subgraph *subgraph, const ptq_tflite_operator *op)
{
    enum { BIAS_AND_SCALE = 10 }; /* for each channel, whether or not their scales differ */
    const ptq_tflite_tensor *weights = ptq_tflite_tensor_at(subgraph, op->inputs, 1);
    const ptq_shape shape = ptq_tflite_shape(weights);

    switch (op->code) {
    case TFL_CONV_2D:
    case TFL_FULLY_CONNECTED:
    case TFL_TRANSPOSE_CONV:
        return ptq_entropy_bytes(weights->data) + BIAS_AND_SCALE * (double)shape.dims[0];
    case TFL_DEPTHWISE_CONV_2D:
        return ptq_entropy_bytes(weights->data) + BIAS_AND_SCALE * (double)shape.dims[3];
    default:
        return (double)(weights->data.size +
                        ptq_tflite_tensor_at(subgraph, op->inputs, 0)->data.size);
    }
}

ptq_status ptq_ethos_u_footprint(const ptq_model *model, ptq_footprint *footprint, ptq_error *err)
{
    const ptq_tflite_subgraph *subgraph = model->graph->source;

    footprint->compiler = "Vela";
    for (size_t i = 0; i < subgraph->operators.count; i++)
        footprint->compressed_bytes += compressed_bytes(subgraph, &subgraph->operators.items[i]);
    return ptq_micro_footprint(model, footprint, err);
}
