/* What calibration learns about the folded float graph. Nothing in it depends on the order of the
 * samples or on the threads that saw them. */
#ifndef PTQ_CALIBRATION_STATISTICS_H
#define PTQ_CALIBRATION_STATISTICS_H

#include "base/exact_sum.h"
#include "calibration/histogram.h"
#include "graph/graph.h"

typedef struct ptq_channel_stats {
    float min, max;
    float
        halves[2]; /* the largest magnitude in each half of the samples, to show how sure that is */
    ptq_exact_sum sum, squares;
} ptq_channel_stats;

/* Whole rows along the last axis: those with the lowest hashes of sample and position. */
typedef struct ptq_row_sample {
    size_t width, count, capacity;
    uint64_t *keys; /* rising */
    float *rows;
} ptq_row_sample;

/* What rounding and clipping a tensor cost at the model's outputs, by its gradients. */
enum { PTQ_CLIPPING_CUTS = 16 };
static const float ptq_clipping_cut = 1.0F / 24; /* of an extreme */
typedef struct ptq_clipping {
    double rounding;                                        /* for noise of variance 1 */
    double low[PTQ_CLIPPING_CUTS], high[PTQ_CLIPPING_CUTS]; /* for one cut off that end, and more */
} ptq_clipping;

typedef struct ptq_tensor_stats {
    bool observed;   /* a sample gave it float values */
    bool unbounded;  /* some were infinite, NaN or a mask's huge constant; they count as 0 */
    bool not_finite; /* some were infinite or NaN, even if the model discards those */
    ptq_shape shape; /* in the first sample that reached it */
    size_t shape_sample;

    /* A layer's input or output has its channels; any other tensor counts as one. */
    int channel_axis; /* 1, or -1 for the last */
    size_t channel_count;
    uint64_t positions; /* values seen in each channel */
    ptq_channel_stats *channels;
    bool has_tokens;   /* or pixels: more than one row for each item of a batch */
    bool has_headroom; /* their maxima were raised */

    ptq_histogram histogram;
    bool extremes_only; /* the histogram has its ends and no counts */
    /* Where it only feeds an Add and a clamp: of the values that would have given the same result
     * without the clamp. What the clamp removes anyway needs no room in the range. */
    ptq_histogram *effective;
    ptq_row_sample *logits;       /* where it only feeds a Softmax */
    const ptq_clipping *clipping; /* NULL unless it was measured */
} ptq_tensor_stats;

/* An importance matrix's entry: the mean square of each of a layer's inputs. */
typedef struct ptq_importance {
    size_t groups; /* equal runs of rows with inputs of their own, such as experts */
    float *values; /* for each group and column; NULL for none */
} ptq_importance;

typedef struct ptq_statistics {
    ptq_arena arena;
    size_t samples;
    size_t value_count;
    ptq_tensor_stats **of;      /* by value id */
    ptq_importance *importance; /* in place of those, by the id of a layer's output; or NULL */
} ptq_statistics;

/* Makes empty statistics for the values marked in `wanted` (by id), or for all with NULL. */
ptq_status ptq_statistics_create(ptq_statistics *statistics, const ptq_graph *graph,
                                 const bool *wanted, ptq_error *err);

/* The clamp's result, for a value that only feeds an Add and a clamp; otherwise NULL. */
const ptq_value *ptq_clamped_sum_of(const ptq_value *value);

/* NULL for a value that was not observed. */
const ptq_tensor_stats *ptq_statistics_of(const ptq_statistics *statistics, const ptq_value *value);

/* Roughly, the multiplications of a pass over the samples that gave the statistics. */
double ptq_pass_products(const ptq_graph *graph, const ptq_statistics *statistics);

/* By what factor, up to 8, the two halves of the samples disagree on a channel's largest magnitude;
 * and the geometric mean of that over a tensor, for which 1.1 is usual. */
float ptq_channel_doubt(const ptq_channel_stats *channel);
float ptq_tensor_doubt(const ptq_tensor_stats *stats);

/* In borrowed statistics: where a tensor's channels fire rarely, takes each to reach further than
 * it was seen to, though no further than the tensor did. */
ptq_status ptq_statistics_add_headroom(ptq_statistics *statistics, const ptq_value *value,
                                       ptq_error *err);

/* The largest magnitude seen. */
float ptq_tensor_reach(const ptq_tensor_stats *stats);

double ptq_channel_mean(const ptq_tensor_stats *stats, size_t channel);
double ptq_channel_variance(const ptq_tensor_stats *stats, size_t channel);

/* By what share to widen each channel's extremes, for what so few positions may have missed. */
double ptq_tensor_margin(const ptq_tensor_stats *stats);

/* The channel's extremes with that margin, though no further out than the tensor's. */
void ptq_channel_bounds(const ptq_tensor_stats *stats, size_t channel, double margin, float *low,
                        float *high);

/* Channel c becomes (x - shifts[c]) * factors[c]. Factors are positive; `shifts` may be NULL. */
typedef struct ptq_channel_map {
    float *factors, *shifts;
} ptq_channel_map;

/* Starts zeroed statistics as a view of `source`, which must outlive them, for a rewrite to add to.
 */
ptq_status ptq_statistics_borrow(ptq_statistics *statistics, const ptq_statistics *source,
                                 ptq_error *err);

/* Gives a value that a rewrite has made the statistics of `source` after `map`. */
ptq_status ptq_statistics_derive(ptq_statistics *statistics, const ptq_value *value,
                                 const ptq_tensor_stats *source, ptq_channel_map map,
                                 ptq_error *err);

/* The one node that reads the values of `value`, and not only its shape; NULL if there is none. */
const ptq_node *ptq_only_reader(const ptq_value *value);

/* What `value` has become after the reshapes, and with `reordered` transposes, that alone read it.
 */
const ptq_value *ptq_after_reshapes(const ptq_value *value, bool reordered);

/* `channel_count` channels that have seen no value. */
ptq_status ptq_channels_create(ptq_tensor_stats *stats, ptq_arena *arena, ptq_error *err);

#endif
