/* Size arithmetic. Sizes that come from a file go through the checked functions. */
#ifndef PTQ_BASE_SIZES_H
#define PTQ_BASE_SIZES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTQ_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PTQ_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PTQ_MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct ptq_bytes {
    const uint8_t *data;
    size_t size;
} ptq_bytes;

/* False on overflow. */
static inline bool ptq_size_mul(size_t a, size_t b, size_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool ptq_size_add(size_t a, size_t b, size_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

static inline size_t ptq_divide_up(size_t size, size_t unit)
{
    return size / unit + (size % unit != 0);
}

static inline size_t ptq_round_up(size_t size, size_t unit)
{
    return ptq_divide_up(size, unit) * unit;
}

#endif
