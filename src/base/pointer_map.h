/* A hash table from pointers to pointers. A zeroed one is empty. It cannot be walked, since its
 * order would depend on addresses. */
#ifndef PTQ_BASE_POINTER_MAP_H
#define PTQ_BASE_POINTER_MAP_H

#include "base/arena.h"

typedef struct ptq_pointer_map {
    struct ptq_pointer_slot *slots;
    size_t count, capacity;
} ptq_pointer_map;

/* NULL when the key is absent. */
void *ptq_pointer_map_get(const ptq_pointer_map *map, const void *key);

/* Adds or replaces. The key is not NULL. */
ptq_status ptq_pointer_map_set(ptq_pointer_map *map, ptq_arena *arena, const void *key, void *item,
                               ptq_error *err);

#endif
