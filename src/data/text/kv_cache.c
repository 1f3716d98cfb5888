#include "data/text/kv_cache.h"

#include "data/constants.h"
#include "data/text/files.h"
#include "data/text/inputs.h"
#include "graph/node.h"

#include <string.h>

static bool takes_steps(const ptq_values *fed)
{
    const ptq_value *ids = ptq_token_ids_input(fed);
    bool has_cache = false, has_branch = false;

    for (size_t i = 0; i < fed->count; i++) {
        const ptq_token_role role = ptq_token_role_by_name(fed->items[i]);

        if (role == PTQ_TOKEN_CACHE && !ptq_kv_cache_axis(fed->items[i]))
            return false;
        has_cache |= role == PTQ_TOKEN_CACHE;
        has_branch |= role == PTQ_TOKEN_CACHE_IS_USED;
    }
    return has_cache && ids &&
           (has_branch || (ids->has_shape && ids->shape.dims[ids->shape.rank - 1] == 1));
}

/* What follows the word in the name: ".0.key" for both "past_key_values.0.key" and "present.0.key".
 * NULL where it lacks the word. */
static const char *tail_after(const char *name, const char *word)
{
    static const char suffix[] = "_key_values";
    const char *tail = strcasestr(name, word);

    if (!tail)
        return NULL;
    tail += strlen(word);
    return tail + (strncmp(tail, suffix, strlen(suffix)) == 0 ? strlen(suffix) : 0);
}

static const char *next_value_of(const ptq_graph *graph, const ptq_value *input)
{
    const char *wanted = tail_after(input->alias ? input->alias : input->name, "past");

    for (size_t i = 0; i < graph->outputs.count; i++) {
        const char *name = graph->outputs.items[i]->name, *tail = tail_after(name, "present");

        if (tail && strcmp(tail, wanted) == 0)
            return name;
    }
    return NULL;
}

/* The name in `given` of the output for that input, or NULL. */
static const char *given_for(const ptq_name_pairs *given, const ptq_values *inputs, size_t index)
{
    for (size_t i = 0; i < given->count; i++)
        if (ptq_port_index(inputs, given->items[i].name) == index)
            return given->items[i].value;
    return NULL;
}

ptq_status ptq_kv_cache_pairs(const ptq_samples_spec *spec, const ptq_name_pairs *given,
                              ptq_arena *arena, ptq_name_pairs *pairs, ptq_error *err)
{
    const ptq_values *inputs = &spec->graph->inputs;
    ptq_values fed = {0};
    bool is_text = false;

    *pairs = (ptq_name_pairs){0};
    for (size_t i = 0; i < inputs->count; i++)
        if (!spec->constants || !ptq_constant_of(spec->constants, inputs->items[i]))
            PTQ_PUSH(fed, arena, err, inputs->items[i]);
    if (!spec->source && takes_steps(&fed))
        PTQ_TRY(ptq_text_is_meant(spec, arena, &is_text, err));
    for (size_t i = 0; is_text && i < fed.count; i++) {
        const ptq_value *input = fed.items[i];
        const char *output = given_for(given, &fed, i);

        if (ptq_token_role_by_name(input) != PTQ_TOKEN_CACHE)
            continue;
        output = output ? output : next_value_of(spec->graph, input);
        if (!output)
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "%s: no output is named as the next value of the cache '%s'; pair it "
                            "with one in calibration.state",
                            spec->path, input->name);
        PTQ_PUSH(*pairs, arena, err, (ptq_name_pair){input->name, output});
    }
    return PTQ_OK;
}

int ptq_kv_cache_axis(const ptq_value *input)
{
    int axis = input->shape.rank - 1;

    while (axis > 0 && input->shape.dims[axis] >= 0)
        axis--;
    return axis;
}

ptq_status ptq_kv_cache_empty(const ptq_value *input, size_t batch, ptq_arena *arena,
                              ptq_tensor *cache, ptq_error *err)
{
    *cache = (ptq_tensor){.type = input->type, .shape = input->shape};
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (input->shape.dims[axis] < 0)
            cache->shape.dims[axis] = axis == ptq_kv_cache_axis(input) ? 0 : (int64_t)batch;
    return ptq_tensor_alloc(cache, arena, err);
}

void ptq_kv_cache_shorten(const ptq_value *input, int64_t length, ptq_tensor *cache)
{
    const int axis = ptq_kv_cache_axis(input);
    ptq_shape *shape = &cache->shape;
    const size_t token = ptq_shape_span(shape, axis + 1, shape->rank) * ptq_dtype_size(cache->type);
    const size_t whole = token * (size_t)shape->dims[axis], kept = token * (size_t)length;

    for (size_t run = 0; kept && run < ptq_shape_span(shape, 0, axis); run++)
        memmove((uint8_t *)cache->data + run * kept, (uint8_t *)cache->data + run * whole, kept);
    shape->dims[axis] = length;
}
