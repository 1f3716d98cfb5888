/* What a back end's cost model is made of. A node is some work for kernels of the runtime, and a
 * kernel's time is linear in the amounts of its work, at rates that tests/bench/fit_costs.py fits.
 */
#ifndef PTQ_PLAN_COST_WORK_H
#define PTQ_PLAN_COST_WORK_H

#include "plan/cost.h"

#define PTQ_KERNEL_KINDS(X)                                                            \
    X(OTHER_KERNEL)                                                                    \
    X(CONV)                                                                            \
    X(POINTWISE)                                                                       \
    X(SHALLOW_CONV) /* on a few channels, as an image has */                           \
    X(DEPTHWISE)                                                                       \
    X(GROUPED_CONV)                                                                    \
    X(GENERAL_CONV) /* these three are for shapes that the fast kernels do not take */ \
    X(GENERAL_POINTWISE)                                                               \
    X(GENERAL_DEPTHWISE)                                                               \
    X(TRANSPOSED_CONV)                                                                 \
    X(MATRIX_PRODUCT)                                                                  \
    X(VECTOR_PRODUCT)     /* one row by a matrix */                                    \
    X(ACTIVATION_PRODUCT) /* without constant weights */                               \
    X(LSTM)                                                                            \
    X(RECURRENT)                                                                       \
    X(LOOKUP)                                                                          \
    X(ADD)                                                                             \
    X(MUL)                                                                             \
    X(BROADCAST) /* either of those, on inputs of different shapes */                  \
    X(FUSED_ADD) /* that the convolution before it does */                             \
    X(CLAMP)                                                                           \
    X(LEAKY_RELU)                                                                      \
    X(PRELU)                                                                           \
    X(HARD_SWISH)                                                                      \
    X(SIGMOID)                                                                         \
    X(SOFTMAX)                                                                         \
    X(MAX_POOL)                                                                        \
    X(GENERAL_POOL)                                                                    \
    X(AVERAGE_POOL)                                                                    \
    X(REDUCTION)                                                                       \
    X(NEAREST)                                                                         \
    X(BILINEAR)                                                                        \
    X(CONCAT)                                                                          \
    X(PAD)                                                                             \
    X(COPY)                                                                            \
    X(TRANSPOSE)                                                                       \
    X(RESHAPE)                                                                         \
    X(LAYOUT) /* to or from the order in which convolutions keep their channels */     \
    X(CONVERSION)                                                                      \
    X(RUN) /* a call of the model, which copies its inputs and outputs */

/* 4 is for int4 weights. */
#define PTQ_KERNEL_FORMS(X)                                               \
    X(FLOAT)                                                              \
    X(INT16)                                                              \
    X(INT8)                                                               \
    X(INT8_4)                                                             \
    X(DYNAMIC)                                                            \
    X(DYNAMIC_4)                                                          \
    X(WEIGHTS) /* float, from codes that are read in every run */         \
    X(WEIGHTS_4)                                                          \
    X(BLOCKS) /* on an input that it rounds itself, by blocks of codes */ \
    X(BLOCKS_4)

#define PTQ_AS_KIND(name) PTQ_##name,
#define PTQ_AS_FORM(name) PTQ_FORM_##name,
typedef enum ptq_kernel_kind { PTQ_KERNEL_KINDS(PTQ_AS_KIND) PTQ_KIND_COUNT } ptq_kernel_kind;
typedef enum ptq_kernel_form { PTQ_KERNEL_FORMS(PTQ_AS_FORM) PTQ_FORM_COUNT } ptq_kernel_form;

/* Of work, or the nanoseconds for one of each. */
typedef struct ptq_amounts {
    double calls, products, results, inputs, weights;
    double rows; /* the stretches of memory that its innermost loop goes through */
} ptq_amounts;

typedef struct ptq_work {
    ptq_kernel_kind kind;
    ptq_kernel_form form;
    ptq_amounts amounts;
} ptq_work;

typedef struct ptq_kernel_rates {
    ptq_kernel_kind kind;
    ptq_kernel_form form;
    ptq_amounts on_avx2, on_vnni, on_arm;
} ptq_kernel_rates;

/* Adds up the time of some work. */
typedef struct ptq_meter {
    const ptq_plan *plan;
    const ptq_run_sizes *sizes;
    ptq_cpu cpu;
    bool in_float; /* whatever the plan says */
    double time;
    void (*tap)(const ptq_work *work); /* may be NULL */
} ptq_meter;

/* Each hook gets the work as any runtime would do it, and adds what its own does. The second may be
 * NULL. */
typedef struct ptq_cost_model {
    void (*add_node)(ptq_meter *meter, const ptq_node *node, ptq_work work);
    void (*add_conversion)(ptq_meter *meter, const ptq_value *value, ptq_work work);
    const ptq_kernel_rates *rates; /* a form without any takes those of its kind in float */
    size_t rate_count;
} ptq_cost_model;

ptq_meter ptq_meter_for(const ptq_plan *plan, const ptq_run_sizes *sizes);
void ptq_meter_add(ptq_meter *meter, ptq_work work);

/* One call of the model: all that ptq_plan_time counts, and the call itself. */
void ptq_meter_add_run(ptq_meter *meter);

/* NULL and 0 for a value that the run did not compute. */
const ptq_tensor *ptq_meter_tensor(const ptq_meter *meter, const ptq_value *value);
double ptq_meter_count(const ptq_meter *meter, const ptq_value *value);

/* It has no calls where the node does not run, or is part of the kernel before it. */
ptq_work ptq_work_of(const ptq_meter *meter, const ptq_node *node);

/* For a layer's kernel that takes its outputs and its inputs in tiles of these sizes. */
void ptq_work_pad(ptq_work *work, const ptq_layer *layer, size_t outputs, size_t inputs);

/* Whether the kernel reads and writes 8-bit codes. */
bool ptq_work_is_int8(const ptq_work *work);

#endif
