#include <ptq/estimator.h>

#include <math.h>
#include <stdlib.h>

struct ptq_estimator {
    double started;
    size_t done;
    /* In seconds from the start: when `done` was reached, and the latest estimate was made. */
    double reached, updated;
    double length; /* that estimate, of the whole stage; 0 before the first */
};

ptq_estimator *ptq_estimator_create(void)
{
    return calloc(1, sizeof(ptq_estimator));
}

void ptq_estimator_free(ptq_estimator *estimator)
{
    free(estimator);
}

void ptq_estimator_start(ptq_estimator *estimator, double now)
{
    if (estimator)
        *estimator = (ptq_estimator){.started = now};
}

/* It follows a change over a quarter of the time so far. Near the end it has less time for that. */
static void smooth(ptq_estimator *e, double elapsed, double length)
{
    const double span = fmin(elapsed, length - elapsed) / 4;
    const double weight = e->length && span > 0 ? -expm1((e->updated - elapsed) / span) : 1;

    e->length += weight * (length - e->length);
    e->updated = elapsed;
}

double ptq_estimator_update(ptq_estimator *estimator, double now, size_t done, size_t total)
{
    if (!estimator)
        return -1;

    const double elapsed = now - estimator->started;
    if (done != estimator->done) {
        estimator->done = done;
        estimator->reached = elapsed;
    }
    if (done >= total)
        return 0;
    if (!done || elapsed < 1)
        return -1;

    /* The step under way counts once it has taken longer than the mean. */
    const double step = fmax(estimator->reached / (double)done, elapsed / (double)(done + 1));
    smooth(estimator, elapsed, step * (double)total);

    const double least = 1e-3;
    return estimator->length - elapsed > least ? estimator->length - elapsed : -1;
}
