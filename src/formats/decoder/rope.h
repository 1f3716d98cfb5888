/* Rotary positions: how fast each pair of a head's elements turns. */
#ifndef PTQ_FORMATS_DECODER_ROPE_H
#define PTQ_FORMATS_DECODER_ROPE_H

#include <stdbool.h>
#include <stddef.h>

/* YaRN stretches the pairs that turn under `slow` times in the original context, leaves those that
 * turn over `fast` times, and blends those between. */
typedef struct ptq_yarn {
    double fast, slow; /* 0 without it */
    bool truncates;    /* the blend begins and ends at whole pairs */
} ptq_yarn;

/* The divisor by which GGUF says that a pair does not turn. */
#define PTQ_STILL_PAIR 1e30F

typedef struct ptq_rope {
    double base;
    double stretch;   /* divides every position */
    double magnitude; /* multiplies the turned elements */
    size_t original_context;
    ptq_yarn yarn;
    const float *divisors; /* of each pair's frequency; may be NULL */
    /* LongRoPE takes these in their place for text beyond the original context. May be NULL. */
    const float *long_divisors;
} ptq_rope;

/* What llama.cpp takes YaRN to be, and transformers unless it is told otherwise. */
static const ptq_yarn ptq_usual_yarn = {32, 1, true};
double ptq_yarn_magnitude(double stretch, double strength);

bool ptq_rope_is_possible(const ptq_rope *rope);

/* In radians for each token. `divisors` are either of the rope's. */
void ptq_rope_frequencies(const ptq_rope *rope, const float *divisors, size_t pairs,
                          float *frequencies);

#endif
