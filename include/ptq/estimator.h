/* The time that a stage has left, for a program that shows progress. The estimate goes by the mean
 * time of the steps so far, and is smoothed so that steps of unequal length do not make it jump.
 * Times are seconds on any clock of the caller's that never goes back. */
#ifndef PTQ_ESTIMATOR_H
#define PTQ_ESTIMATOR_H

#include <ptq/context.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_estimator ptq_estimator;

/* NULL when memory runs out. The other functions take that, and then give no estimate. */
ptq_estimator *ptq_estimator_create(void);

/* NULL is fine. */
void ptq_estimator_free(ptq_estimator *estimator);

/* Begins a stage, as when the progress callback's `done` is 0. */
void ptq_estimator_start(ptq_estimator *estimator, double now);

/* Gives the seconds left, or a negative number where that cannot be told: in the stage's first
 * second, before its first step ends, and once its last is overdue. Call it at every report of
 * progress, and as often as you like between them. */
double ptq_estimator_update(ptq_estimator *estimator, double now, size_t done, size_t total);

PTQ_END_PUBLIC

#endif
