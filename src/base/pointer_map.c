#include "base/pointer_map.h"

#include "base/hash.h"

struct ptq_pointer_slot {
    const void *key;
    void *item;
};

/* The slot that holds `key`, or the empty one where it belongs. */
static struct ptq_pointer_slot *find(const ptq_pointer_map *map, const void *key)
{
    size_t at = ptq_hash_pair((uintptr_t)key, 0) % map->capacity;

    while (map->slots[at].key && map->slots[at].key != key)
        at = (at + 1) % map->capacity;
    return &map->slots[at];
}

void *ptq_pointer_map_get(const ptq_pointer_map *map, const void *key)
{
    return map->capacity ? find(map, key)->item : NULL;
}

ptq_status ptq_pointer_map_set(ptq_pointer_map *map, ptq_arena *arena, const void *key, void *item,
                               ptq_error *err)
{
    if (2 * map->count >= map->capacity) {
        const ptq_pointer_map old = *map;
        struct ptq_pointer_slot *slots;

        PTQ_NEW(slots, arena, 2 * old.capacity + 64, err);
        *map = (ptq_pointer_map){slots, old.count, 2 * old.capacity + 64};
        for (size_t i = 0; i < old.capacity; i++)
            if (old.slots[i].key)
                *find(map, old.slots[i].key) = old.slots[i];
    }

    struct ptq_pointer_slot *slot = find(map, key);
    map->count += !slot->key;
    *slot = (struct ptq_pointer_slot){key, item};
    return PTQ_OK;
}
