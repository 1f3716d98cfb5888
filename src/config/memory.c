#include "config/memory.h"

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

ptq_memory ptq_memory_of(const ptq_options *options)
{
    const size_t cap = (size_t)options->memory_mib * MIB, usual = (size_t)AUTO_MIB * MIB;
    const size_t quarter = PTQ_MAX(cap, (size_t)LEAST_FITTING_MIB * MIB) / 4;

    if (!cap)
        return (ptq_memory){usual, usual, SIZE_MAX, SIZE_MAX};
    return (ptq_memory){cap, cap / 4, quarter, quarters_for_layer(options) * quarter};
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

void ptq_savings_describe(const ptq_savings *savings, const ptq_options *options, ptq_buffer *text)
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
    ptq_buffer_printf(text, "memory_mib: %zu or auto avoids that", savings->enough_mib);
}
