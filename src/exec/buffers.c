#include "exec/buffers.h"

static size_t end_of(const ptq_lifetime *buffer)
{
    return buffer->offset + ptq_round_up(buffer->bytes, PTQ_ALIGNMENT);
}

static void drop_dead(ptq_lifetime **live, size_t step)
{
    while (*live) {
        if ((*live)->last < step)
            *live = (*live)->above;
        else
            live = &(*live)->above;
    }
}

/* The lowest gap that fits: memory that was freed lately is the likeliest to be in the cache. */
static void insert_lowest(ptq_lifetime **live, ptq_lifetime *buffer)
{
    for (buffer->offset = 0; *live && (*live)->offset < end_of(buffer); live = &(*live)->above)
        buffer->offset = end_of(*live);
    buffer->above = *live;
    *live = buffer;
}

ptq_status ptq_buffers_place(ptq_lifetime *const *buffers, size_t count, ptq_arena *arena,
                             ptq_block *block, ptq_error *err)
{
    ptq_lifetime *live = NULL;
    size_t total = PTQ_ALIGNMENT;

    for (size_t i = 0; i < count; i++) {
        if (buffers[i]->bytes > PTRDIFF_MAX / 2 || total > PTRDIFF_MAX / 2)
            return ptq_no_memory(err);
        drop_dead(&live, buffers[i]->first);
        insert_lowest(&live, buffers[i]);
        total = PTQ_MAX(total, end_of(buffers[i]));
    }
    PTQ_NEW(block->data, arena, total, err);
    block->bytes = total;
    for (size_t i = 0; i < count; i++)
        *buffers[i]->data = block->data + buffers[i]->offset;
    return PTQ_OK;
}
