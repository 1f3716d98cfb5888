#include "support/testing.h"

#include <string.h>

void assert_contains(const char *text, const char *words)
{
    if (!strstr(text, words))
        fail_now("\"%s\" lacks \"%s\"", text, words);
}

/* SplitMix64. */
uint64_t random_bits(uint64_t *seed)
{
    uint64_t bits = *seed += 0x9e3779b97f4a7c15U;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

int64_t random_int(uint64_t *seed, int64_t least, int64_t most)
{
    return least + (int64_t)(random_bits(seed) % (uint64_t)(most - least + 1));
}

float random_float(uint64_t *seed, float least, float most)
{
    return least + (most - least) * (float)(random_bits(seed) >> 40) * 0x1p-24F;
}
