/* The names that a misspelt one most resembles. */
#ifndef PTQ_CONFIG_NEAREST_H
#define PTQ_CONFIG_NEAREST_H

#include "base/sizes.h"

enum { PTQ_NEAREST_KEPT = 3, PTQ_NEAREST_LENGTH = 128 };

/* Set `wanted`, and leave the rest zero. Names are compared and shown up to PTQ_NEAREST_LENGTH. */
typedef struct ptq_nearest {
    const char *wanted;
    struct {
        char name[PTQ_NEAREST_LENGTH + 1];
        size_t distance;
    } best[PTQ_NEAREST_KEPT];
    size_t count;
} ptq_nearest;

/* Offers the first `length` characters of `name`. */
void ptq_nearest_offer(ptq_nearest *nearest, const char *name, size_t length);

typedef struct ptq_nearest_text {
    char text[PTQ_NEAREST_KEPT * (PTQ_NEAREST_LENGTH + 4)];
} ptq_nearest_text;

/* As "'a', 'b', 'c'", the nearest first. */
ptq_nearest_text ptq_nearest_print(const ptq_nearest *nearest);

#endif
