#include "plan/ranges/saturation.h"

#include "plan/activation_type.h"

#include <math.h>

enum { MOST_VISITS = 256 };

static const ptq_interval everything = {-INFINITY, INFINITY};

/* Where the node's curve comes within `tolerance` of its limit, on the side of `far`. */
static double flat_from(const ptq_node *node, double far, double tolerance)
{
    double (*const curve)(const ptq_node *, double) = ptq_traits_of(node)->response;
    const double limit = curve(node, far);
    double near = 0;

    for (int round = 0; round < 24; round++) {
        const double middle = (near + far) / 2;

        *(fabs(curve(node, middle) - limit) > tolerance ? &near : &far) = middle;
    }
    return far;
}

static ptq_interval range_of_addend(const ptq_plan *plan, const ptq_value *addend)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, addend);

    if (addend->constant)
        return ptq_range_of_constant(addend->constant);
    return stats && !stats->unbounded ? ptq_range_minmax(&stats->histogram) : everything;
}

static ptq_interval for_value(const ptq_plan *plan, const ptq_value *value, size_t *visits);

static ptq_interval for_use(const ptq_plan *plan, ptq_use use, size_t *visits)
{
    const ptq_node *node = use.node;
    const ptq_value *result = ptq_node_output(node, 0);
    ptq_interval range = {0};

    if (!result || ptq_node_reads_shape(node))
        return result ? range : everything;
    if (ptq_node_has(node, PTQ_OP_SATURATES) && ptq_traits_of(node)->response) {
        const double tolerance = plan->obstacles[result->id] ? 1e-7 : 1e-4;

        return (ptq_interval){flat_from(node, -1e4, tolerance), flat_from(node, 1e4, tolerance)};
    }
    if (ptq_node_operation(node) == PTQ_ADDITION) {
        const ptq_interval sum = for_value(plan, result, visits);
        const ptq_interval other =
            isinf(sum.high) ? everything : range_of_addend(plan, node->inputs.items[!use.slot]);

        return (ptq_interval){sum.low - other.high, sum.high - other.low};
    }
    if (!ptq_node_has(node, PTQ_OP_MOVES | PTQ_OP_JOINS))
        return everything;
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot])
            range = ptq_interval_hull(range, for_value(plan, node->outputs.items[slot], visits));
    return range;
}

static ptq_interval for_value(const ptq_plan *plan, const ptq_value *value, size_t *visits)
{
    ptq_interval range = {0};

    if (value->is_output || ++*visits > MOST_VISITS)
        return everything;
    for (size_t i = 0; i < value->uses.count && !isinf(range.high); i++)
        range = ptq_interval_hull(range, for_use(plan, value->uses.items[i], visits));
    return range;
}

ptq_interval ptq_unsaturated_range(const ptq_plan *plan, const ptq_values *tensors)
{
    ptq_interval range = {0};
    size_t visits = 0;

    for (size_t i = 0; i < tensors->count; i++)
        range = ptq_interval_hull(range, for_value(plan, tensors->items[i], &visits));
    return range.high > range.low ? range : everything;
}
