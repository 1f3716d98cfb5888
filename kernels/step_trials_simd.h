/* Trials of steps, for any vector width. Part of dense_simd.h. */
#ifndef PTQ_KERNELS_STEP_TRIALS_SIMD_H
#define PTQ_KERNELS_STEP_TRIALS_SIMD_H

#define EACH_TRIAL(i) UNROLLED for (int(i) = 0; (i) < PTQ_TRIALS_TOGETHER; (i)++)

typedef int32_t lane_bits __attribute__((vector_size(sizeof(floats))));

INLINE void round_to_levels(const ptq_step_trials *t, floats *steps)
{
    floats found[PTQ_TRIALS_TOGETHER];

    EACH_TRIAL(i)
    found[i] = splat(t->levels[0]);
    for (const float *at = t->levels; at < t->levels + (int)(t->most - t->least); at++)
        EACH_TRIAL(i)
        {
            const lane_bits above = steps[i] > splat((at[0] + at[1]) / 2);

            found[i] = (floats)((above & (lane_bits)splat(at[1])) | (~above & (lane_bits)found[i]));
        }
    EACH_TRIAL(i)
    steps[i] = found[i];
}

/* `at` is the first of the trials, at the first of the rows. */
INLINE void try_together(const ptq_step_trials *t, size_t at, size_t lanes, bool has_levels)
{
    const floats whole = splat(0x1.8p23F); /* adding it rounds to nearest even */
    floats errors[PTQ_LONGEST_TRIED_BLOCK][PTQ_TRIALS_TOGETHER];
    floats scales[PTQ_TRIALS_TOGETHER], per_scale[PTQ_TRIALS_TOGETHER];
    floats offsets[PTQ_TRIALS_TOGETHER], losses[PTQ_TRIALS_TOGETHER];
    const float *targets = t->targets + at % t->width;

    EACH_TRIAL(i)
    {
        scales[i] = load(t->scales + at + i * t->width, lanes);
        offsets[i] = load(t->offsets + at + i * t->width, lanes);
        per_scale[i] = splat(1) / scales[i];
        losses[i] = splat(0);
    }
    for (size_t place = t->length; place-- > 0;) {
        const floats target = load(targets + place * t->width, lanes);
        floats wanted[PTQ_TRIALS_TOGETHER], levels[PTQ_TRIALS_TOGETHER];

        EACH_TRIAL(i)
        wanted[i] = target - offsets[i];
        for (size_t later = t->length; --later > place;)
            EACH_TRIAL(i)
        wanted[i] =
            add_product(wanted[i], splat(t->shares[place * t->length + later]), errors[later][i]);
        EACH_TRIAL(i)
        levels[i] = wanted[i] * per_scale[i];
        if (has_levels)
            round_to_levels(t, levels);
        else
            EACH_TRIAL(i)
        levels[i] = clamp(levels[i], t->least, t->most) + whole - whole;
        EACH_TRIAL(i)
        {
            const floats real = levels[i] * scales[i], miss = wanted[i] - real;

            errors[place][i] = target - offsets[i] - real;
            losses[i] = add_product(losses[i], miss * splat(t->pivots[place]), miss);
        }
    }
    EACH_TRIAL(i)
    store(t->losses + at + i * t->width, losses[i], lanes);
}

static void try_steps(const ptq_step_trials *trials)
{
    const ptq_step_trials t = *trials;

    for (size_t row = 0; row < t.width; row += LANES)
        for (size_t first = 0; first < t.count; first += PTQ_TRIALS_TOGETHER) {
            const size_t lanes = t.width - row < LANES ? t.width - row : LANES;

            if (t.levels)
                try_together(&t, first * t.width + row, lanes, true);
            else
                try_together(&t, first * t.width + row, lanes, false);
        }
}

#endif
