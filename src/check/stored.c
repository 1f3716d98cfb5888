#include "check/stored.h"

#include "graph/qdq.h"
#include "graph/qmatrix_node.h"
#include "ops/table.h"
#include "storage/qtype_text.h"

#include <inttypes.h>

/* Follows input 0 back through conversions and reshapes. NULL where that ends at no constant. */
static ptq_value *trace_back(ptq_value *value, ptq_stored *stored)
{
    const uint32_t carriers =
        PTQ_OP_QUANTIZES | PTQ_OP_CASTS | PTQ_OP_COPIES | PTQ_OP_RESHAPES | PTQ_OP_TRANSPOSES;

    for (value = ptq_value_before(value, carriers);
         ptq_producer_with(value, PTQ_OP_DEQUANTIZES) ||
         (value && ptq_node_scales_codes(value->producer));
         value = ptq_value_before(ptq_node_input(value->producer, 0), carriers))
        stored->dequantize = value->producer;
    return value && value->constant ? value : NULL;
}

/* A float constant, or that from which a Mul or a Gather makes the value. */
static const ptq_value *scales_behind(const ptq_value *value)
{
    const ptq_node *maker = value ? value->producer : NULL;

    if (ptq_node_operation(maker) == PTQ_MULTIPLICATION || ptq_node_looks_up(maker))
        value = ptq_node_input(maker, !ptq_node_constant(maker, 0));
    return value && value->constant && ptq_dtypes[value->constant->type].is_float ? value : NULL;
}

static const ptq_node *next_node(const ptq_value *value)
{
    const ptq_node *next = ptq_sole_consumer(value);

    return next && ptq_node_output(next, 0) ? next : NULL;
}

/* For an operator that gives integers: finds the node that scales them. */
static void follow_to_scales(ptq_stored *stored)
{
    const ptq_value *value = stored->result;
    const ptq_node *next = next_node(value);

    while (ptq_node_has(next, PTQ_OP_CASTS | PTQ_OP_SLICES) ||
           ptq_node_operation(next) == PTQ_SUBTRACTION) {
        value = next->outputs.items[0];
        next = next_node(value);
    }
    if (ptq_node_operation(next) != PTQ_MULTIPLICATION && !ptq_node_has(next, PTQ_OP_DEQUANTIZES))
        return;
    stored->scales = scales_behind(ptq_node_input(next, ptq_node_input(next, 0) == value));
    stored->result = next->outputs.items[0];
}

/* After a layer whose rows the file keeps in another order. */
static bool restores_order(const ptq_node *node)
{
    return ptq_node_looks_up(node) && !node->source && ptq_attr_int(node, "axis", 0) == -1;
}

/* A QuantizeLinear may stand for a Relu too. */
static void follow_to_end(ptq_stored *stored)
{
    const ptq_node *next = next_node(stored->result);

    if (ptq_node_has(next, PTQ_OP_QUANTIZES) || restores_order(next) ||
        (ptq_node_operation(next) == PTQ_ADDITION &&
         (ptq_node_constant(next, 0) || ptq_node_constant(next, 1))))
        stored->result = next->outputs.items[0];
}

static void read_packing(const ptq_node *node, ptq_stored *stored)
{
    const int64_t bits = ptq_attr_int(node, "bits", 4), block = ptq_attr_int(node, "block_size", 0);
    const ptq_shape asked = {2, {ptq_attr_int(node, "N", 0), ptq_attr_int(node, "K", 0)}};
    ptq_qmatrix matrix;

    if (ptq_qmatrix_find(node, &matrix)) {
        stored->count = matrix.rows * matrix.columns;
        stored->holder = node;
        return;
    }
    if (!block || bits < 1 || bits > 8 || stored->bits > 8)
        return;
    stored->count = stored->count * stored->bits / (unsigned)bits;
    if (ptq_shape_valid(&asked) && ptq_shape_count(&asked)) /* without the padding */
        stored->count = ptq_shape_count(&asked);
    stored->bits = (unsigned)bits;
    stored->block = block;
}

static const ptq_value *optional_input(const ptq_node *node, size_t slot)
{
    return slot ? ptq_node_input(node, slot) : NULL;
}

static bool find_in(ptq_weight_slots slots, ptq_node *node, ptq_stored *stored)
{
    const bool gathers = ptq_node_looks_up(node);
    ptq_layer table;

    *stored = (ptq_stored){0};
    for (size_t slot = 0; !stored->result && slot < node->outputs.count; slot++)
        stored->result = node->outputs.items[slot];
    ptq_value *matrix = slots.use ? trace_back(ptq_node_input(node, slots.matrix), stored) : NULL;
    if (!matrix || !stored->result || (gathers && !ptq_table_with(node, matrix, &table)))
        return false;

    const ptq_node *converter = stored->dequantize;
    const ptq_dtype_traits *type = &ptq_dtypes[matrix->constant->type];
    stored->matrix = matrix;
    stored->count = ptq_tensor_count(matrix->constant);
    stored->bits = type->bits;
    stored->scales = converter ? ptq_node_input(converter, 1) : optional_input(node, slots.scales);
    stored->zeros = converter ? ptq_node_input(converter, 2) : optional_input(node, slots.zeros);
    if (!type->is_float && !stored->scales && type->bits <= 8)
        follow_to_scales(stored);
    stored->as_codes = (!type->is_float || type->bits <= 8) && (stored->scales || slots.zeros);
    read_packing(node, stored);
    if (!gathers)
        follow_to_end(stored);
    return type->is_float || stored->as_codes || !gathers;
}

bool ptq_stored_find(ptq_node *node, ptq_stored *stored)
{
    return find_in(ptq_traits_of(node)->weights, node, stored);
}

bool ptq_stored_find_recurrence(ptq_node *node, ptq_stored *stored)
{
    return find_in(ptq_traits_of(node)->recurrence, node, stored);
}

ptq_status ptq_stored_summary(const ptq_stored *stored, ptq_arena *arena, const char **text,
                              ptq_error *err)
{
    const ptq_tensor *scales = stored->scales ? stored->scales->constant : NULL;
    const bool several = scales && ptq_tensor_count(scales) > 1;
    const ptq_qtype *type = NULL;
    ptq_qmatrix matrix;

    if (stored->dequantize)
        PTQ_TRY(ptq_conversion_type(stored->dequantize, &type, err));
    if (stored->holder && ptq_qmatrix_find(stored->holder, &matrix))
        *text = ptq_qmatrix_summary(&matrix, arena);
    else if (type || !stored->as_codes)
        *text = ptq_qtype_summary(type, arena);
    else if (stored->block)
        *text = ptq_arena_printf(arena, "int%u in blocks of %" PRId64, stored->bits, stored->block);
    else
        *text = ptq_arena_printf(arena, "int%u%s", stored->bits, several ? " per channel" : "");
    return *text ? PTQ_OK : ptq_no_memory(err);
}
