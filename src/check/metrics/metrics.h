/* A metric makes a small record of each sample's output, and figures from the records. Those stand
 * in the samples' order, so threads cannot change a figure. */
#ifndef PTQ_CHECK_METRICS_METRICS_H
#define PTQ_CHECK_METRICS_METRICS_H

#include "check/decisions.h"
#include "check/detections/matching.h"
#include "check/intervals.h"
#include "kernels/vector.h"

/* Each NAME is a file that defines ptq_NAME_metric. */
#define PTQ_METRICS(X) \
    X(sqnr)            \
    X(cosine)          \
    X(max_abs_error)   \
    X(agreement) X(top5) X(decisions_kept) X(iou) X(detections) X(box_iou) X(embedding) X(si_sdr)

#define PTQ_METRIC_CONSTANT(name) PTQ_METRIC_##name,
typedef enum ptq_metric_name { PTQ_METRICS(PTQ_METRIC_CONSTANT) PTQ_METRIC_COUNT } ptq_metric_name;

/* A zeroed one counts nothing. */
typedef struct ptq_record {
    float terms[5];
} ptq_record;

/* What a metric keeps of a sample beyond its record. */
typedef struct ptq_kept_vectors {
    const float *want, *got;
    size_t count, width;
} ptq_kept_vectors;

/* Only so many samples keep any, spread evenly. */
enum { PTQ_MOST_KEPT = 1024 };

typedef struct ptq_records {
    ptq_record *items;
    size_t count;
    /* So many in a row make one trial. A stream's neighbouring samples are not independent. */
    size_t run;
    ptq_kept_vectors *kept; /* PTQ_MOST_KEPT, for a metric that `keeps_vectors` */
} ptq_records;

/* One sample's output from both models: plain float32, with NaN in both for padding. */
typedef struct ptq_output_pair {
    const ptq_output_view *view;
    const ptq_tensor *want, *got;                /* the latter is NULL if its shape differs */
    ptq_decisions want_decisions, got_decisions; /* and then that has no values */
    ptq_detection_tally detections;              /* where the view has a detector */
    ptq_arena *scratch;
    const ptq_vector_kernels *kernels; /* for many classes; may be NULL */
} ptq_output_pair;

ptq_status ptq_output_pair_make(const ptq_output_view *view, const ptq_tensor *want,
                                const ptq_tensor *got, ptq_arena *scratch, ptq_output_pair *pair,
                                ptq_error *err);

typedef struct ptq_output_figures {
    ptq_estimate of[PTQ_FIGURE_COUNT];
    bool decides_alike; /* the float model made one and the same decision throughout */
} ptq_output_figures;

#define PTQ_GIVES(constant) (1U << PTQ_OF_##constant)
#define PTQ_ALL_FIGURES (~0U)

typedef struct ptq_metric {
    unsigned (*gives)(const ptq_output_view *view); /* the figures that have a meaning there */
    ptq_record (*measure)(const ptq_output_pair *pair);
    /* In place of `measure`. Fills `kept` from the arena, unless it is NULL. */
    ptq_status (*keeps_vectors)(const ptq_output_pair *pair, ptq_record *record,
                                ptq_kept_vectors *kept, ptq_arena *arena, ptq_error *err);
    void (*conclude)(const ptq_records *records, ptq_output_figures *figures);
} ptq_metric;

#define PTQ_METRIC_EXTERN(name) extern const ptq_metric ptq_##name##_metric;
PTQ_METRICS(PTQ_METRIC_EXTERN)

bool ptq_view_has_figure(const ptq_output_view *view, ptq_output_figure figure);

/* The records of one output. Those of a metric without meaning there have no items. */
typedef struct ptq_output_records {
    const ptq_output_view *view;
    ptq_records of[PTQ_METRIC_COUNT];
} ptq_output_records;

/* For the metrics that give any of the `wanted` figures, which are bits from PTQ_GIVES. */
ptq_status ptq_output_records_create(const ptq_output_view *view, unsigned wanted, size_t samples,
                                     bool of_a_stream, ptq_arena *arena,
                                     ptq_output_records *records, ptq_error *err);

/* Threads may add different samples at once, each with an arena that outlives the records. */
ptq_status ptq_output_records_add(const ptq_output_records *records, size_t sample,
                                  ptq_output_pair *pair, ptq_arena *arena, ptq_error *err);

ptq_output_figures ptq_output_figures_of(const ptq_output_records *records);

/* Only the SQNR's, of so many of the first samples. */
ptq_output_figures ptq_output_figures_of_first(const ptq_output_records *records, size_t count);

/* For `conclude`: the sum of a term over the records; and the quotient of two such sums, with the
 * interval of a share of whole trials, or else of any ratio. */
double ptq_records_sum(const ptq_records *records, int term);
ptq_estimate ptq_records_share(const ptq_records *records, int hits, int trials);
ptq_estimate ptq_records_ratio(const ptq_records *records, int numerator, int denominator);

/* For what is clear, lost and new: a sample's record, and the share that is kept. `totals` gets
 * those three figures, which stand in that order. */
ptq_record ptq_kept_record(size_t clear, size_t lost, size_t added);
ptq_estimate ptq_kept_share(const ptq_records *records, ptq_estimate *totals);

/* From two vectors' squared lengths and their product. Two of length 0 are alike. */
double ptq_cosine_of(double wanted, double found, double shared);

/* The sample's own SQNR in the task's view; NAN where it has none. */
double ptq_sample_sqnr_db(const ptq_output_records *records, size_t sample);

/* Adds to each sample's entry its share of the output's noise, times `weight`. */
void ptq_add_noise_shares(const ptq_output_records *records, bool of_task, bool by_sample,
                          double weight, double *shares);

/* How many of its clear decisions, or else of its detections, were lost or are new. */
double ptq_sample_wrong_decisions(const ptq_output_records *records, size_t sample);

#endif
