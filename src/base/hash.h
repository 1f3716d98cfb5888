#ifndef PTQ_BASE_HASH_H
#define PTQ_BASE_HASH_H

#include <stdint.h>

/* Well-mixed bits from two numbers. Sampling by a hash of sample and position, in place of a
 * random generator, picks the same values whatever the threads and their order. */
static inline uint64_t ptq_hash_pair(uint64_t a, uint64_t b)
{
    uint64_t bits = (a + 1) * 0x9e3779b97f4a7c15U + b * 0xd1b54a32d192ed03U;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* A number below `bound`, which is under 2^32, without a division. */
static inline uint64_t ptq_hash_below(uint64_t a, uint64_t b, uint64_t bound)
{
    return (ptq_hash_pair(a, b) >> 32) * bound >> 32;
}

#endif
