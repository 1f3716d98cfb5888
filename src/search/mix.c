#include "search/mix.h"

#include <string.h>

bool ptq_same_precision(ptq_node_precision a, ptq_node_precision b)
{
    return a.weights == b.weights && a.activations == b.activations && a.rounding == b.rounding &&
           a.block == b.block && a.one_scale == b.one_scale;
}

static void add_noise(const ptq_mix_problem *problem, const double *noise, ptq_mix_totals *totals)
{
    for (size_t m = 0; m < problem->measure_count; m++)
        totals->noise[m] += noise[m];
}

void ptq_mix_total(const ptq_mix_problem *problem, const ptq_mix *mix, bool *rounded,
                   ptq_mix_totals *totals)
{
    *totals = (ptq_mix_totals){.noise = totals->noise};
    for (size_t m = 0; m < problem->measure_count; m++)
        totals->noise[m] = 0;
    for (size_t unit = 0; unit < problem->units.count; unit++) {
        const ptq_mix_option *option = ptq_mix_option_of(problem, mix, unit);

        totals->time += option->time;
        totals->bytes += option->bytes;
        add_noise(problem, option->noise, totals);
    }
    memset(rounded, 0, problem->tensors.count);
    for (size_t index = problem->tensors.count; index-- > 0;) {
        const ptq_mix_tensor *t = &problem->tensors.items[index];
        bool narrow = t->held_narrow, wide = t->held_wide;

        for (size_t i = 0; i < t->units.count; i++)
            *(ptq_mix_option_of(problem, mix, t->units.items[i])->narrow ? &narrow : &wide) = true;
        if (t->float_source != PTQ_NO_UNIT)
            wide |= !ptq_mix_option_of(problem, mix, t->float_source)->narrow;
        totals->time += narrow && wide ? t->conversion_time : 0;
        if (!narrow && !rounded[index])
            continue;
        for (size_t i = 0; i < t->moved_from.count; i++)
            rounded[t->moved_from.items[i]] = true;
        totals->hazards += t->hazard != NULL;
        add_noise(problem, t->noise, totals);
    }
}
