/* Targets for the last layer of a branch: the outputs that make the shadow's sum of branch and
 * shortcut the float model's. */
#ifndef PTQ_QUANT_AIMING_H
#define PTQ_QUANT_AIMING_H

#include "quant/walk.h"

typedef struct ptq_aim {
    const ptq_layer *layer;
    const ptq_shelf *sums, *shortcuts; /* the float model's and the shadow's; NULL without a sum */
    float *bias;
} ptq_aim;

/* For the layer at the stop just reached. Where its output is added to an earlier tensor, this
 * takes the float lane ahead to that sum. */
ptq_status ptq_aim_find(ptq_model_walk *walk, const ptq_layer *layer, ptq_arena *arena,
                        ptq_aim *aim, ptq_error *err);

/* Some of one sample's tokens, with a row of the layer's inputs and of its outputs for each. */
typedef struct ptq_aimed_rows {
    size_t sample, count;
    const size_t *positions;
    float *inputs, *targets;
} ptq_aimed_rows;

/* Fills in the targets, and scales each pair of rows by how much its token counts. */
ptq_status ptq_aim_rows(const ptq_aim *aim, const ptq_aimed_rows *rows, ptq_arena *scratch,
                        ptq_error *err);

#endif
