#include "base/json.h"

/* The allocator is the whole process's, so whichever was there goes on doing the work. */
static json_malloc_t earlier_malloc;
static json_free_t earlier_free;
static _Thread_local bool ran_out;

static void *watched_malloc(size_t size)
{
    void *memory = earlier_malloc(size);

    ran_out |= !memory;
    return memory;
}

/* At load, before any of our threads uses jansson. */
__attribute__((constructor)) static void start_watching(void)
{
    json_get_alloc_funcs(&earlier_malloc, &earlier_free);
    json_set_alloc_funcs(watched_malloc, earlier_free);
}

/* jansson may outlive this library. */
__attribute__((destructor)) static void stop_watching(void)
{
    json_malloc_t current;

    json_get_alloc_funcs(&current, NULL);
    if (current == watched_malloc)
        json_set_alloc_funcs(earlier_malloc, earlier_free);
}

ptq_status ptq_json_decode(ptq_bytes text, size_t flags, json_t **root, json_error_t *why,
                           ptq_error *err)
{
    ran_out = false;
    *root = json_loadb((const char *)text.data, text.size, flags, why);
    if (!ran_out && (*root || why->text[0]))
        return PTQ_OK;
    json_decref(*root);
    *root = NULL;
    return ptq_no_memory(err);
}

static int collect(const char *text, size_t size, void *out)
{
    ptq_buffer_append(out, text, size);
    return 0;
}

void ptq_json_encode(const json_t *root, size_t flags, ptq_buffer *out)
{
    if (!root || json_dump_callback(root, collect, out, flags) != 0)
        out->failed = true;
}
