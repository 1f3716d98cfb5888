/* Ranges for the tensors of a framework's own forward pass, with no model file.
 *
 * A set holds one observer for each name, of a fixed size however much it sees. What it learns
 * depends on neither the order of the samples, nor their batches, nor how they were shared among
 * sets that are then merged. One thread at a time may change a set. */
#ifndef PTQ_OBSERVERS_H
#define PTQ_OBSERVERS_H

#include <ptq/context.h>
#include <ptq/view.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_observers ptq_observers;

/* An empty set, which the caller frees. */
ptq_status ptq_observers_create(ptq_context *context, ptq_observers **observers);

/* NULL is fine. */
void ptq_observers_free(ptq_observers *observers);

/* For `channel_axis`: the whole tensor is one channel. */
#define PTQ_NO_CHANNELS 0

/* Shows a named float tensor to its observer. From rank 2, axis 0 counts the samples. The channel
 * axis may count from the end, as -1, and has the same length every time. */
ptq_status ptq_observers_add(ptq_context *context, ptq_observers *observers, const ptq_view *tensor,
                             int channel_axis);

/* The name at `index`, in the order of first sight, or NULL past the last. It holds until the set
 * is merged into or freed. */
const char *ptq_observers_name(const ptq_observers *observers, size_t index);

/* Start from PTQ_RANGE_OPTIONS_INIT. A NULL pointer to it stands for the defaults. */
typedef struct ptq_range_options {
    size_t size;
    const char *method; /* "mse", "minmax", "percentile" or "entropy"; NULL is "mse" */
    double percentile;  /* above 50, and at most 100 */
    int bits;           /* of the signed codes that the range is for: 4, 8 or 16 */
    int symmetric;      /* nonzero for a zero point of 0 */
} ptq_range_options;

/* clang-format off */
#define PTQ_RANGE_OPTIONS_INIT {sizeof(ptq_range_options), NULL, 99.99, 8, 0}
/* clang-format on */

/* Start from PTQ_OBSERVED_RANGE_INIT; the library fills in as much as `size` holds. */
typedef struct ptq_observed_range {
    size_t size;
    float low, high; /* the range, which holds 0 */
    float scale;     /* real = (code - zero_point) * scale */
    int32_t zero_point;
    uint64_t values; /* how many were seen */
    size_t channels;
    uint64_t flags; /* PTQ_RANGE_..., joined with | */
} ptq_observed_range;

/* clang-format off */
#define PTQ_OBSERVED_RANGE_INIT {sizeof(ptq_observed_range), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

/* Some values were NaN, infinite or beyond 2^28, as an attention mask's are, and were left out. */
#define PTQ_RANGE_UNBOUNDED 1U

/* Chooses the range to quantize a tensor to. */
ptq_status ptq_observers_range(ptq_context *context, const ptq_observers *observers,
                               const char *name, const ptq_range_options *options,
                               ptq_observed_range *range);

/* Gives each channel's extremes. `count` is the tensor's number of channels. */
ptq_status ptq_observers_extremes(ptq_context *context, const ptq_observers *observers,
                                  const char *name, float *least, float *most, size_t count);

/* Adds what another set has seen. Where channels disagree, it fails and changes nothing. */
ptq_status ptq_observers_merge(ptq_context *context, ptq_observers *observers,
                               const ptq_observers *other);

/* Writes a statistics file, which `quantize merge` takes too. */
ptq_status ptq_observers_save(ptq_context *context, const ptq_observers *observers,
                              const char *path);

/* A new set from a statistics file, also from one of `quantize calibrate`. */
ptq_status ptq_observers_load(ptq_context *context, const char *path, ptq_observers **observers);

PTQ_END_PUBLIC

#endif
