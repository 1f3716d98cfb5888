/* A hash table from names to pointers. A zeroed ptq_names is empty. */
#ifndef PTQ_BASE_NAMES_H
#define PTQ_BASE_NAMES_H

#include "base/arena.h"

typedef struct ptq_names {
    struct ptq_name_slot *slots;
    size_t count, capacity;
} ptq_names;

/* NULL when the name is absent. */
void *ptq_names_get(const ptq_names *names, const char *name);

/* Adds or replaces. `name` is not copied. */
ptq_status ptq_names_set(ptq_names *names, ptq_arena *arena, const char *name, void *item,
                         ptq_error *err);

#endif
