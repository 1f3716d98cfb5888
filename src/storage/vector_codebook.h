/* Vector quantization: neighbouring codes whose magnitudes must form an entry of a codebook.
 *
 * The codes run from -8 to 7. Code c and its negative ~c both have the magnitude number c. */
#ifndef PTQ_STORAGE_VECTOR_CODEBOOK_H
#define PTQ_STORAGE_VECTOR_CODEBOOK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PTQ_VECTOR_LENGTH = 4, PTQ_LONGEST_RUN = 8 };

typedef struct ptq_vector_codebook {
    /* Rising. Each has an octal digit for each magnitude, the first code's lowest. */
    const uint16_t *entries;
    size_t count;
    size_t run;      /* the codes that are chosen together: one vector, or two */
    bool even_signs; /* a run has an even number of negative codes */
} ptq_vector_codebook;

/* `signs` has a bit for each negative code. */
static inline void ptq_vector_decode(unsigned entry, unsigned signs, int8_t *codes)
{
    for (unsigned i = 0; i < PTQ_VECTOR_LENGTH; i++)
        codes[i] = (int8_t)((int)(entry >> 3 * i & 7) ^ -(int)(signs >> i & 1));
}

unsigned ptq_vector_signs(const int8_t *codes);

/* Of the entry that has the magnitudes of these codes. */
size_t ptq_vector_index(const ptq_vector_codebook *codebook, const int8_t *codes);

/* The codes of a run that are nearest to `steps`, by the squared error times `importance` (NULL:
 * alike). `magnitudes` has the level of each magnitude number. */
void ptq_vector_round(const ptq_vector_codebook *codebook, const float *magnitudes,
                      const float *steps, const float *importance, int8_t *codes);

#endif
