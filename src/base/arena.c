#include "base/arena.h"

#include "base/sanitizer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Under the sanitizer every allocation gets a block to itself, so that an overrun shows. */
enum { BLOCK_BYTES = PTQ_ASAN ? 0 : 32 * 1024 };
/* Each step of a program has an arena, and most of those hold next to nothing. So blocks start
 * small, and double. */
enum { FIRST_BLOCK_BYTES = 1024 };

struct ptq_arena_block {
    struct ptq_arena_block *next;
    uint8_t *free, *end;
};

static void *take(struct ptq_arena_block *block, size_t bytes)
{
    const size_t alignment = bytes >= PTQ_ALIGNMENT ? PTQ_ALIGNMENT : _Alignof(max_align_t);
    const size_t padding = -(uintptr_t)block->free % alignment;
    const size_t room = (size_t)(block->end - block->free);

    if (padding > room || bytes > room - padding)
        return NULL;
    block->free += padding + bytes;
    PTQ_FORBID(block->free, (size_t)(block->end - block->free));
    return block->free - bytes;
}

/* One fault then serves 512 pages, and weights stream past with fewer misses of the TLB. */
static void ask_for_huge_pages(uint8_t *memory, size_t bytes)
{
    const size_t huge = (size_t)2 << 20, before = -(uintptr_t)memory % huge;

    if (bytes >= before + huge)
        madvise(memory + before, (bytes - before) / huge * huge, MADV_HUGEPAGE);
}

static struct ptq_arena_block *new_block(size_t bytes, bool zeroed)
{
    struct ptq_arena_block *block;
    size_t total;

    if (!ptq_size_add(bytes, sizeof *block + PTQ_ALIGNMENT, &total) || total > PTRDIFF_MAX)
        return NULL;
    block = zeroed ? calloc(1, total) : malloc(total);
    if (block) {
        ask_for_huge_pages((uint8_t *)block, total);
        block->free = (uint8_t *)(block + 1);
        block->end = (uint8_t *)block + total;
    }
    return block;
}

static void *allocate(ptq_arena *arena, size_t count, size_t size, bool zeroed)
{
    size_t bytes;

    if (!ptq_size_mul(count, size, &bytes))
        return NULL;
    void *memory = arena->blocks && BLOCK_BYTES > 0 ? take(arena->blocks, bytes) : NULL;
    if (memory)
        return memory;

    const bool alone = bytes + 1 > BLOCK_BYTES / 4;
    const size_t last = arena->blocks ? (size_t)(arena->blocks->end - (uint8_t *)arena->blocks) : 0;
    const size_t shared =
        PTQ_MIN(PTQ_MAX(2 * last, (size_t)FIRST_BLOCK_BYTES), (size_t)BLOCK_BYTES);
    struct ptq_arena_block *block =
        new_block(alone ? bytes : PTQ_MAX(bytes, shared), zeroed || !alone);
    if (!block)
        return NULL;
    /* A large allocation goes behind the first block, whose free room stays in use. */
    struct ptq_arena_block **link = alone && arena->blocks ? &arena->blocks->next : &arena->blocks;
    block->next = *link;
    *link = block;
    memory = take(block, bytes);
    if (alone) /* what is left of it may not be zeroed */
        block->end = block->free;
    return memory;
}

void *ptq_arena_alloc(ptq_arena *arena, size_t count, size_t size)
{
    return allocate(arena, count, size, true);
}

void *ptq_arena_reserve(ptq_arena *arena, size_t count, size_t size)
{
    return allocate(arena, count, size, false);
}

void *ptq_arena_copy(ptq_arena *arena, const void *data, size_t bytes)
{
    void *copy = ptq_arena_reserve(arena, bytes, 1);

    if (copy && bytes)
        memcpy(copy, data, bytes);
    return copy;
}

char *ptq_arena_text(ptq_arena *arena, const char *text, size_t length)
{
    char *copy = ptq_arena_alloc(arena, length + 1, 1);

    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

char *ptq_arena_printf(ptq_arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *text = length < 0 ? NULL : ptq_arena_alloc(arena, (size_t)length + 1, 1);
    if (text) {
        va_start(args, format);
        vsnprintf(text, (size_t)length + 1, format, args);
        va_end(args);
    }
    return text;
}

void *ptq_arena_grow(ptq_arena *arena, const void *items, size_t *capacity, size_t item_size)
{
    const size_t wider = *capacity ? 2 * *capacity : 2;
    void *grown = ptq_arena_alloc(arena, wider, item_size);

    if (!grown)
        return NULL;
    if (*capacity)
        memcpy(grown, items, *capacity * item_size);
    *capacity = wider;
    return grown;
}

void ptq_arena_adopt(ptq_arena *arena, ptq_arena *other)
{
    struct ptq_arena_block **end = &other->blocks;

    while (*end)
        end = &(*end)->next;
    *end = arena->blocks;
    arena->blocks = other->blocks;
    other->blocks = NULL;
}

void ptq_arena_free(ptq_arena *arena)
{
    while (arena->blocks) {
        struct ptq_arena_block *block = arena->blocks;

        arena->blocks = block->next;
        free(block);
    }
}
