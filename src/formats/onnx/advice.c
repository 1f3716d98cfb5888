/* What to do about the operators that we lack, where there is something better than to go without.
 */
#include "formats/onnx/upgrade.h"

#include <string.h>

#define SAVE_EXTENDED                                                                              \
    "ONNX Runtime has laid this model out for one machine, so quantize the file that it was made " \
    "from, or one saved with the level ORT_ENABLE_EXTENDED"
#define QUANTIZE_THE_PARTS \
    "quantize the encoder and the decoder as files of their own, and add the search to those"

static const struct {
    const char *start, *advice;
} remedies[] = {
    {"com.microsoft.nchwc.", SAVE_EXTENDED},
    {"com.ms.internal.nhwc.", SAVE_EXTENDED},
    {"com.microsoft.NhwcMaxPool", SAVE_EXTENDED},
    {"com.microsoft.EPContext",
     "it holds a compiled model, so quantize the file that it was made from"},
    {"com.microsoft.BeamSearch", QUANTIZE_THE_PARTS},
    {"com.microsoft.WhisperBeamSearch", QUANTIZE_THE_PARTS},
    {"com.microsoft.GreedySearch", QUANTIZE_THE_PARTS},
    {"com.microsoft.Sampling", QUANTIZE_THE_PARTS},
    {"ai.onnx.ml.ZipMap", "convert the model with the option zipmap: False"},
    {"ai.onnx.ml.Linear",
     "no runtime has it on integers, so export the layer as a MatMul or a Gemm"},
    {"ai.onnx.ml.SVM", "no runtime has it on integers, so keep the model as it is"},
    {"ai.onnx.ml.TreeEnsemble", "trees have no weights to quantize, so keep the model as it is"},
    {"SequenceMap", "write it as a Loop, as onnx.inliner.inline_selected_functions does"},
};

void ptq_onnx_advise(ptq_graph *graph)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        for (size_t i = 0; i < PTQ_COUNT(remedies); i++)
            if (strncmp(node->op, remedies[i].start, strlen(remedies[i].start)) == 0)
                node->advice = remedies[i].advice;
}
