/* Inputs that are the same in every sample, as calibration.constants gives them. */
#ifndef PTQ_DATA_CONSTANTS_H
#define PTQ_DATA_CONSTANTS_H

#include "config/options.h"
#include "graph/graph.h"

/* The last that names the input, or NULL. */
const ptq_constant_input *ptq_constant_of(const ptq_constant_inputs *constants,
                                          const ptq_value *input);

/* Checks that each constant fits one of `inputs`, and gives the others, of which there are some. */
ptq_status ptq_constants_bind(const ptq_constant_inputs *constants, const ptq_values *inputs,
                              ptq_arena *arena, ptq_values *others, ptq_error *err);

/* The inputs that the data feeds, with their tensors in one sample. */
typedef struct ptq_fed {
    const ptq_values *inputs;
    const ptq_tensor *tensors;
} ptq_fed;

/* Settles `shape`, which is that of an input that the data does not feed. A dynamic dimension is as
 * long as its namesake in the data, and without one it is 1. */
ptq_status ptq_shape_beside(const ptq_value *input, ptq_fed fed, ptq_shape *shape, ptq_error *err);

/* The tensor of a constant that was bound to `input`. */
ptq_status ptq_constant_fill(const ptq_constant_input *constant, const ptq_value *input,
                             ptq_fed fed, ptq_arena *arena, ptq_tensor *tensor, ptq_error *err);

#endif
