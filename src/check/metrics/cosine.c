/* The cosine similarity of all the samples' values, as one vector for each model. */
#include "check/metrics/metrics.h"

#include <float.h>
#include <math.h>

enum { WANTED, GOT, SHARED, VALUES };

static unsigned gives(const ptq_output_view *view)
{
    return view->rule == PTQ_IS_LABEL ? 0 : PTQ_GIVES(COSINE);
}

static ptq_record measure(const ptq_output_pair *pair)
{
    const size_t count = pair->got ? ptq_tensor_count(pair->want) : 0;
    const float *want = pair->want->data, *got = pair->got ? pair->got->data : NULL;
    double wanted = 0, found = 0, shared = 0;
    size_t undefined = 0;

    for (size_t i = 0; i < count; i++) {
        const double a = want[i], b = got[i];

        if (isfinite(a - b)) {
            wanted += a * a;
            found += b * b;
            shared += a * b;
        } else if (isnan(a) && isnan(b)) {
            undefined++;
        } else if (a != b) {
            shared = -INFINITY;
        }
    }
    return (ptq_record){{(float)fmin(wanted, FLT_MAX), (float)fmin(found, FLT_MAX),
                         (float)fmax(fmin(shared, FLT_MAX), -FLT_MAX), (float)(count - undefined)}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    const double wanted = ptq_records_sum(records, WANTED), found = ptq_records_sum(records, GOT);
    const double shared = ptq_records_sum(records, SHARED);

    if (ptq_records_sum(records, VALUES) > 0)
        figures->of[PTQ_OF_COSINE].value = ptq_cosine_of(wanted, found, shared);
}

double ptq_cosine_of(double wanted, double found, double shared)
{
    if (wanted == 0 || found == 0)
        return wanted == found && shared == 0;
    return fmin(fmax(shared / sqrt(wanted * found), -1), 1);
}

const ptq_metric ptq_cosine_metric = {gives, measure, .conclude = conclude};
