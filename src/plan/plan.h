/* The plan: how each node of a float graph will run, the type of each tensor, and why. It is plain
 * data, kept by value id, so it holds for every copy of the graph. */
#ifndef PTQ_PLAN_PLAN_H
#define PTQ_PLAN_PLAN_H

#include "calibration/statistics.h"
#include "config/memory.h"
#include "exec/program.h"
#include "ops/layer.h"
#include "plan/obstacles.h"
#include "storage/qmatrix.h"

typedef enum ptq_mode {
    PTQ_LEFT_FLOAT,
    PTQ_STATIC,      /* on integers, with calibrated activations */
    PTQ_DYNAMIC,     /* a layer whose input is quantized as it runs */
    PTQ_WEIGHT_ONLY, /* a layer that is stored as codes and computed in float */
    PTQ_ABSORBED,    /* a Relu or Clip that belongs to the integer node before it */
    PTQ_TABLE,       /* a Gather from an embedding table that is stored as codes */
} ptq_mode;

typedef struct ptq_node_plan {
    ptq_scheme scheme;
    const ptq_rule *user_rule;    /* the last one that matched */
    const ptq_integer_rule *rule; /* the target's */
    ptq_mode mode;
    const char *reason; /* why it will not run as the job's scheme asks */
    const char *note;   /* why it is quantized in another way than was asked; `scheme` says how */
    bool keeps_float;   /* for the sake of its values, even between quantized tensors */
    bool float_output;  /* of a static layer */
    bool packed;        /* its codes are in blocks that the runtime's own operator reads */
    bool only_if_named; /* one of the target's runtimes cannot load it, so no search takes it */
    uint8_t unrounded;  /* from 1: the input that the convolution which it ends hands over */
    ptq_node *tied;     /* for a layer the table that holds its weights, and the other way round */

    /* Where the runtime rounds a weight-only layer's input, or an attention's keys and values. */
    ptq_input_rounding input;
    float cache_scales[2];
    bool needs_ranges;  /* of those, from the statistics */
    float matrix_scale; /* for the grid */
    bool keeps_basis;   /* no scales are to be folded into it */

    const ptq_qtype **inputs;   /* of a static node: the type in which it takes each activation */
    const ptq_qmatrix *weights; /* layers that share their weights share this too */
    bool underdetermined;       /* it was fitted to fewer rows than it has inputs */
    const float *bias;          /* for each row, made up for the rounding; NULL for none */
} ptq_node_plan;

typedef struct ptq_plan {
    ptq_arena arena;
    const ptq_graph *graph;
    const ptq_options *options;
    const ptq_target *target;
    const ptq_statistics *statistics;

    PTQ_LIST(ptq_node *) order;  /* every node, subgraphs included */
    PTQ_LIST(ptq_node *) tables; /* those whose mode is PTQ_TABLE */
    ptq_node_plan *nodes;        /* by the id of a node's first output */
    const ptq_qtype **stored;    /* by value id: set where all consumers get it quantized */
    ptq_obstacle *obstacles;     /* by value id */
    ptq_savings savings;         /* of its last fit */
} ptq_plan;

static inline ptq_memory ptq_plan_memory(const ptq_plan *plan)
{
    return ptq_memory_of(plan->options, plan->graph->root->resident);
}

/* Starts a zeroed plan by choosing each node's mode. Without statistics it assumes the best of
 * every tensor, which shows what calibration has to observe, and refuses rules without effect. */
ptq_status ptq_plan_modes(ptq_plan *plan, const ptq_graph *graph, const ptq_options *options,
                          const ptq_target *target, const ptq_statistics *statistics,
                          ptq_error *err);

/* Gives as the node's reason that its scheme asks for float. */
ptq_status ptq_plan_cite_rule(ptq_plan *plan, ptq_node_plan *chosen, ptq_error *err);

/* Fails with the place of the node's rule or of the settings, the target's name, and the text. */
ptq_status ptq_plan_refuse(const ptq_plan *plan, const ptq_node_plan *chosen, ptq_error *err,
                           const char *format, ...) PTQ_PRINTF(4);

/* Whether the node is a layer or a table whose weights are to be quantized. */
bool ptq_plan_find_matrix(const ptq_plan *plan, ptq_node *node, ptq_layer *matrix);

/* Whether nodes may stay float at an obstacle. Not in a model that is to be all integers. */
bool ptq_plan_avoids_obstacles(const ptq_plan *plan);

bool ptq_plan_has_static_node(const ptq_plan *plan);
bool ptq_plan_needs_ranges(const ptq_plan *plan);

/* Marks, by id, the values that a quantized node reads or writes. */
void ptq_plan_mark_touched(const ptq_plan *plan, bool *touched);

/* Chooses the types of the activations. */
ptq_status ptq_plan_activations(ptq_plan *plan, const ptq_engine *engine, ptq_error *err);

/* Stores the weights that training has rounded already. Rounding leaves those alone. */
ptq_status ptq_plan_learned_weights(ptq_plan *plan, ptq_error *err);

/* Turns a copy of the plan's graph into one with explicit conversions. The plan must outlive it. */
ptq_status ptq_plan_apply(const ptq_plan *plan, ptq_graph *copy, ptq_error *err);

/* For a node of the graph or of a copy of it. */
ptq_node_plan *ptq_plan_of(const ptq_plan *plan, const ptq_node *node);

/* The node under its scheme, for ptq_target_support. */
ptq_kernel_query ptq_plan_query(const ptq_plan *plan, const ptq_node *node);

/* Whether the node's scheme asks for activations that its integer kernel does not take, or its
 * values do not fit them. It then has to run in float even between quantized tensors. */
bool ptq_plan_forbids_integers(const ptq_plan *plan, const ptq_node *node);

/* Output `slot` of a node, or of the clamp that it absorbed. */
ptq_value *ptq_plan_result(const ptq_plan *plan, const ptq_node *node, size_t slot);

/* Whether it is a MatMul without weights that the target runs on integers, with both its inputs
 * quantized as activations. */
bool ptq_plan_multiplies_activations(const ptq_plan *plan, const ptq_node *node);

/* Whether that input of a node that has a target rule is an activation. */
bool ptq_plan_is_activation(const ptq_plan *plan, const ptq_node *node, size_t slot);

#endif
