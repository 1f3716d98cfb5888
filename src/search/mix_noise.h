/* Fills in the noise of a problem's options and tensors, by measuring their sensitivity. */
#ifndef PTQ_SEARCH_MIX_NOISE_H
#define PTQ_SEARCH_MIX_NOISE_H

#include "search/mix.h"
#include "search/sensitivity.h"

/* Of each activation that the plan rounds to 8 bits. The plan's graph is the problem's, and the
 * trial's reference. `task` lacks only its parts. */
ptq_status ptq_measure_activations(ptq_mix_problem *problem, const ptq_plan *plan,
                                   ptq_sensitivity_task task, const ptq_engine *engine,
                                   ptq_error *err);

/* Of each layer of a plan without static activations. The trial has the plan's graph and its
 * quantized model, or is NULL without samples. With a NULL `only`, which comes first, every option
 * gets the noise of its weights. Later plans give that of the options with those blocks, or else
 * add to the options that round their input so. */
ptq_status ptq_measure_weights(ptq_mix_problem *problem, const ptq_plan *plan,
                               const ptq_node_precision *only, ptq_sensitivity_task task,
                               const ptq_engine *engine, ptq_error *err);

/* Of the weights that the job gives each layer, for what fitting them will remove. */
void ptq_scale_weight_noise(ptq_mix_problem *problem, double share);

/* For a try that gave an output another length. Any noise may tip the rounding that decides it,
 * though few samples show that for each layer, so all that leads there counts as pure noise. */
ptq_status ptq_add_noise_of_lengths(ptq_mix_problem *problem, const ptq_plan *plan, ptq_error *err);

/* Last: gives all that rounds a little noise, since the measurement misses some, as in constants.
 */
void ptq_add_unseen_noise(ptq_mix_problem *problem);

#endif
