/* A sample of a site's inputs and weights, and the noise that a change of basis would leave. */
#ifndef PTQ_METHODS_AWQ_SURVEY_H
#define PTQ_METHODS_AWQ_SURVEY_H

#include "methods/awq/awq.h"

/* Set the first four. */
typedef struct ptq_survey {
    const ptq_plan *plan;
    const ptq_site *site;
    ptq_site_inputs inputs;
    size_t width;
    size_t rotation; /* that all its numbers have had */
    float *weights[PTQ_MOST_ROUNDED_TOGETHER], *column_energies[PTQ_MOST_ROUNDED_TOGETHER];
    float *energies;                           /* of the inputs */
    float *weight_energies;                    /* over all the readers */
    double signals[PTQ_MOST_ROUNDED_TOGETHER]; /* what each reader's noise is a share of */
} ptq_survey;

/* First without a rotation, and then perhaps with one. */
ptq_status ptq_survey_take(ptq_survey *v, size_t rotation, ptq_arena *arena, ptq_error *err);

static inline size_t ptq_surveyed_rows(const ptq_layer *layer)
{
    return PTQ_MIN(layer->rows, 256);
}

float ptq_geometric_mean(const float *values, size_t count);

/* From the steps that the blocks of weights need, and those of the blocks in which the runtime
 * rounds the input. The change has no rotation of its own. */
ptq_status ptq_noise_of_steps(const ptq_survey *v, ptq_basis_change change, ptq_arena *scratch,
                              double *noise, ptq_error *err);

/* From an excerpt of the first reader that GPTQ rounds. It needs rows of inputs. */
ptq_status ptq_noise_after_fit(const ptq_survey *v, ptq_basis_change change,
                               const ptq_engine *engine, ptq_arena *scratch, double *noise,
                               ptq_error *err);

#endif
