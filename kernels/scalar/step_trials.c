#include "kernels/step_trials.h"

#include <math.h>

static float nearest_level(const ptq_step_trials *t, float steps)
{
    const float *level = t->levels;

    if (!level)
        return rintf(steps < t->least ? t->least : (steps > t->most ? t->most : steps));
    while (level < t->levels + (int)(t->most - t->least) && steps > (level[0] + level[1]) / 2)
        level++;
    return *level;
}

static float loss_of(const ptq_step_trials *t, const float *targets, float scale, float offset)
{
    float errors[PTQ_LONGEST_TRIED_BLOCK], loss = 0;

    for (size_t place = t->length; place-- > 0;) {
        const float target = targets[place * t->width] - offset;
        float wanted = target;

        for (size_t later = t->length; --later > place;)
            wanted += t->shares[place * t->length + later] * errors[later];

        const float real = nearest_level(t, wanted * (1 / scale)) * scale;
        errors[place] = target - real;
        loss += (wanted - real) * t->pivots[place] * (wanted - real);
    }
    return loss;
}

void ptq_try_steps_scalar(const ptq_step_trials *t)
{
    for (size_t i = 0; i < t->count * t->width; i++)
        t->losses[i] = loss_of(t, t->targets + i % t->width, t->scales[i], t->offsets[i]);
}
