/* Runs all the samples from one layer to the next, in two copies of the graph: the float model, and
 * a fake-quantized copy that computes in float on rounded weights and activations. */
#ifndef PTQ_METHODS_SEQUENTIAL_LAYER_PASS_H
#define PTQ_METHODS_SEQUENTIAL_LAYER_PASS_H

#include "calibration/activation_store.h"
#include "calibration/padding.h"
#include "data/samples.h"
#include "plan/plan.h"

/* The calibration samples that solvers fit to, and then those that they only choose on. */
typedef struct ptq_split {
    const ptq_samples *samples;
    const size_t *indices;
    size_t fitted, held;
    const struct ptq_output_view *views; /* of a graph's outputs, where gradients are taken */
} ptq_split;

typedef enum ptq_model_copy { PTQ_FLOAT_COPY, PTQ_FAKE_QUANT_COPY, PTQ_COPIES } ptq_model_copy;

typedef struct ptq_pass_layer {
    ptq_node *planned;           /* a layer of the plan's graph */
    ptq_node *nodes[PTQ_COPIES]; /* its copies */
    bool finished;               /* along with an earlier one */
} ptq_pass_layer;

typedef struct ptq_layer_pass {
    const ptq_plan *plan;
    const ptq_engine *engine;
    const ptq_split *split;
    ptq_model_copy copies; /* how many run: without the fake-quantized copy, 1 */
    bool takes_head;       /* a layer that is planned as a table is among `layers` too */
    /* It starts without samples, and compresses the tensors that the plan rounds to 8 bits. */
    bool is_light;
    double share; /* of the samples, that have joined it */
    /* As in ptq_loss_weights; NULL where all tokens count alike. */
    struct ptq_token_weights *const *token_weights;
    ptq_arena arena;
    ptq_activation_store store;
    ptq_padding padding;
    ptq_activations **inputs; /* the model's own, kept to the end where they mark padding */
    ptq_graph *graphs[PTQ_COPIES];
    PTQ_LIST(ptq_pass_layer) layers;           /* those with weights to round */
    ptq_activations **activations[PTQ_COPIES]; /* by value id, for the values that are live */
    PTQ_LIST(size_t) live[PTQ_COPIES];         /* the ids of those */
    size_t next_layer[PTQ_COPIES];
    size_t *last_segment;         /* by value id: the last one that reads it */
    const ptq_qtype **rounded_to; /* by value id: its type in the fake-quantized copy */
    bool *is_rounded;             /* by value id: whether it has such a type */
} ptq_layer_pass;

/* Starts a pass that is zeroed but for `copies`, `takes_head` and `is_light`, and is to be freed
 * whatever the status. */
ptq_status ptq_layer_pass_start(ptq_layer_pass *pass, const ptq_plan *plan, const ptq_split *split,
                                const ptq_engine *engine, ptq_error *err);
void ptq_layer_pass_free(ptq_layer_pass *pass);

/* Runs the nodes before layer `index`. Indices must rise, and one may be skipped where its layer
 * takes the same input as the one before. */
ptq_status ptq_layer_pass_to(ptq_layer_pass *pass, size_t index, ptq_error *err);

/* Raises the share of the samples. The new ones run from the start to the layer just reached, so
 * the copies must still have the weights of all the layers before it. */
ptq_status ptq_layer_pass_admit(ptq_layer_pass *pass, double share, ptq_error *err);

/* Any share has an even spread of the fitted samples, and of the held ones. */
bool ptq_layer_pass_has_sample(const ptq_layer_pass *pass, size_t sample);

/* Takes the float copy alone past the layer just reached, as far as the next or the end, and has it
 * keep `value` from that segment. */
ptq_status ptq_layer_pass_ahead(ptq_layer_pass *pass, const ptq_value *value, ptq_error *err);

/* Whether a tensor from before the layer just reached is still to be added to a later one. */
bool ptq_layer_pass_has_shortcut(const ptq_layer_pass *pass);

/* The input of the layer just reached, as that layer will see it. */
ptq_status ptq_layer_pass_input(const ptq_layer_pass *pass, size_t index, ptq_model_copy copy,
                                size_t sample, ptq_arena *arena, ptq_tensor *input, ptq_error *err);

#endif
