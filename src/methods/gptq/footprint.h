/* What GPTQ holds at its peak, and the form in which it stays within a limit. */
#ifndef PTQ_METHODS_GPTQ_FOOTPRINT_H
#define PTQ_METHODS_GPTQ_FOOTPRINT_H

#include "config/memory.h"
#include "methods/layer_rounding.h"

/* The sizes of layers that share their inputs. */
typedef struct ptq_gptq_sizes {
    size_t rows, parts; /* given any amount of memory */
    size_t groups, columns, taps;
    size_t outputs;               /* of one group, in all the layers */
    size_t other_values;          /* that the caller holds for each row */
    size_t output_hessian_values; /* of the layer with the most */
    ptq_breadth breadth;
    bool refits, many_outputs;
    bool has_targets;    /* in place of a drift, unless it is in parts */
    bool rounds_columns; /* to 8 bits, to sum the Hessian */
    ptq_grid grids[PTQ_MOST_ROUNDED_TOGETHER];
    size_t grid_count; /* 0 where the caller cannot give the rows in more parts */
} ptq_gptq_sizes;

typedef struct ptq_gptq_form {
    size_t rows; /* 0 where too few fit */
    size_t parts;
    bool low_rank;
} ptq_gptq_form;

/* Whether a whole Hessian and its factor leave half of `limit` for the rest. */
bool ptq_hessian_fits(size_t columns, size_t limit);

/* Given any amount of memory. */
ptq_gptq_form ptq_gptq_usual_form(const ptq_gptq_sizes *sizes);

/* With one thread's working rows, and without the weights and their codes. */
size_t ptq_gptq_bytes(const ptq_gptq_sizes *sizes, ptq_gptq_form form);

/* The form that gives up least. */
ptq_gptq_form ptq_gptq_form_within(const ptq_gptq_sizes *sizes, size_t limit);

/* Records what one of the layers gives up in that form. Returns whether it gives up anything. */
bool ptq_gptq_note_savings(const ptq_gptq_sizes *sizes, ptq_gptq_form form, const char *layer,
                           ptq_savings *savings);

#endif
