/* The choice of mixed precision as plain data: what each layer could be, and what that costs.
 *
 * A node is narrow where it runs on 8-bit activations with fixed scales, and else wide. */
#ifndef PTQ_SEARCH_MIX_H
#define PTQ_SEARCH_MIX_H

#include "plan/cost.h"

/* What a rule can say of a node's precision. */
typedef struct ptq_node_precision {
    ptq_weight_type weights;
    ptq_activation_type activations;
    ptq_rounding rounding; /* auto leaves it as it is */
    bool one_scale;        /* for all of a layer's weights; false leaves that as it is */
    int64_t block;         /* of weights that share a scale; 0 leaves that as it is */
} ptq_node_precision;

bool ptq_same_precision(ptq_node_precision a, ptq_node_precision b);

typedef struct ptq_mix_option {
    ptq_node_precision precision;
    bool narrow;
    bool rounds_input; /* as it runs */
    double time, bytes;
    const ptq_storage *storage; /* under a budget, with `grid`; NULL for float weights */
    ptq_grid grid;
    double *noise; /* by each measure: of its weights, and of rounding its input as it runs */
} ptq_mix_option;

/* Nodes that have one precision: a rule cannot tell them apart, or the runtime fuses them. */
typedef struct ptq_mix_unit {
    PTQ_LIST(ptq_node *) nodes;
    PTQ_LIST(ptq_mix_option) options; /* the first is what the job's own settings give it */
    double weights;                   /* how many it has */
    double *weight_noise;             /* by each measure, in the type that the job gives them */
} ptq_mix_unit;

typedef PTQ_LIST(size_t) ptq_indices;

/* A tensor is rounded where any unit at it is narrow, and converted where they differ. */
typedef struct ptq_mix_tensor {
    const ptq_value *value;
    ptq_indices units;
    /* A layer that can give it in float at no cost is not among those; else PTQ_NO_UNIT. */
    size_t float_source;
    bool held_narrow, held_wide; /* by the model's interface */
    ptq_indices moved_from; /* earlier tensors that hold the same codes, and so are rounded too */
    double conversion_time;
    double *noise;      /* by each measure */
    const char *hazard; /* why it should not be rounded, whatever the samples show; or NULL */
} ptq_mix_tensor;

#define PTQ_NO_UNIT SIZE_MAX

/* For each unit, the number of its option. */
typedef size_t ptq_mix;

typedef struct ptq_mix_problem {
    ptq_arena arena;
    const ptq_graph *graph;
    PTQ_LIST(ptq_mix_unit) units;
    PTQ_LIST(ptq_mix_tensor) tensors; /* in the order of the graph */
    ptq_names by_name;                /* see ptq_mix_unit_named */
    size_t *tensor_of;                /* by value id, from 1; 0 for none */
    size_t measure_count;
    bool adds_outputs; /* under a budget: only the sum of their noise in the task's view counts */
    double float_time, float_bytes;
    double source_bytes; /* the float file's, where it stores its weights in fewer */
    ptq_mix *tried;      /* that of the space's plan, where it has one */
} ptq_mix_problem;

typedef struct ptq_mix_totals {
    double time, bytes;
    size_t hazards; /* that it rounds */
    double *noise;  /* by each measure; the caller gives the room */
} ptq_mix_totals;

/* `rounded` is room for a flag for each tensor. */
void ptq_mix_total(const ptq_mix_problem *problem, const ptq_mix *mix, bool *rounded,
                   ptq_mix_totals *totals);

static inline const ptq_mix_option *ptq_mix_option_of(const ptq_mix_problem *problem,
                                                      const ptq_mix *mix, size_t unit)
{
    return &problem->units.items[unit].options.items[mix[unit]];
}

/* The unit of the node with that name and operator, in any copy of the graph, or PTQ_NO_UNIT. */
size_t ptq_mix_unit_named(const ptq_mix_problem *problem, const ptq_node *node);

/* What is to be chosen among. */
typedef struct ptq_mix_space {
    const ptq_graph *graph;
    const ptq_statistics *statistics; /* may be NULL */
    const ptq_options *options;       /* the job's own */
    /* A plan of this graph, or NULL. What it leaves wide was not measured, and stays so. */
    const ptq_plan *tried;
    const ptq_target *target;
    const ptq_run_sizes *sizes;    /* NULL without samples, and then nothing takes time */
    const char *const *hazards;    /* by value id; may be NULL */
    const ptq_obstacle *obstacles; /* likewise */
    size_t measure_count;
    uint64_t file_bytes;  /* of the float model */
    bool overrides_rules; /* it may raise what the job's rules have set */
    /* Under a budget, the only precisions. The first leaves the weights as they are. */
    const ptq_node_precision *budgeted;
    size_t budgeted_count;
    bool hides_quiet_samples; /* one scale for a whole batch might */
    bool stays_close;         /* to the job's scheme, even where another would be quicker */
} ptq_mix_space;

/* Lists each node's options from its own precision upwards, or else those under a budget, with no
 * noise yet. Free the problem's arena whatever the status. */
ptq_status ptq_mix_problem_make(const ptq_mix_space *space, ptq_mix_problem *problem,
                                ptq_error *err);

/* The job's options with one more rule, which gives every node that precision. With `all_weights`
 * false, each keeps its weights' type. */
ptq_status ptq_options_with_precision(const ptq_options *given, ptq_node_precision precision,
                                      bool all_weights, ptq_arena *arena, ptq_options *options,
                                      ptq_error *err);

#endif
