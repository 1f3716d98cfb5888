#include "exec/stopwatch.h"

#include <stdlib.h>

typedef struct stopwatch {
    const ptq_tap *tap;
    double paused;
} stopwatch;

static ptq_status pause_for_tap(void *user, const ptq_node *node, const ptq_tensor *outputs,
                                ptq_error *err)
{
    stopwatch *watch = user;
    const double start = ptq_seconds();
    const ptq_status status = watch->tap->after_node(watch->tap->user, node, outputs, err);

    watch->paused += ptq_seconds() - start;
    return status;
}

static void pause_for_tile(void *user, const ptq_value *value, const ptq_tensor *tensor,
                           size_t ready)
{
    stopwatch *watch = user;
    const double start = ptq_seconds();

    watch->tap->after_tile(watch->tap->user, value, tensor, ready);
    watch->paused += ptq_seconds() - start;
}

ptq_status ptq_runner_run_timed(ptq_runner *runner, const ptq_tensor *inputs, const ptq_tap *tap,
                                double *seconds, ptq_error *err)
{
    stopwatch watch = {tap, 0};
    const ptq_tap pausing = {pause_for_tap, &watch, tap->after_tile ? pause_for_tile : NULL};
    const double start = ptq_seconds();
    const ptq_status status = ptq_runner_run(runner, inputs, &pausing, err);

    *seconds = ptq_seconds() - start - watch.paused;
    return status;
}

static int rising(const void *a, const void *b)
{
    const double first = *(const double *)a, second = *(const double *)b;

    return (first > second) - (first < second);
}

double ptq_median_seconds(double *seconds, size_t count)
{
    qsort(seconds, count, sizeof *seconds, rising);
    return seconds[count / 2];
}
