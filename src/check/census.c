#include "check/census.h"

#include "graph/conversion.h"

#include <stdlib.h>

/* Follows input 0 back through conversions and reshapes. NULL where that ends at no constant. */
static const ptq_value *stored_as(const ptq_value *value)
{
    static const char *const carriers[] = {PTQ_DEQUANTIZE, PTQ_QUANTIZE, "Cast",
                                           "Identity",     "Reshape",    "Transpose"};

    while (value && !value->constant) {
        const ptq_node *producer = value->producer;

        value = NULL;
        for (size_t i = 0; i < PTQ_COUNT(carriers); i++)
            if (ptq_node_is(producer, carriers[i]))
                value = ptq_node_input(producer, 0);
    }
    return value;
}

static void count_bytes(const ptq_value *value, bool *counted, ptq_census *census)
{
    if (!value || !value->constant || counted[value->id])
        return;
    counted[value->id] = true;
    census->bytes += ptq_tensor_bytes(value->constant);
}

static bool forks_int8(const ptq_node *node)
{
    const ptq_value *codes = ptq_node_output(node, 0), *zero = ptq_node_input(node, 2);

    if (!ptq_node_is(node, PTQ_QUANTIZE) || !codes || !zero || zero->type != PTQ_I8 ||
        ptq_node_constant(node, 0))
        return false;
    const ptq_node *next = ptq_sole_consumer(codes);
    const ptq_value *real = ptq_node_is(next, PTQ_DEQUANTIZE) ? ptq_node_output(next, 0) : codes;

    return real && real->uses.count + real->is_output > 1;
}

ptq_status ptq_census_take(const ptq_graph *graph, ptq_census *census, ptq_error *err)
{
    bool *counted;

    *census = (ptq_census){0};
    PTQ_NEW(counted, graph->arena, graph->values.count, err);
    PTQ_EACH_NODE_DEEP (node, graph) {
        const ptq_value *value = ptq_node_multiplies(node) ? ptq_node_input(node, 1) : NULL;
        const ptq_value *stored = stored_as(value);

        census->forked_int8 += forks_int8(node);
        if (!stored)
            continue;
        census->weights += counted[stored->id] ? 0 : ptq_tensor_count(stored->constant);
        count_bytes(stored, counted, census);
        for (; value != stored; value = value->producer->inputs.items[0]) {
            if (!ptq_node_is(value->producer, PTQ_DEQUANTIZE))
                continue;
            count_bytes(ptq_node_input(value->producer, 1), counted, census);
            count_bytes(ptq_node_input(value->producer, 2), counted, census);
            if (!census->first_stored_as_codes && !ptq_dtypes[stored->constant->type].is_float)
                census->first_stored_as_codes = stored->name;
        }
    }
    return PTQ_OK;
}

static ptq_status find_broken_pair(const ptq_layer *layer, ptq_arena *scratch, bool *breaks,
                                   ptq_error *err)
{
    int8_t *codes;
    int widest = 0;

    PTQ_NEW(codes, scratch, layer->rows * layer->columns, err);
    ptq_layer_copy_rows(layer, layer->weights->constant, codes);
    for (size_t row = 0; row < layer->rows; row++, codes += layer->columns)
        for (size_t pair = 0; pair < layer->columns / 2; pair++)
            widest = PTQ_MAX(widest, abs(codes[2 * pair] + codes[2 * pair + 1]));
    *breaks = widest > PTQ_PAIR_LIMIT;
    return PTQ_OK;
}

ptq_status ptq_breaks_pair_limit(const ptq_layer *layer, bool *breaks, ptq_error *err)
{
    ptq_arena scratch = {0};

    *breaks = false;
    if (layer->weights->constant->type != PTQ_I8 || ptq_layer_is_depthwise(layer))
        return PTQ_OK;
    const ptq_status status = find_broken_pair(layer, &scratch, breaks, err);
    ptq_arena_free(&scratch);
    return status;
}
