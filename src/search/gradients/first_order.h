/* The noise that each layer's error gives the outputs, for all layers from the same backward
 * passes. To first order it is the mean square of the error's product with a random gradient. */
#ifndef PTQ_SEARCH_GRADIENTS_FIRST_ORDER_H
#define PTQ_SEARCH_GRADIENTS_FIRST_ORDER_H

#include "search/sensitivity.h"

/* Gives each part the sum of the outputs' noise, each as a share of its signal in the task's view.
 * That is 0 where first order does not hold or would save no time. The parts are layers. */
ptq_status ptq_predict_noise(const ptq_sensitivity_task *task, const ptq_engine *engine,
                             ptq_arena *arena, double **noise, ptq_error *err);

#endif
