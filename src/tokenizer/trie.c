#include "tokenizer/trie.h"

#include "base/hash.h"

struct ptq_pair_slot {
    uint32_t first, second;
    uint32_t successor; /* the value plus one, so that an empty slot holds PTQ_ABSENT */
};

/* The slot that holds the pair, or the empty one where it belongs. */
static struct ptq_pair_slot *find(const ptq_pair_map *map, uint32_t first, uint32_t second)
{
    for (size_t at = ptq_hash_pair(first, second);; at++) {
        struct ptq_pair_slot *slot = &map->slots[at & (map->capacity - 1)];

        if (!slot->successor || (slot->first == first && slot->second == second))
            return slot;
    }
}

uint32_t ptq_pair_get(const ptq_pair_map *map, uint32_t first, uint32_t second)
{
    return map->capacity ? find(map, first, second)->successor - 1 : PTQ_ABSENT;
}

static ptq_status grow(ptq_pair_map *map, ptq_arena *arena, ptq_error *err)
{
    ptq_pair_map wider = {.count = map->count, .capacity = PTQ_MAX(2 * map->capacity, 256)};

    PTQ_NEW(wider.slots, arena, wider.capacity, err);
    for (const struct ptq_pair_slot *slot = map->slots; slot != map->slots + map->capacity; slot++)
        if (slot->successor)
            *find(&wider, slot->first, slot->second) = *slot;
    *map = wider;
    return PTQ_OK;
}

ptq_status ptq_pair_set(ptq_pair_map *map, uint32_t first, uint32_t second, uint32_t value,
                        ptq_arena *arena, ptq_error *err)
{
    if (2 * map->count >= map->capacity)
        PTQ_TRY(grow(map, arena, err));

    struct ptq_pair_slot *slot = find(map, first, second);
    map->count += !slot->successor;
    *slot = (struct ptq_pair_slot){first, second, value + 1};
    return PTQ_OK;
}

ptq_status ptq_trie_set(ptq_trie *trie, ptq_bytes key, uint32_t value, ptq_arena *arena,
                        ptq_error *err)
{
    uint32_t node = PTQ_TRIE_ROOT;

    if (!trie->values.count)
        PTQ_PUSH(trie->values, arena, err, PTQ_ABSENT);
    for (size_t i = 0; i < key.size; i++) {
        uint32_t child = ptq_pair_get(&trie->children, node, key.data[i]);

        if (child == PTQ_ABSENT) {
            child = (uint32_t)trie->values.count;
            PTQ_PUSH(trie->values, arena, err, PTQ_ABSENT);
            PTQ_TRY(ptq_pair_set(&trie->children, node, key.data[i], child, arena, err));
        }
        node = child;
    }
    trie->values.items[node] = value;
    return PTQ_OK;
}

uint32_t ptq_trie_walk(const ptq_trie *trie, uint32_t node, ptq_bytes text)
{
    for (size_t i = 0; i < text.size && node != PTQ_ABSENT; i++)
        node = ptq_pair_get(&trie->children, node, text.data[i]);
    return node;
}

uint32_t ptq_trie_value(const ptq_trie *trie, uint32_t node)
{
    return node < trie->values.count ? trie->values.items[node] : PTQ_ABSENT;
}

uint32_t ptq_trie_longest(const ptq_trie *trie, uint32_t node, ptq_bytes text, size_t *size)
{
    uint32_t longest = PTQ_ABSENT;

    for (size_t i = 0; i < text.size && node != PTQ_ABSENT; i++) {
        node = ptq_pair_get(&trie->children, node, text.data[i]);
        if (ptq_trie_value(trie, node) != PTQ_ABSENT) {
            longest = ptq_trie_value(trie, node);
            *size = i + 1;
        }
    }
    return longest;
}
