#include "config/memory.h"

#include "config/tuning.h"

#include <inttypes.h>

enum { MIB = 1 << 20, AUTO_MIB = 512 };
/* A fit always gets its share of this much. Less would cost small models accuracy, to save about as
 * much as the program itself takes. */
enum { LEAST_FITTING_MIB = 64 };

/* The activations have one quarter, and at effort best the output Hessians another. */
static size_t quarters_for_layer(const ptq_options *options)
{
    return options->effort == PTQ_EFFORT_BEST ? 2 : 3;
}

static size_t counted_mib(const ptq_options *options)
{
    return (size_t)PTQ_MAX(options->memory_mib, LEAST_FITTING_MIB);
}

/* Weights are held from a cap of three times their size. They start to count at twice, so that a
 * higher cap never leaves less. */
static int64_t mib_left(const ptq_options *options, ptq_resident resident)
{
    const size_t over =
        counted_mib(options) - PTQ_MIN(counted_mib(options), 2 * resident.streamable);

    return options->memory_mib - (int64_t)(resident.fixed + PTQ_MIN(over, resident.streamable));
}

static size_t cap_that_leaves(size_t mib, ptq_resident resident)
{
    const size_t streamed = mib + resident.fixed;

    return streamed + (streamed > 2 * resident.streamable ? resident.streamable : 0);
}

ptq_memory ptq_memory_of(const ptq_options *options, ptq_resident resident)
{
    const int64_t left = mib_left(options, resident);
    const size_t quarter = (size_t)PTQ_MAX(left, LEAST_FITTING_MIB) * MIB / 4;

    if (!options->memory_mib)
        return (ptq_memory){(size_t)AUTO_MIB * MIB, SIZE_MAX, SIZE_MAX};
    return (ptq_memory){(size_t)PTQ_MAX(left, 1) * MIB / 4, quarter,
                        quarters_for_layer(options) * quarter};
}

size_t ptq_memory_whole(const ptq_options *options)
{
    return (size_t)(options->memory_mib ? options->memory_mib : AUTO_MIB) * MIB;
}

/* With their codes, weights of a third of a cap take half of it. */
bool ptq_memory_streams(const ptq_options *options, uint64_t model_bytes)
{
    return model_bytes > PTQ_STREAMING_FACTOR * ptq_memory_whole(options) ||
           (options->memory_mib && model_bytes > counted_mib(options) * MIB / 3);
}

size_t ptq_mib_for_model(const ptq_options *options, ptq_resident resident)
{
    /* A small model's fits are small too. */
    const size_t fits =
        options->effort == PTQ_EFFORT_FAST ? 0 : PTQ_MIN(resident.fixed, (size_t)LEAST_FITTING_MIB);
    const size_t least = cap_that_leaves(fits, resident);

    return options->memory_mib && least > counted_mib(options) ? least : 0;
}

size_t ptq_mib_for_layer(const ptq_options *options, size_t bytes)
{
    return ptq_divide_up(bytes, quarters_for_layer(options) * (MIB / 4));
}

size_t ptq_mib_for_output_hessians(size_t bytes)
{
    return ptq_divide_up(bytes, MIB / 4);
}

void ptq_savings_add(ptq_savings *savings, ptq_saving saving, const char *layer)
{
    const size_t index = savings->layers[saving].count++;

    if (index < PTQ_NAMED_LAYERS)
        savings->layers[saving].first[index] = layer;
}

void ptq_savings_describe(const ptq_savings *savings, const ptq_options *options,
                          ptq_resident resident, ptq_buffer *text)
{
    static const char *const outcomes[PTQ_SAVINGS] = {"got a low-rank Hessian",
                                                      "got a block-diagonal Hessian",
                                                      "got fewer rows", "got rounding to nearest"};

    if (!savings->enough_mib)
        return;
    ptq_buffer_printf(text, "to stay within memory_mib: %" PRId64 ", ", options->memory_mib);
    for (ptq_saving saving = 0; saving < PTQ_SAVINGS; saving++) {
        const size_t count = savings->layers[saving].count;

        for (size_t i = 0; i < PTQ_MIN(count, (size_t)PTQ_NAMED_LAYERS); i++)
            ptq_buffer_printf(text, "%s'%.100s'", i ? ", " : "", savings->layers[saving].first[i]);
        if (count > PTQ_NAMED_LAYERS)
            ptq_buffer_printf(text, " and %zu more", count - PTQ_NAMED_LAYERS);
        if (count)
            ptq_buffer_printf(text, " %s; ", outcomes[saving]);
    }
    if (savings->has_smaller_output_hessians)
        ptq_buffer_printf(text, "the outputs' Hessians got smaller blocks or none; ");
    ptq_buffer_printf(text, "memory_mib: %zu or auto avoids that",
                      cap_that_leaves(savings->enough_mib, resident));
}
