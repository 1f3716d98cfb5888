/* The largest distance between two values. Where one alone is not finite, that is FLT_MAX. */
#include "check/metrics/metrics.h"

#include <float.h>
#include <math.h>

enum { LARGEST, VALUES };

static unsigned gives(const ptq_output_view *view)
{
    return view->rule == PTQ_IS_LABEL ? 0 : PTQ_GIVES(MAX_ABS_ERROR);
}

static ptq_record measure(const ptq_output_pair *pair)
{
    const size_t count = pair->got ? ptq_tensor_count(pair->want) : 0;
    const float *want = pair->want->data, *got = pair->got ? pair->got->data : NULL;
    double largest = 0;
    size_t undefined = 0;

    for (size_t i = 0; i < count; i++) {
        const double miss = fabs((double)want[i] - got[i]);

        if (miss <= largest || want[i] == got[i])
            continue;
        if (isnan(want[i]) && isnan(got[i]))
            undefined++;
        else
            largest = fmin(miss, FLT_MAX);
    }
    return (ptq_record){{(float)largest, (float)(count - undefined)}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    double *largest = &figures->of[PTQ_OF_MAX_ABS_ERROR].value;

    for (size_t i = 0; i < records->count; i++)
        if (records->items[i].terms[VALUES] > 0)
            *largest = fmax(*largest, records->items[i].terms[LARGEST]);
}

const ptq_metric ptq_max_abs_error_metric = {gives, measure, .conclude = conclude};
