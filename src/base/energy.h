/* The sums of squares behind a signal-to-noise ratio. */
#ifndef PTQ_BASE_ENERGY_H
#define PTQ_BASE_ENERGY_H

#include <math.h>

typedef struct ptq_energy {
    double signal, noise;
} ptq_energy;

static inline void ptq_energy_add(ptq_energy *total, ptq_energy part)
{
    total->signal += part.signal;
    total->noise += part.noise;
}

/* Infinite without noise, even where there is no signal. */
static inline double ptq_energy_db(ptq_energy energy)
{
    return energy.noise > 0 ? 10 * log10(energy.signal / energy.noise) : INFINITY;
}

#endif
