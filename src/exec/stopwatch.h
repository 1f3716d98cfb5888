#ifndef PTQ_EXEC_STOPWATCH_H
#define PTQ_EXEC_STOPWATCH_H

#include "exec/runner.h"

/* ptq_runner_run, which also gives the seconds that it took outside the tap. */
ptq_status ptq_runner_run_timed(ptq_runner *runner, const ptq_tensor *inputs, const ptq_tap *tap,
                                double *seconds, ptq_error *err);

/* Sorts the times. */
double ptq_median_seconds(double *seconds, size_t count);

#endif
