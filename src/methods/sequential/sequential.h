/* The higher efforts' rounding: layer by layer, each making up for the errors before it. */
#ifndef PTQ_METHODS_SEQUENTIAL_SEQUENTIAL_H
#define PTQ_METHODS_SEQUENTIAL_SEQUENTIAL_H

#include "methods/curvature/loss_weights.h"
#include "methods/gptq/footprint.h"
#include "methods/rounding.h"
#include "methods/sequential/layer_pass.h"
#include "plan/weight_cache.h"

/* Enough for the few choices of a brief or a light search. */
enum { PTQ_BRIEF_HELD_ROWS = 256 };

typedef struct ptq_fitting {
    ptq_rounding_method *method;
    bool refits; /* to undo the errors of the layers before; otherwise each sees float inputs */
    ptq_breadth breadth; /* of the searches, and of the rows that they see */
    /* For a decoder, which normalizes the residual stream before it reads it. A branch's last layer
     * is fitted to give the float model's stream, with errors relative to each token's norm. The
     * head is fitted too, even where it shares the embedding's weights. */
    bool decoder;
    bool weighs_by_loss;            /* which takes a backward pass over the samples */
    ptq_weight_cache *weight_cache; /* may be NULL */
} ptq_fitting;

/* Fits each layer's weights and bias to its inputs. A layer whose weights are shared, or that has
 * too many inputs or too few rows, keeps the weights that it has. What `memory_mib` costs the
 * fit goes into the plan's `savings`. */
ptq_status ptq_plan_sequentially(ptq_plan *plan, const ptq_split *split, ptq_fitting fitting,
                                 const ptq_engine *engine, ptq_error *err);

/* Whether much of its error comes from integers of 4 bits or fewer. */
bool ptq_plan_is_coarse(const ptq_plan *plan);

/* For the layer's inputs; 0 unless its weights are an embedding too. */
float ptq_own_error_share(const ptq_plan *plan, const ptq_node *node);

/* Over all the samples, the held ones too. */
size_t ptq_rows_wanted(const ptq_layer *layer, ptq_fitting fitting);

/* For each layer of a light pass: the share of the samples to fit it to, which never falls. */
ptq_status ptq_sample_shares(const ptq_layer_pass *pass, ptq_fitting fitting, ptq_arena *arena,
                             double **shares, ptq_error *err);

/* Of the layers that share the input which the pass has reached. */
ptq_status ptq_layer_sizes(const ptq_layer_pass *pass, const ptq_readers *layers,
                           ptq_fitting fitting, ptq_arena *scratch, ptq_gptq_sizes *sizes,
                           ptq_error *err);

/* For the layer that the pass has reached, in `arena`. Leaves `has_bias` and `many_outputs` to the
 * caller. May take the float copy ahead. */
ptq_status ptq_gather_in_form(ptq_layer_pass *pass, size_t index, const ptq_layer *layer,
                              ptq_fitting fitting, ptq_gptq_form form, ptq_arena *arena,
                              ptq_layer_inputs *layer_inputs, ptq_error *err);

/* For a caller that makes copies of the rows, they get one in so many of a layer's bytes. */
enum { PTQ_SHARE_OF_COPIED_ROWS = 4 };

/* The same in one part, and within that share. */
ptq_status ptq_gather_layer_inputs(ptq_layer_pass *pass, size_t index, const ptq_layer *layer,
                                   ptq_fitting fitting, ptq_arena *arena,
                                   ptq_layer_inputs *layer_inputs, ptq_error *err);

#endif
