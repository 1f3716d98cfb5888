/* What an output is for: as the config says, or else from the graph, its name and its values. */
#ifndef PTQ_CHECK_KINDS_OUTPUT_KINDS_H
#define PTQ_CHECK_KINDS_OUTPUT_KINDS_H

#include "check/decisions.h"
#include "graph/graph.h"

/* What the float model shows of one output. Its statistics show shapes and extremes, but no data.
 */
typedef struct ptq_output_evidence {
    const ptq_value *value;
    const ptq_tensor *inputs; /* of the first sample */
    size_t input_count;
    PTQ_LIST(ptq_tensor) samples; /* plain float32, with NaN for padding; at least one */
    float low, high;              /* the extremes, where the samples have no data */
    bool predicts_tokens, is_state;
} ptq_output_evidence;

/* Fails where the setting does not suit the output. */
ptq_status ptq_output_view_find(const ptq_output_evidence *evidence,
                                const ptq_output_setting *setting, ptq_output_view *view,
                                ptq_error *err);

#endif
