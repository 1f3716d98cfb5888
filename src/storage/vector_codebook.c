#include "storage/vector_codebook.h"

#include <math.h>

/* Two digits are half of an entry. */
enum { MAGNITUDES = 8, HALVES = MAGNITUDES * MAGNITUDES };

/* The first entry from `least` up, or else the last. */
static size_t first_from(const ptq_vector_codebook *codebook, unsigned least)
{
    size_t at = 0;

    for (size_t left = codebook->count; left > 1; left -= left / 2)
        at += codebook->entries[at + left / 2 - 1] < least ? left / 2 : 0;
    return at;
}

unsigned ptq_vector_signs(const int8_t *codes)
{
    unsigned signs = 0;

    for (unsigned i = 0; i < PTQ_VECTOR_LENGTH; i++)
        signs |= (unsigned)(codes[i] < 0) << i;
    return signs;
}

size_t ptq_vector_index(const ptq_vector_codebook *codebook, const int8_t *codes)
{
    unsigned entry = 0;

    for (unsigned i = 0; i < PTQ_VECTOR_LENGTH; i++)
        entry |= (unsigned)(codes[i] < 0 ? ~codes[i] : codes[i]) << 3 * i;
    return first_from(codebook, entry);
}

typedef struct search {
    const ptq_vector_codebook *codebook;
    float errors[PTQ_VECTOR_LENGTH][MAGNITUDES];
    float least;
    unsigned best;
} search;

static float half_error(const search *s, size_t first, unsigned half)
{
    return s->errors[first][half % MAGNITUDES] + s->errors[first + 1][half / MAGNITUDES];
}

/* Tries the entries with that upper half, unless it alone is worse than the best so far. */
static void try_upper_half(search *s, unsigned upper)
{
    const ptq_vector_codebook *codebook = s->codebook;
    const float upper_error = half_error(s, 2, upper);

    if (!(upper_error < s->least))
        return;
    for (size_t i = first_from(codebook, upper * HALVES);
         i < codebook->count && codebook->entries[i] / HALVES == upper; i++) {
        const float error = upper_error + half_error(s, 0, codebook->entries[i] % HALVES);

        s->best = error < s->least ? codebook->entries[i] : s->best;
        s->least = error < s->least ? error : s->least;
    }
}

static unsigned nearest_entry(const ptq_vector_codebook *codebook, const float *magnitudes,
                              const float *sizes, const float *importance)
{
    search s = {codebook, .least = INFINITY, .best = codebook->entries[0]};
    unsigned nearest[PTQ_VECTOR_LENGTH] = {0};

    for (size_t i = 0; i < PTQ_VECTOR_LENGTH; i++) {
        for (size_t m = 0; m < MAGNITUDES; m++)
            s.errors[i][m] =
                importance[i] * (sizes[i] - magnitudes[m]) * (sizes[i] - magnitudes[m]);
        for (size_t m = 1; m < MAGNITUDES; m++)
            nearest[i] += s.errors[i][m] < s.errors[i][m - 1];
    }

    const unsigned likeliest = nearest[3] * MAGNITUDES + nearest[2];
    try_upper_half(&s, likeliest);
    for (unsigned top = 0; top < HALVES; top += MAGNITUDES)
        for (unsigned upper = top;
             upper < top + MAGNITUDES && s.errors[3][top / MAGNITUDES] < s.least; upper++)
            if (upper != likeliest)
                try_upper_half(&s, upper);
    return s.best;
}

void ptq_vector_round(const ptq_vector_codebook *codebook, const float *magnitudes,
                      const float *steps, const float *importance, int8_t *codes)
{
    static const float alike[PTQ_LONGEST_RUN] = {1, 1, 1, 1, 1, 1, 1, 1};
    float sizes[PTQ_LONGEST_RUN] = {0};
    unsigned signs = 0;
    size_t cheapest = 0; /* to give the wrong sign */

    importance = importance ? importance : alike;
    for (size_t i = 0; i < codebook->run; i++) {
        sizes[i] = fabsf(steps[i]);
        signs |= (unsigned)(steps[i] < 0) << i;
        if (importance[i] * sizes[i] < importance[cheapest] * sizes[cheapest])
            cheapest = i;
    }
    if (codebook->even_signs && __builtin_parity(signs)) {
        signs ^= 1U << cheapest;
        sizes[cheapest] = -sizes[cheapest];
    }
    for (size_t i = 0; i < codebook->run; i += PTQ_VECTOR_LENGTH)
        ptq_vector_decode(nearest_entry(codebook, magnitudes, sizes + i, importance + i),
                          signs >> i, codes + i);
}
