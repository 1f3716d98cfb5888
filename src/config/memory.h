/* How `memory_mib` is shared out, and what a job gave up to stay within it. */
#ifndef PTQ_CONFIG_MEMORY_H
#define PTQ_CONFIG_MEMORY_H

#include "base/buffer.h"
#include "config/options.h"

/* The MiB that a job holds of a model throughout, and those of its float weights that could stay in
 * their files instead. */
typedef struct ptq_resident {
    size_t fixed, streamable;
} ptq_resident;

/* In bytes. None depends on the threads or the machine. SIZE_MAX is no limit. */
typedef struct ptq_memory {
    size_t activations; /* kept between layers, or for backward passes; the rest spill */
    size_t output_hessians;
    size_t layer; /* for the rows and Hessians of the layers being fitted */
} ptq_memory;

/* The shares of what the model leaves. */
ptq_memory ptq_memory_of(const ptq_options *options, ptq_resident resident);

/* The bytes beyond which a model counts as large, and pushed samples spill. */
size_t ptq_memory_whole(const ptq_options *options);

/* Whether the float weights of a model of that size are to stay in their files. */
bool ptq_memory_streams(const ptq_options *options, uint64_t model_bytes);

/* A `memory_mib` that the job would keep to, where the model may leave too little of the one that
 * is set. Otherwise 0. */
size_t ptq_mib_for_model(const ptq_options *options, ptq_resident resident);

/* The least MiB, beside the model, that give a layer or the output Hessians so many bytes. */
size_t ptq_mib_for_layer(const ptq_options *options, size_t bytes);
size_t ptq_mib_for_output_hessians(size_t bytes);

typedef enum ptq_saving {
    PTQ_SAVED_BY_LOW_RANK,
    PTQ_SAVED_BY_PARTS,
    PTQ_SAVED_BY_FEWER_ROWS,
    PTQ_SAVED_BY_NEAREST,
    PTQ_SAVINGS
} ptq_saving;

enum { PTQ_NAMED_LAYERS = 3 };

/* A zeroed one has none. */
typedef struct ptq_savings {
    struct {
        size_t count;
        const char *first[PTQ_NAMED_LAYERS];
    } layers[PTQ_SAVINGS];
    bool has_smaller_output_hessians;
    size_t enough_mib; /* beside the model, to need none of them */
} ptq_savings;

/* The name outlives `savings`. */
void ptq_savings_add(ptq_savings *savings, ptq_saving saving, const char *layer);

static inline void ptq_savings_need(ptq_savings *savings, size_t mib)
{
    savings->enough_mib = PTQ_MAX(savings->enough_mib, mib);
}

/* Appends a warning, or nothing where there are none. */
void ptq_savings_describe(const ptq_savings *savings, const ptq_options *options,
                          ptq_resident resident, ptq_buffer *text);

#endif
