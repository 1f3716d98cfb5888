/* The search for a mix that is accurate enough. The measured noise only predicts that, so each mix
 * is tried on its written file, and each try corrects the prediction. */
#ifndef PTQ_SEARCH_SEARCH_H
#define PTQ_SEARCH_SEARCH_H

#include "search/mix.h"

typedef struct ptq_try {
    bool meets;  /* the requirements */
    bool passes; /* and their margins too */
    /* By each measure, how many times too much noise it has; 0 where that is not known. The caller
     * gives the room. */
    double *excess;
} ptq_try;

typedef struct ptq_search_task {
    const ptq_mix_problem *problem;
    const ptq_try *first_try; /* of the problem's tried mix, which did not pass */
    /* After a mix passes, a cheaper one is tried only if it saves this much of ptq_mix_cost. */
    double least_saving;
    ptq_status (*try_mix)(void *context, const ptq_mix *mix, ptq_try *result, ptq_error *err);
    void *context;
} ptq_search_task;

/* Its last try is the result: the cheapest mix that passed, or else the first that met the
 * requirements, or else the very first. */
ptq_status ptq_search_precision(const ptq_search_task *task, ptq_error *err);

#endif
