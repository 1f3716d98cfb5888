/* The interface of a rounding method: plain matrices in, their codes and steps out. */
#ifndef PTQ_METHODS_ROUNDING_H
#define PTQ_METHODS_ROUNDING_H

#include "base/team.h"
#include "kernels/kernels.h"
#include "storage/rounding.h"

/* For each group of the layer, a matrix with one row of inputs for each sampled position. */
typedef struct ptq_layer_inputs {
    size_t fitted, held; /* rows; the held-out ones come last */
    float *inputs;       /* in the quantized model; a method may overwrite them */
    const float *drift;  /* the float model's inputs minus those; NULL where they are its own */
    /* Instead of a drift, for one layer without a bias: a row of the outputs that it should give at
     * each position. */
    const float *targets;
    /* What each row was multiplied by, the root of its weight; NULL where they count alike. */
    const float *roots;
    /* Where over 1, for a layer with one group: a matrix for each of so many runs of
     * `part_channels`, whose correlations with the other runs do not count. */
    size_t parts, part_channels;
    /* Where the weights are an embedding too: what their own error counts, in mean energies. */
    float own_error_share;
    bool has_shortcut; /* the layer is in a branch that an Add joins to an earlier tensor */
    bool has_outliers; /* a few inputs may hold most of the energy, as in a language model */
    bool is_fine;      /* the model has few coarse weights, so a longer search is worth its time */
    bool has_bias;     /* so the mean error costs nothing */
    /* All the layers that see these rows have more outputs than inputs. A method must go by this
     * and not by the task, which may lack layers that an earlier run finished. */
    bool many_outputs;
    /* Each group has one channel and one output, and one matrix serves them all. A row of it has
     * the groups side by side, for each tap. */
    bool is_depthwise;
    bool low_rank; /* the rows are so few that they are to stand for their Hessian */
} ptq_layer_inputs;

/* With fewer, the correlations between inputs are mostly noise. */
enum { PTQ_ENOUGH_ROWS_FOR_EACH_INPUT = 2 };

typedef enum ptq_breadth {
    PTQ_SEARCH_BRIEF, /* given enough rows, its first try is taken */
    PTQ_SEARCH_LIGHT, /* for int8 without blocks, whose small errors need fewer rows */
    PTQ_SEARCH_USUAL,
    PTQ_SEARCH_THOROUGH,
} ptq_breadth;

/* The curvature of the final loss in a layer's outputs, for each run of `block` of them. */
typedef struct ptq_output_hessian {
    size_t block;
    float *sums; /* for each run, a square whose lower triangle is filled */
    double rows; /* how many equal ones it is worth; 0 where there is none */
} ptq_output_hessian;

typedef struct ptq_fit {
    ptq_problem problem;
    const ptq_output_hessian *outputs; /* may be NULL */
    ptq_rounded rounded;
    /* What each row's bias should gain. A method may leave it NULL, for bias correction from the
     * statistics. */
    float *shifts;
} ptq_fit;

/* Whether GPTQ takes the columns of the two grids in one order. */
bool ptq_can_share_hessian(const ptq_grid *a, const ptq_grid *b, size_t columns);

/* Whether GPTQ can round a matrix on that grid in so many parts of its channels. */
bool ptq_can_round_in_parts(const ptq_grid *grid, size_t columns, size_t taps, size_t parts);

/* Layers that read the same inputs in the same groups, and can share a Hessian. */
typedef struct ptq_rounding_task {
    ptq_fit *fits;
    size_t count;
    /* NULL for a method that needs none. It then treats rows apart. Such a method, and any
     * other for a head, may get a band of the rows. */
    const ptq_layer_inputs *inputs;
    ptq_breadth breadth;
    ptq_pool *pool;             /* may be NULL */
    const ptq_kernels *kernels; /* with inputs */
    const ptq_team *team;       /* may be NULL */
} ptq_rounding_task;

/* Solves each fit's problem, with the results in `arena`. */
typedef ptq_status ptq_rounding_method(const ptq_rounding_task *task, ptq_arena *arena,
                                       ptq_error *err);

/* Round to nearest, with steps fitted to the importance of each column. It needs no inputs. */
ptq_rounding_method ptq_round_nearest;

/* GPTQ, with one Hessian for all. The held-out rows choose among its tries and nearest rounding. */
ptq_rounding_method ptq_round_gptq;

#endif
