#include "formats/decoder/rope.h"

#include <math.h>

double ptq_yarn_magnitude(double stretch, double strength)
{
    return stretch <= 1 ? 1 : 1 + 0.1 * strength * log(stretch);
}

bool ptq_rope_is_possible(const ptq_rope *rope)
{
    return rope->base >= 1 && rope->base < 1e30 && rope->stretch >= 1e-6 && rope->stretch < 1e30 &&
           rope->magnitude > 1e-6 && rope->magnitude < 1e6 &&
           (rope->yarn.fast == 0 || (rope->yarn.fast > 0 && rope->yarn.slow > 0 && rope->base > 1));
}

/* The pair, as a real number, that turns so many times in the original context. */
static double pair_with_turns(const ptq_rope *rope, size_t pairs, double turns)
{
    return (double)pairs * log((double)rope->original_context / (2 * M_PI * turns)) /
           log(rope->base);
}

static double stretched_share(const ptq_rope *rope, size_t pairs, size_t pair)
{
    if (rope->yarn.fast == 0)
        return 1;

    double first = pair_with_turns(rope, pairs, rope->yarn.fast);
    double last = pair_with_turns(rope, pairs, rope->yarn.slow);
    first = fmax(rope->yarn.truncates ? floor(first) : first, 0);
    last = fmin(rope->yarn.truncates ? ceil(last) : last, 2 * (double)pairs - 1);
    return fmin(fmax(((double)pair - first) / (last == first ? 0.001 : last - first), 0), 1);
}

void ptq_rope_frequencies(const ptq_rope *rope, const float *divisors, size_t pairs,
                          float *frequencies)
{
    for (size_t i = 0; i < pairs; i++) {
        const double plain = pow(rope->base, -(double)i / (double)pairs);
        const double share = stretched_share(rope, pairs, i);
        const float divisor = divisors ? divisors[i] : 1;

        /* Its tiny sines would lead to subnormal numbers, which are slow. */
        frequencies[i] =
            divisor >= PTQ_STILL_PAIR
                ? 0
                : (float)(plain / rope->stretch * share + plain * (1 - share)) / divisor;
    }
}
