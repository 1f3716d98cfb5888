/* What the engine asks of a runtime. Each folder of src/backends/ answers for one. */
#ifndef PTQ_TARGET_TARGET_H
#define PTQ_TARGET_TARGET_H

#include "config/options.h"
#include "graph/graph.h"
#include "target/arithmetic.h"

typedef enum ptq_format {
    PTQ_FORMAT_ONNX,
    PTQ_FORMAT_TFLITE,
    PTQ_FORMAT_CHECKPOINT, /* a folder of safetensors */
    PTQ_FORMAT_GGUF,
} ptq_format;

typedef enum ptq_integer_role {
    PTQ_WEIGHTED,   /* multiplies by constant weights */
    PTQ_RESCALES,   /* each input and the output may have a type of its own */
    PTQ_SAME_SCALE, /* moves or picks codes, so its inputs and outputs share one type */
} ptq_integer_role;

/* An operator that the runtime runs on integers. */
typedef struct ptq_integer_rule {
    const char *op;
    ptq_integer_role role;
    bool absent;       /* this runtime lacks a kernel that the shared rules list */
    bool float_output; /* its integer kernel can also give a float result */
    /* Only as the last step of a convolution's kernel, whose result it takes unrounded. */
    bool ends_convolution;
    bool codes_constants; /* it takes its float constants, such as gains, as codes too */
    /* The output type that the kernel demands, whatever the data. A scale of 0 leaves it free. */
    float fixed_scale; /* at 8 bits, in the target's storage; unsigned 16 bits span as much */
    int32_t fixed_zero;
    float fixed_scale16;     /* at signed 16 bits, where the zero point is 0 */
    bool per_tensor_weights; /* it takes no scale for each channel */
    bool per_tensor_int4;    /* or none for int4 weights */
    bool symmetric_operand;  /* at 16 bits, a second activation must be signed and symmetric */
    bool lacks_int16;        /* it has no kernel for 16-bit activations */
    /* Where set, the kernel takes only the nodes that pass. */
    bool (*suits)(const ptq_node *node);
} ptq_integer_rule;

/* A node under a scheme. */
typedef struct ptq_kernel_query {
    const ptq_node *node;
    ptq_activation_type activations;
    const ptq_shape *input;     /* of input 0 in the samples, or NULL */
    bool sizes_vary;            /* the model accepts inputs of other sizes too */
    const ptq_options *options; /* of the job that plans; NULL for a file that is written or run */
} ptq_kernel_query;

typedef struct ptq_support {
    enum { PTQ_IN_FLOAT, PTQ_FAKE_QUANTIZED, PTQ_ON_INTEGERS } runs;
    const char *reason; /* for PTQ_IN_FLOAT */
} ptq_support;

/* The arguments of the hooks, which the layers above define. */
struct ptq_applying;
struct ptq_footprint;
struct ptq_layer;
struct ptq_model;
struct ptq_plan;
struct ptq_qmatrix;
struct ptq_weight_totals;

/* Layers that must have one scheme, in the order of the graph. */
typedef struct ptq_layer_group {
    ptq_node *nodes[3];
    size_t count;
} ptq_layer_group;

/* Rewrites `node` of the quantized graph. `planned` is the same layer in the plan's graph. */
typedef ptq_status ptq_lowering(struct ptq_applying *a, const struct ptq_layer *planned,
                                ptq_node *node, ptq_error *err);

/* Every hook may be NULL, which gives plain QDQ. */
typedef struct ptq_target {
    const char *name;
    ptq_format format;
    const void *dialect; /* what the format's writer asks, in a record of that format */
    const ptq_arithmetic *arithmetic;
    bool usually_on_arm; /* where the key `cpu` is not given */

    /* Capabilities */
    ptq_dtype activation_storage; /* at 8 bits */
    /* The check has integer kernels only for the symmetric form, and runs the others in float. */
    enum { PTQ_INT16_FAKE_QUANTIZED, PTQ_INT16_SYMMETRIC, PTQ_INT16_ASYMMETRIC } int16;
    bool lacks_signed_codes;        /* so a symmetric range has its zero point in the middle */
    bool prefers_integers;          /* wherever it has a kernel, and not only between layers */
    bool integer_only;              /* an operator left in float is an error */
    bool prefers_int16;             /* to floats, where 8 bits are too few */
    bool multiplies_activations;    /* on integers, as in attention; implied by prefers_integers */
    bool finishes_in_float;         /* an integer layer takes a float bias and any clamp after it */
    bool fixed_shapes;              /* it compiles a model for one shape of each input */
    bool fixed_biases;              /* its files have no place for a corrected bias */
    bool takes_folded_scales;       /* in its norms and biases */
    bool saturates_pairs;           /* on some CPUs it adds neighbouring products in 16 bits */
    bool dynamic_scale_spans_batch; /* dynamic range finds one for a whole tensor */
    bool slow_dynamic_filters;      /* a convolution gains no speed from dynamic range */
    bool has_float16;               /* for its float nodes, so every tensor needs statistics */
    bool has_fp8;                   /* for weights and activations */
    bool has_nvfp4, has_fp8_cache;  /* the latter for a language model's keys and values */
    bool takes_unsigned_weights;    /* with a zero point; their products never saturate */
    bool compresses_weights; /* so one scale for a layer, with its smaller codes, saves flash */

    /* Kernels. Its own rules come before those that it shares with related runtimes. */
    const ptq_integer_rule *rules, *shared_rules;
    size_t rule_count, shared_rule_count;
    /* Why the node has to stay float, where the rules cannot express that; or NULL. */
    const char *(*refusal)(const ptq_kernel_query *query);
    /* Whether an integer kernel with that output type takes the clamp. By default all do. */
    bool (*fuses_clamp)(const ptq_qtype *output, float min, float max);

    /* Before the model is read: refuses settings that it cannot follow, and sets implied ones. */
    ptq_status (*settle_options)(ptq_options *options, ptq_error *err);
    /* Each refuses what the runtime cannot run: a plan before calibration, and anyone's file. */
    ptq_status (*admit_plan)(const struct ptq_model *model, const struct ptq_plan *plan,
                             ptq_error *err);
    ptq_status (*admit_file)(const struct ptq_model *model, const ptq_options *options,
                             ptq_error *err);

    /* Turns what the runtime lacks into operators that it has, in a float graph. */
    ptq_status (*rewrite)(ptq_graph *graph, const ptq_options *options, ptq_error *err);

    /* Planning. This one replaces plan/modes.c, and refuses rules that it cannot follow. */
    ptq_status (*choose_modes)(struct ptq_plan *plan, ptq_error *err);
    /* What a budget chooses among besides int8 and float, where that is not int4 in blocks: names
     * of weights.type, up to NULL. int4 stands for all those blocks. */
    const char *const *budgeted_types;
    /* Changes the scheme that a node has before any rule. */
    void (*start_scheme)(const struct ptq_plan *plan, const ptq_node *node, ptq_scheme *scheme);
    /* The layers that the runtime fuses with this one, itself included. Where a rule for one
     * holds for all, the first of them alone. */
    ptq_layer_group (*fused_layers)(ptq_node *node);
    /* Chooses the mode of an LSTM, GRU or RNN whose scheme asks for codes, and lowers it later. */
    void (*choose_recurrent)(const struct ptq_plan *plan, const ptq_node *node);
    /* Changes the storage type or the grid of a matrix, which starts as uniform int4 or int8. */
    void (*choose_storage)(const struct ptq_plan *plan, const struct ptq_layer *layer,
                           struct ptq_qmatrix *matrix);
    /* Once the graph is final, and before rounding: the scales that ptq_node_plan has places for.
     */
    ptq_status (*choose_scales)(struct ptq_plan *plan, ptq_error *err);
    /* Sees the plan last, with its rounded weights. */
    void (*finish_plan)(const struct ptq_plan *plan);
    /* Whether it has planned the layer to share an embedding table's codes. */
    bool (*ties_layer)(const struct ptq_plan *plan, const struct ptq_layer *layer);
    /* Fits the scheme of a layer or table to its kernels: see plan/layer_form.h. */
    ptq_status (*fit_layer)(const struct ptq_plan *plan, const struct ptq_layer *layer,
                            ptq_error *err);

    /* Lowering: see plan/apply/applying.h. This one sees every node, once its inputs are QDQ. */
    ptq_status (*lower_node)(struct ptq_applying *a, ptq_node *planned, ptq_node *node,
                             ptq_error *err);
    ptq_lowering *lower_layer, *lower_table;
    /* Holds the codes of `quantize` to the type's bounds. Without it types fill their storage. */
    ptq_status (*narrow_codes)(ptq_node *quantize, const ptq_qtype *type, ptq_error *err);

    /* The written file. The first changes its float types. */
    ptq_status (*narrow_floats)(const struct ptq_plan *plan, ptq_graph *lowered, ptq_error *err);
    const struct ptq_cost_model *cost;                                /* see plan/cost/work.h */
    struct ptq_runtime_needs (*needs)(const struct ptq_model *model); /* see formats/needs.h */
    /* What it takes of a microcontroller's memory: see formats/footprint.h. */
    ptq_status (*footprint)(const struct ptq_model *model, struct ptq_footprint *footprint,
                            ptq_error *err);
    /* Sets `warning` where the runtime will run the file worse than the check does. */
    ptq_status (*warn)(const struct ptq_weight_totals *totals, ptq_arena *arena,
                       const char **warning, ptq_error *err);
} ptq_target;

/* The named target of backends/registry.c, or the usual one for the format. Fails where the two do
 * not go together. */
ptq_status ptq_target_choose(ptq_target_name name, ptq_format format, const ptq_target **target,
                             ptq_error *err);

/* The key `target`, or where that is not set the target that the output's extension implies. */
ptq_target_name ptq_target_asked(const ptq_options *options);

/* Whether more precision than int8 means int16 there, and not floats. */
static inline bool ptq_target_shuns_floats(const ptq_target *target)
{
    return target->integer_only || target->prefers_int16;
}

/* Calls `settle_options` of the target that the options name. */
ptq_status ptq_target_settle_options(ptq_options *options, ptq_error *err);

/* The key `cpu` as one of AVX2, VNNI and Arm. */
ptq_cpu ptq_target_cpu(const ptq_target *target, const ptq_options *options);

/* NULL where the runtime has no integer kernel for the node. */
const ptq_integer_rule *ptq_target_rule(const ptq_target *target, const ptq_node *node);

/* How the runtime runs a node between QDQ pairs. The planner, the fuser and writers ask this. */
ptq_support ptq_target_support(const ptq_target *target, ptq_kernel_query query);

/* The same, as whether the check runs it on integers with activations of that type. */
bool ptq_target_runs_codes(const ptq_target *target, const ptq_node *node, const ptq_qtype *type);

#endif
