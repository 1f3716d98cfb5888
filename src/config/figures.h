/* The figures of an output. Each has one name in the report, in `check.require` and in
 * `check.baseline`. The files of check/metrics/ measure them. */
#ifndef PTQ_CONFIG_FIGURES_H
#define PTQ_CONFIG_FIGURES_H

/* Those that a job can require, all better when higher: the constant, the name, the unit, a usual
 * requirement, and what it is. */
#define PTQ_REQUIRABLE_FIGURES(X)                                                                  \
    X(SQNR, sqnr_db, DECIBELS, "20", "signal-to-noise ratio of each output, in dB")                \
    X(TASK_SQNR, task_sqnr_db, DECIBELS, "20", "SQNR of the values that the task reads")           \
    X(LOW_SQNR, low_sqnr_db, DECIBELS, "10", "such SQNR that 19 samples in 20 reach on their own") \
    X(AGREEMENT, agreement, SHARE, "0.98", "fraction of the float model's decisions to keep")      \
    X(TOP5_AGREEMENT, top5_agreement, SHARE, "0.99",                                               \
      "fraction of the float model's classes that stay in the top five")                           \
    X(DECISIONS_KEPT, decisions_kept, SHARE, "0.98",                                               \
      "fraction of the clear decisions to keep, less new ones")                                    \
    X(IOU, iou, SHARE, "0.95", "intersection over union of the two models' masks")                 \
    X(DETECTIONS_KEPT, detections_kept, SHARE, "0.95",                                             \
      "fraction of a detector's clear detections to keep, less new ones")                          \
    X(BOX_IOU, box_iou, SHARE, "0.9", "mean intersection over union of their boxes")               \
    X(POOLED_COSINE, pooled_cosine, SHARE, "0.99", "mean cosine similarity of pooled embeddings")  \
    X(NEIGHBOURS_KEPT, neighbours_kept, SHARE, "0.9",                                              \
      "fraction of each embedding's ten nearest neighbours to keep")                               \
    X(SI_SDR, si_sdr_db, DECIBELS, "20", "mean scale-invariant SDR of a signal, in dB")

/* Those that are only reported. */
#define PTQ_OTHER_FIGURES(X)                           \
    X(COSINE, cosine, SHARE, , )                       \
    X(MAX_ABS_ERROR, max_abs_error, AMOUNT, , )        \
    X(DECISIONS_AT_RISK, decisions_at_risk, SHARE, , ) \
    X(CLEAR_DECISIONS, decisions, AMOUNT, , )          \
    X(DECISIONS_LOST, decisions_lost, AMOUNT, , )      \
    X(DECISIONS_NEW, decisions_new, AMOUNT, , )        \
    X(CLEAR_DETECTIONS, detections, AMOUNT, , )        \
    X(DETECTIONS_LOST, detections_lost, AMOUNT, , )    \
    X(DETECTIONS_NEW, detections_new, AMOUNT, , )

#define PTQ_FIGURES(X) PTQ_REQUIRABLE_FIGURES(X) PTQ_OTHER_FIGURES(X)
#define PTQ_FIGURE_CONSTANT(constant, ...) PTQ_OF_##constant,

typedef enum ptq_output_figure {
    PTQ_FIGURES(PTQ_FIGURE_CONSTANT) PTQ_FIGURE_COUNT,
    PTQ_REQUIRABLE_COUNT = PTQ_OF_COSINE,
} ptq_output_figure;

typedef enum ptq_figure_unit { PTQ_IN_DECIBELS, PTQ_IN_SHARE, PTQ_IN_AMOUNT } ptq_figure_unit;

typedef struct ptq_figure_name {
    const char *key, *baseline_key, *floor_key;
    ptq_figure_unit unit;
} ptq_figure_name;

extern const ptq_figure_name ptq_figure_names[PTQ_FIGURE_COUNT];

#endif
