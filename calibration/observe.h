/* Adding one sample's tensor to its statistics. */
#ifndef PTQ_CALIBRATION_OBSERVE_H
#define PTQ_CALIBRATION_OBSERVE_H

#include "calibration/padding.h"
#include "calibration/statistics.h"

/* Memory that only grows, so that nothing is allocated once the largest tensor has been seen. */
typedef struct ptq_spare {
    float *data;
    size_t capacity;
} ptq_spare;

/* One thread's means of observing. */
typedef struct ptq_observer {
    const ptq_statistics_kernels *kernels;
    const ptq_padding *padding;
    size_t sample;            /* the index of the one being observed */
    const ptq_tensor *inputs; /* of that sample */
    ptq_spare totals, widened, reordered, unpadded;
} ptq_observer;

/* Ignores a tensor that is empty or not float, and the rows of padded tokens. */
ptq_status ptq_observe(ptq_observer *observer, ptq_tensor_stats *stats, const ptq_tensor *tensor,
                       ptq_error *err);

/* Fills `stats->effective` from the other addend and the clamped sum, or from `tensor` itself where
 * the three are not alike. */
ptq_status ptq_observe_addend(ptq_observer *observer, ptq_tensor_stats *stats,
                              const ptq_tensor *tensor, const ptq_tensor *other,
                              const ptq_tensor *sum, ptq_error *err);

void ptq_observer_free(ptq_observer *observer);

#endif
