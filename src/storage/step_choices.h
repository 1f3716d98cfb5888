/* The steps that a block can store and that are worth a try, for rows that lie side by side. */
#ifndef PTQ_STORAGE_STEP_CHOICES_H
#define PTQ_STORAGE_STEP_CHOICES_H

#include "storage/grid.h"

enum { PTQ_MOST_STEP_CHOICES = 144 };

/* Where steps are multiples: the factors for each block of a row, which leave its weights some room
 * to move. */
void ptq_grid_factors(const ptq_grid *grid, const float *weights, size_t count,
                      ptq_affine *factors);

/* One block of each of `width` rows. */
typedef struct ptq_step_choices {
    size_t width;
    const float *mins, *maxes; /* of its weights */
    const ptq_affine *factors;
    bool thorough;
    float *scales, *offsets; /* a run of `width` for each choice */
} ptq_step_choices;

/* Fills in the choices and gives their number, which is a multiple of 4. */
size_t ptq_list_step_choices(const ptq_grid *grid, const ptq_step_choices *choices);

#endif
