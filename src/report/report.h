/* What a job found, as plain data. NAN is a figure that was not measured. */
#ifndef PTQ_REPORT_REPORT_H
#define PTQ_REPORT_REPORT_H

#include "base/arena.h"
#include "check/intervals.h"
#include "check/metrics/metrics.h"
#include "check/spread.h"
#include "check/visuals/visuals.h"

typedef struct ptq_sample_report {
    const char *name; /* its file and row */
    double sqnr_db;   /* in the task's view */
    uint64_t wrong_decisions;
} ptq_sample_report;

typedef PTQ_LIST(ptq_sample_report) ptq_sample_reports; /* the worst first */

typedef struct ptq_output_report {
    const char *name, *kind;
    const char *columns; /* of a detector's output; otherwise NULL */
    ptq_output_figures figures;
    ptq_sample_reports worst_samples;
    bool is_state; /* only the model's next run reads it */
} ptq_output_report;

/* An input or output of the quantized model that holds codes. */
typedef struct ptq_port_report {
    const char *name, *type;
    double scale;
    int64_t zero_point;
    bool is_input;
} ptq_port_report;

/* Against labels. */
typedef struct ptq_accuracy_report {
    double of_float, of_quantized;
    ptq_confidence float_interval, quantized_interval, drop_interval;
} ptq_accuracy_report;

/* How a model's boxes and scores became detections. */
typedef struct ptq_detector_report {
    const char *units; /* NULL for any other model */
    double threshold, nms_iou;
} ptq_detector_report;

/* Against labelled boxes. */
typedef struct ptq_map_report {
    uint64_t objects; /* 0 without such labels */
    const char *numbering;
    double of_float, of_quantized, of_float_at_half, of_quantized_at_half;
} ptq_map_report;

/* Of a model that predicts tokens. */
typedef struct ptq_token_report {
    uint64_t count;       /* 0 for any other model */
    double kl_divergence; /* in nats for each token */
    ptq_confidence kl_divergence_interval;
    double float_perplexity, quantized_perplexity;
} ptq_token_report;

typedef struct ptq_user_metric_report {
    const char *better; /* "higher" or "lower"; NULL for a job without one */
    double of_float, of_quantized;
    double drop; /* how much worse the latter is */
} ptq_user_metric_report;

/* Of the median sample on one thread of our own kernels, which says little about a runtime's. */
typedef struct ptq_latency_report {
    const char *isa; /* NULL for an unchecked job */
    double float_ms, quantized_ms;
} ptq_latency_report;

/* What the target's cost model expects of the file, against the float model. */
typedef struct ptq_speed_report {
    const char *cpu; /* NULL where that cannot be told */
    double times_faster;
} ptq_speed_report;

/* The oldest release that runs the file. */
typedef struct ptq_runtime_report {
    const char *package; /* NULL where that is not known */
    const char *version, *cause;
    bool needs_xnnpack;
} ptq_runtime_report;

/* On a microcontroller: see formats/footprint.h. */
typedef struct ptq_footprint_report {
    uint64_t flash_bytes; /* 0 for any other target */
    uint64_t arena_bytes; /* 0 where it is not known */
    const char *compiler;
} ptq_footprint_report;

typedef struct ptq_layer_report {
    const char *name, *op;
    /* Short forms of the quantized types, such as "int8 per channel"; "float" where there is none.
     * `weights` is NULL for a layer without any. */
    const char *weights, *input, *output;
    uint64_t weight_count;
    uint64_t weight_bytes;  /* in the file, with their scales and zero points */
    double weight_sqnr_db;  /* of the rounded weights */
    double sqnr_db;         /* of its output, with the errors of all the layers before it */
    double drop_db;         /* how much lower that is than at its noisiest input */
    double blame;           /* its share of the noise that the layers give the outputs one by one */
    const char *reason;     /* why it stayed float; NULL if it did not */
    bool rounds_by_setting; /* its input is rounded, and activations.rounding can stop that */
} ptq_layer_report;

typedef struct ptq_requirement_report {
    const char *key;    /* as under check.require, or baseline.KEY */
    const char *output; /* the one named, or the worst; NULL where it is about the whole model */
    double required, measured;
    ptq_confidence interval;
    bool is_ceiling, is_of_size;
    bool met, decided; /* the latter unless the interval holds what is required */
} ptq_requirement_report;

/* A step of the higher efforts, measured on the held samples by the typical sample's SQNR. */
typedef struct ptq_step_report {
    const char *name;
    double sqnr_db;
    double gain_db; /* over the best before it; NAN for the first */
    bool kept;
} ptq_step_report;

/* What the choice of precision added to the job's rules. */
typedef struct ptq_rule_report {
    const char *name, *op, *weights, *activations;
    const char *rounding; /* NULL where it is not set */
    int64_t block;        /* 0 likewise */
    bool one_scale;       /* for all of a layer's weights */
} ptq_rule_report;

/* A mix of precisions that was considered. */
typedef struct ptq_mix_report {
    uint64_t bytes;
    double sqnr_db, decisions_kept; /* the lowest */
    double margin_db; /* how much more noise it could have had and passed; negative for a miss */
    bool chosen;
    bool predicted; /* from the layers' sensitivity, and never written */
} ptq_mix_report;

typedef PTQ_LIST(ptq_mix_report) ptq_mix_reports;

/* Of a job that chose its precision by itself. */
typedef struct ptq_floor_report {
    size_t samples; /* that it went by; 0 for any other job */
    bool reached;
} ptq_floor_report;

/* See search/sensitivity.h. */
typedef struct ptq_layer_study {
    double own_db, alone_db;
    bool estimated;
    bool saturates; /* on x86 without VNNI */
    ptq_spread input, output;
} ptq_layer_study;

/* What is measured only where `report.html` is set, or the result is poor. */
typedef struct ptq_study {
    size_t blame_samples;
    double median_sample_db;
    PTQ_LIST(ptq_layer_study) layers; /* one for each of the report's */
    ptq_sample_reports samples;       /* those that changed most */
    PTQ_LIST(ptq_rule_report) rules;  /* that promote the layers most to blame */
    ptq_visuals visuals;
} ptq_study;

typedef struct ptq_warning {
    const char *text;
    bool prominent; /* the model is probably unusable */
} ptq_warning;

/* A detail of the solver's work, which asks nothing of the user. */
typedef struct ptq_note {
    const char *text;
} ptq_note;

typedef struct ptq_report {
    ptq_arena arena; /* holds all of it */
    const char *model, *target;
    const char *output;     /* where the model went: NAME.rejected.EXT after a miss */
    ptq_bytes output_bytes; /* the model itself, where the caller wants no file */
    const char *c_array;    /* the header that was written with it, or NULL */
    bool passed;
    bool dry_run; /* nothing was written or measured; `layers` shows what would be done */
    bool cached;  /* an earlier job's result was restored, in `seconds` */
    double seconds;

    size_t calibration_samples;
    bool calibration_generated; /* the model wrote them itself */
    size_t check_samples;       /* 0: unchecked */
    const char *check_path;     /* with which the samples' names start */
    bool checked_on_calibration;

    struct {
        uint64_t float_bytes, quantized_bytes;
        double bits_per_weight;
    } size;
    ptq_accuracy_report accuracy, top5_accuracy;
    ptq_detector_report detector;
    ptq_map_report map;
    ptq_floor_report floor;
    ptq_token_report tokens;
    ptq_user_metric_report metric;
    ptq_latency_report latency;
    ptq_speed_report speed;
    ptq_runtime_report runtime;
    ptq_footprint_report footprint;
    PTQ_LIST(ptq_output_report) outputs;
    PTQ_LIST(ptq_port_report) ports;
    PTQ_LIST(ptq_layer_report) layers;
    PTQ_LIST(ptq_requirement_report) requirements;
    PTQ_LIST(ptq_step_report) steps;
    PTQ_LIST(ptq_rule_report) rules;
    bool searched; /* the rules raise a named scheme after a miss */
    ptq_mix_reports mixes;
    PTQ_LIST(ptq_warning) warnings;
    PTQ_LIST(ptq_note) notes;
    const char *next_step; /* NULL for a dry run */
    ptq_study study;
} ptq_report;

#endif
