/* Looking tokens up by their text, a byte at a time. Zeroed tables are empty. */
#ifndef PTQ_TOKENIZER_TRIE_H
#define PTQ_TOKENIZER_TRIE_H

#include "base/arena.h"

/* What a failed lookup gives, and never a value or a node. */
#define PTQ_ABSENT UINT32_MAX

/* A hash table from two numbers to a third. */
typedef struct ptq_pair_map {
    struct ptq_pair_slot *slots;
    size_t count, capacity;
} ptq_pair_map;

uint32_t ptq_pair_get(const ptq_pair_map *map, uint32_t first, uint32_t second);
ptq_status ptq_pair_set(ptq_pair_map *map, uint32_t first, uint32_t second, uint32_t value,
                        ptq_arena *arena, ptq_error *err);

enum { PTQ_TRIE_ROOT = 0 };

typedef struct ptq_trie {
    ptq_pair_map children;     /* by node and byte */
    PTQ_LIST(uint32_t) values; /* by node */
} ptq_trie;

/* Adds or replaces. */
ptq_status ptq_trie_set(ptq_trie *trie, ptq_bytes key, uint32_t value, ptq_arena *arena,
                        ptq_error *err);

/* The node that `text` leads to. Each of these also takes PTQ_ABSENT as the node. */
uint32_t ptq_trie_walk(const ptq_trie *trie, uint32_t node, ptq_bytes text);
uint32_t ptq_trie_value(const ptq_trie *trie, uint32_t node);

/* The value of the longest start of `text` that has one, and its size, which is never 0. */
uint32_t ptq_trie_longest(const ptq_trie *trie, uint32_t node, ptq_bytes text, size_t *size);

static inline uint32_t ptq_trie_get(const ptq_trie *trie, ptq_bytes key)
{
    return ptq_trie_value(trie, ptq_trie_walk(trie, PTQ_TRIE_ROOT, key));
}

#endif
