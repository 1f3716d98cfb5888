/* All the samples, taken through a graph a stretch at a time, in two copies side by side: the float
 * model, and its shadow, which computes in float on rounded weights and activations. */
#ifndef PTQ_QUANT_WALK_H
#define PTQ_QUANT_WALK_H

#include "calibration/padding.h"
#include "calibration/store.h"
#include "data/samples.h"
#include "quant/plan.h"

/* The calibration samples that solvers fit to, and then those that they only choose on. */
typedef struct ptq_split {
    const ptq_samples *samples;
    const size_t *indices;
    size_t fitted, held;
} ptq_split;

typedef enum ptq_lane { PTQ_FLOAT_LANE, PTQ_SHADOW_LANE, PTQ_LANES } ptq_lane;

typedef struct ptq_walk_stop {
    ptq_node *planned;          /* a layer of the plan's graph */
    ptq_node *nodes[PTQ_LANES]; /* its copies */
} ptq_walk_stop;

typedef struct ptq_model_walk {
    const ptq_plan *plan;
    const ptq_engine *engine;
    const ptq_split *split;
    ptq_lane lanes; /* how many run: without the shadow, 1 */
    ptq_arena arena;
    ptq_store store;
    ptq_padding padding;
    ptq_shelf **inputs; /* the model's own, kept to the end where they mark padding */
    ptq_graph *graphs[PTQ_LANES];
    PTQ_LIST(ptq_walk_stop) stops;  /* before each layer with rounded weights */
    ptq_shelf **shelves[PTQ_LANES]; /* by value id, for the values that are live */
    size_t next_stop[PTQ_LANES];
    size_t *last_stretch;         /* by value id: the last one that reads it */
    const ptq_qtype **rounded_to; /* by value id: what the shadow rounds it to, once computed */
    bool rounds_results;          /* any of them */
} ptq_model_walk;

/* Starts a walk that is zeroed but for `lanes`, and is to be freed whatever the status. */
ptq_status ptq_model_walk_start(ptq_model_walk *walk, const ptq_plan *plan, const ptq_split *split,
                                const ptq_engine *engine, ptq_error *err);
void ptq_model_walk_free(ptq_model_walk *walk);

/* Runs the nodes up to that stop. Stops are taken in order, and one may be passed over where its
 * layer takes the same input as the one before. */
ptq_status ptq_model_walk_to(ptq_model_walk *walk, size_t stop, ptq_error *err);

/* Takes the float lane alone past the stop just reached, as far as the next or the end, and has it
 * keep `value` from that stretch. */
ptq_status ptq_model_walk_ahead(ptq_model_walk *walk, const ptq_value *value, ptq_error *err);

/* Whether a tensor from before the stop just reached is still to be added to a later one. */
bool ptq_model_walk_has_shortcut(const ptq_model_walk *walk);

/* The input of the layer at the stop just reached, as that layer will see it. */
ptq_status ptq_model_walk_input(const ptq_model_walk *walk, size_t stop, ptq_lane lane,
                                size_t sample, ptq_arena *arena, ptq_tensor *input, ptq_error *err);

#endif
