/* Memory that is given back all at once. A zeroed ptq_arena is ready; one thread uses it. */
#ifndef PTQ_BASE_ARENA_H
#define PTQ_BASE_ARENA_H

#include "base/error.h"
#include "base/sizes.h"

typedef struct ptq_arena {
    struct ptq_arena_block *blocks;
} ptq_arena;

enum { PTQ_ALIGNMENT = 64 };

/* Zeroed memory, or NULL when it runs out or the size overflows. A count of zero is fine.
 * Sizes from PTQ_ALIGNMENT up are aligned to it, and smaller ones for any scalar. */
void *ptq_arena_alloc(ptq_arena *arena, size_t count, size_t size);
/* The same without the zeros, for what is about to be overwritten. */
void *ptq_arena_reserve(ptq_arena *arena, size_t count, size_t size);
void *ptq_arena_copy(ptq_arena *arena, const void *data, size_t bytes);

/* A terminated copy of `length` characters. */
char *ptq_arena_text(ptq_arena *arena, const char *text, size_t length);
char *ptq_arena_printf(ptq_arena *arena, const char *format, ...) PTQ_PRINTF(2);

/* Moves everything that `other` holds into `arena`. */
void ptq_arena_adopt(ptq_arena *arena, ptq_arena *other);

/* Leaves the arena empty and ready. */
void ptq_arena_free(ptq_arena *arena);

/* Returns from the enclosing function when an allocation gave NULL. */
#define PTQ_TRY_MEMORY(allocation, err) \
    do {                                \
        if (!(allocation))              \
            return ptq_no_memory(err);  \
    } while (0)

#define PTQ_ALLOCATE_WITH(allocate, pointer, arena, count, err)         \
    do {                                                                \
        const size_t count_ = (count);                                  \
        (pointer) = allocate((arena), count_, sizeof *(pointer));       \
        if (!(pointer))                                                 \
            return ptq_no_memory_for((err), count_, sizeof *(pointer)); \
    } while (0)

/* Points `pointer` at `count` zeroed elements, or returns from the enclosing function. */
#define PTQ_NEW(pointer, arena, count, err) \
    PTQ_ALLOCATE_WITH(ptq_arena_alloc, pointer, arena, count, err)

/* The same for elements that are about to be overwritten. */
#define PTQ_RESERVE(pointer, arena, count, err) \
    PTQ_ALLOCATE_WITH(ptq_arena_reserve, pointer, arena, count, err)

/* A growing array in an arena. Growing moves the items. */
#define PTQ_LIST(type)                                        \
    struct {                                                  \
        type *items; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count, capacity;                               \
    }

void *ptq_arena_grow(ptq_arena *arena, const void *items, size_t *capacity, size_t item_size);

/* Appends the last argument to `list`, or returns from the enclosing function. */
#define PTQ_PUSH(list, arena, err, ...)                                                        \
    do {                                                                                       \
        if ((list).count == (list).capacity) {                                                 \
            void *grown_ =                                                                     \
                ptq_arena_grow((arena), (list).items, &(list).capacity, sizeof *(list).items); \
            if (!grown_)                                                                       \
                return ptq_no_memory(err);                                                     \
            (list).items = grown_;                                                             \
        }                                                                                      \
        (list).items[(list).count] = (__VA_ARGS__);                                            \
        (list).count++;                                                                        \
    } while (0)

#endif
