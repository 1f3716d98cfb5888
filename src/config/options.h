/* The settings of one job, as plain data. In every enum the first value is the default. */
#ifndef PTQ_CONFIG_OPTIONS_H
#define PTQ_CONFIG_OPTIONS_H

#include "base/arena.h"
#include "config/audio_options.h"
#include "config/figures.h"
#include "config/image_options.h"
#include "config/text_options.h"

typedef enum ptq_target_name {
    PTQ_TARGET_FROM_FORMAT,
    PTQ_TARGET_ONNXRUNTIME,
    PTQ_TARGET_LITERT,
    PTQ_TARGET_LITERT_REFERENCE,
    PTQ_TARGET_LITERT_MICRO,
    PTQ_TARGET_COMPRESSED_TENSORS,
    PTQ_TARGET_GGUF,
    PTQ_TARGET_OPENVINO,
    PTQ_TARGET_QNN,
    PTQ_TARGET_ETHOS_U,
    PTQ_TARGET_TENSORRT,
} ptq_target_name;

typedef enum ptq_npu { PTQ_NPU_U55, PTQ_NPU_U65, PTQ_NPU_U85 } ptq_npu;

typedef enum ptq_cpu {
    PTQ_CPU_AUTO,
    PTQ_CPU_AVX2,
    PTQ_CPU_VNNI,
    PTQ_CPU_ARM,
    PTQ_CPU_NATIVE
} ptq_cpu;

typedef enum ptq_effort { PTQ_EFFORT_STANDARD, PTQ_EFFORT_FAST, PTQ_EFFORT_BEST } ptq_effort;
/* The first choices of the key. Code that asks for ptq_weight_bits takes any others too. */
typedef enum ptq_weight_type {
    PTQ_WEIGHTS_INT8,
    PTQ_WEIGHTS_INT4,
    PTQ_WEIGHTS_FLOAT,
    PTQ_WEIGHTS_INT6,
    PTQ_WEIGHTS_INT5,
    PTQ_WEIGHTS_FP8,
    PTQ_WEIGHTS_NVFP4,
    PTQ_WEIGHTS_OF_GGUF, /* from here on, llama.cpp's names for types and for mixes of them */
    PTQ_WEIGHTS_F16 = PTQ_WEIGHTS_OF_GGUF,
    PTQ_WEIGHTS_BF16,
} ptq_weight_type;

/* As "int4" or "Q4_K". The bits are those in the name, and 0 for float. */
const char *ptq_weight_type_name(ptq_weight_type type);
unsigned ptq_weight_bits(ptq_weight_type type);

/* The name must be one of the key's choices. */
ptq_weight_type ptq_weight_type_named(const char *name);

typedef enum ptq_granularity { PTQ_BY_CHANNEL, PTQ_BY_TENSOR, PTQ_BY_BLOCK } ptq_granularity;

typedef enum ptq_symmetry { PTQ_SYMMETRY_AUTO, PTQ_SYMMETRIC, PTQ_ASYMMETRIC } ptq_symmetry;
typedef enum ptq_rounding { PTQ_ROUNDING_AUTO, PTQ_ROUNDING_INT8, PTQ_ROUNDING_NONE } ptq_rounding;

typedef enum ptq_activation_type {
    PTQ_ACTIVATIONS_INT8,
    PTQ_ACTIVATIONS_INT16,
    PTQ_ACTIVATIONS_DYNAMIC,
    PTQ_ACTIVATIONS_FLOAT,
    PTQ_ACTIVATIONS_FP8,
} ptq_activation_type;

typedef enum ptq_cache_type { PTQ_CACHE_FLOAT, PTQ_CACHE_FP8 } ptq_cache_type;

typedef enum ptq_interface { PTQ_INTERFACE_FLOAT, PTQ_INTERFACE_INTEGER } ptq_interface;
typedef enum ptq_saturation { PTQ_SATURATION_AVOID, PTQ_SATURATION_ALLOW } ptq_saturation;

typedef enum ptq_range_method {
    PTQ_RANGE_AUTO,
    PTQ_RANGE_MINMAX,
    PTQ_RANGE_PERCENTILE,
    PTQ_RANGE_ENTROPY,
    PTQ_RANGE_MSE,
} ptq_range_method;

typedef enum ptq_on_miss { PTQ_ON_MISS_FAIL, PTQ_ON_MISS_SEARCH } ptq_on_miss;

typedef enum ptq_direction { PTQ_HIGHER_IS_BETTER, PTQ_LOWER_IS_BETTER } ptq_direction;
typedef struct ptq_user_metric ptq_user_metric;

/* How one layer is quantized. */
typedef struct ptq_scheme {
    struct {
        ptq_weight_type type;
        ptq_granularity granularity;
        int64_t block_size;
        ptq_symmetry symmetric;
    } weights;
    struct {
        ptq_activation_type type;
        bool symmetric;
        ptq_rounding rounding;
    } activations;
} ptq_scheme;

bool ptq_same_weights(const ptq_scheme *a, const ptq_scheme *b);

/* Changes the scheme of the nodes that it matches. */
typedef struct ptq_rule {
    const char *name;  /* a shell pattern; NULL matches every name */
    const char *op;    /* NULL matches every operator */
    const char *place; /* where it was written, as "job.yaml:12" */
    ptq_scheme scheme;
    uint64_t given; /* which of the scheme's keys it sets: see ptq_rule_apply */
    bool is_chosen; /* by the engine, and not written by the user */
} ptq_rule;

typedef struct ptq_name_pair {
    const char *name, *value;
} ptq_name_pair;

typedef PTQ_LIST(ptq_name_pair) ptq_name_pairs;

/* An input that is the same in every sample. The last with its name holds. */
typedef struct ptq_constant_input {
    const char *name, *place;
    PTQ_LIST(double) numbers; /* one for all its elements, or a list along its last axis */
    bool is_list;
} ptq_constant_input;

typedef PTQ_LIST(ptq_constant_input) ptq_constant_inputs;

typedef enum ptq_output_kind {
    PTQ_KIND_INFERRED,
    PTQ_KIND_CLASSES,
    PTQ_KIND_SCORES,
    PTQ_KIND_BOXES,
    PTQ_KIND_MASK,
    PTQ_KIND_EMBEDDING,
    PTQ_KIND_SIGNAL,
    PTQ_KIND_TOKENS,
} ptq_output_kind;

extern const char *const ptq_output_kind_names[]; /* ends with NULL */

#define PTQ_NO_AXIS INT64_MIN

typedef enum ptq_box_units {
    PTQ_UNITS_INFERRED,
    PTQ_UNITS_PIXELS,
    PTQ_UNITS_NORMALIZED
} ptq_box_units;

/* What one output is for. The last with its name holds. */
typedef struct ptq_output_setting {
    const char *name, *place;
    ptq_output_kind kind;
    int64_t axis;         /* of the classes */
    int64_t first, count; /* of the scores along it; a count of 0 goes to the end */
    double threshold;     /* a probability; NAN if not given */
    const char *columns;  /* of a detector: see check/detections/columns.h */
    ptq_box_units units;
    double nms_iou; /* 0 if not given */
} ptq_output_setting;

/* It takes the place of the requirement on all outputs, and of any earlier one like it. */
typedef struct ptq_output_requirement {
    const char *output, *place;
    ptq_output_figure figure;
    double least;
} ptq_output_requirement;

/* NAN is no requirement. */
typedef struct ptq_requirements {
    double figures[PTQ_REQUIRABLE_COUNT]; /* of every output that has them */
    double accuracy_drop, top5_accuracy_drop, kl_divergence;
    double size_bytes, size_ratio, bits_per_weight;
    double metric_drop;
    PTQ_LIST(ptq_output_requirement) outputs;
} ptq_requirements;

/* How much worse than in an earlier report each figure may be. NAN is any amount. */
typedef struct ptq_tolerances {
    const char *report;
    double figures[PTQ_REQUIRABLE_COUNT];
    double accuracy, top5_accuracy, kl_divergence, size;
} ptq_tolerances;

/* Text that was not given is NULL. Paths are ready to open. */
typedef struct ptq_options {
    ptq_arena arena;
    const char *source; /* the config file */
    const char *model, *output, *c_array;
    ptq_target_name target;
    PTQ_LIST(ptq_target_name) more_targets; /* the rest of a list: see batch/targets.h */
    ptq_cpu cpu;
    ptq_npu npu;
    ptq_effort effort;
    ptq_scheme scheme;
    uint64_t named; /* which of its two types are not left to `auto`, as in a rule's `given` */
    uint64_t given; /* which of its other keys were set */
    ptq_cache_type kv_cache;
    ptq_interface interface;
    ptq_saturation saturation;
    int64_t memory_mib; /* 0: auto. Read it through ptq_memory_of */
    struct {
        double size, bits_per_weight; /* NAN for none */
    } budget;
    struct {
        const char *data;
        int64_t samples; /* 0: all */
        ptq_range_method method;
        double percentile;
        const char *signature;
        ptq_name_pairs state; /* inputs, each with the output that feeds it */
        bool stream_per_file;
        ptq_constant_inputs constants;
        const char *statistics;
        bool trust_scale;
    } calibration;
    ptq_audio_options audio;
    ptq_image_options images;
    ptq_text_options text;
    PTQ_LIST(ptq_rule) rules;
    PTQ_LIST(ptq_output_setting) outputs;
    struct {
        const char *data;
        const char *labels;      /* as written: an array's name, or a file's */
        const char *labels_path; /* the same as a path */
        const char *labels_output;
        ptq_direction metric_better;
        ptq_requirements require;
        ptq_tolerances baseline;
        int64_t skip_tokens;
        ptq_on_miss on_miss;
    } check;
    struct {
        const char *json, *html, *junit, *markdown;
        int64_t pictures;
    } report;
    struct ptq_cache_hooks *hooks; /* no key: the cache that runs the job sets it */
    const ptq_user_metric *metric; /* no key, so that a config never starts a program */
    /* No keys: samples that a caller handed over, which `data` then only names. */
    struct {
        const struct ptq_pushed *calibration, *check;
    } pushed;
} ptq_options;

ptq_options ptq_options_default(void);
void ptq_options_free(ptq_options *options);

bool ptq_options_have_budget(const ptq_options *options);

/* Whether that key of the scheme was set, and not to `auto`. */
bool ptq_options_name(const ptq_options *options, const char *key);

/* Whether there is no budget and neither type is named, so that the floor decides the precision. */
bool ptq_options_are_auto(const ptq_options *options);

/* The requirement on a figure at the named output: its own, or that on all. NAN for none. */
double ptq_required_of(const ptq_options *options, const char *output, ptq_output_figure figure);

/* Fails without the keys that every job needs. */
ptq_status ptq_options_require_paths(const ptq_options *options, ptq_error *err);

/* All that `outputs` says of the named one. */
ptq_output_setting ptq_options_of_output(const ptq_options *options, const char *name);

/* Overwrites in `scheme` the keys that `rule` sets. */
void ptq_rule_apply(const ptq_rule *rule, ptq_scheme *scheme);

#endif
