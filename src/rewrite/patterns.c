#include "rewrite/patterns.h"

#include "graph/edit.h"
#include "ops/traits.h"

#include <math.h>

/* Exporters write constants such as the root of 2 in float32, or with fewer digits. */
static bool is_near(double value, double wanted)
{
    return fabs(value - wanted) <= 1e-4 * fabs(wanted);
}

/* NAN for any other input. A scalar with axes could change the result's rank. */
static double scalar_at(const ptq_node *node, size_t slot)
{
    const ptq_tensor *constant = ptq_node_constant(node, slot);

    return constant && ptq_tensor_count(constant) == 1 && constant->shape.rank <= 1
               ? ptq_tensor_real(constant, 0)
               : NAN;
}

/* The other input of arithmetic with a scalar, and what is done to it; or NULL. */
static ptq_value *mapped_input(const ptq_node *node, ptq_scalar_map *map)
{
    for (size_t slot = 0; ptq_node_operation(node) && slot < 2; slot++)
        if (!isnan(scalar_at(node, !slot))) {
            *map = ptq_node_affine(node, slot, scalar_at(node, !slot));
            return ptq_node_input(node, slot);
        }
    return NULL;
}

/* The x of a node that gives x * factor + shift, or NULL. */
static ptq_value *input_mapped_by(const ptq_node *node, double factor, double shift)
{
    ptq_scalar_map map;
    ptq_value *input = mapped_input(node, &map);

    return input && is_near(map.factor, factor) && is_near(map.shift, shift) ? input : NULL;
}

static ptq_node *next_node(const ptq_node *node)
{
    ptq_node *next = node ? ptq_sole_consumer(ptq_node_output(node, 0)) : NULL;

    return next && next->graph == node->graph && ptq_node_output(next, 0) ? next : NULL;
}

static ptq_node *node_before(const ptq_node *node, size_t slot)
{
    const ptq_value *input = node ? ptq_node_input(node, slot) : NULL;

    return input ? input->producer : NULL;
}

/* The factor by which a Mul or a Div scales `x` to give `value`, or NAN. */
static double multiple_of(const ptq_value *value, const ptq_value *x)
{
    ptq_scalar_map map = {.factor = NAN};

    if (value == x)
        return 1;
    return value && mapped_input(value->producer, &map) == x && map.shift == 0 ? map.factor : NAN;
}

/* The node that gives factor * x * gate, in whichever order it is multiplied; or NULL. */
static ptq_node *gated_product(const ptq_node *gate, const ptq_value *x, double factor)
{
    bool has_x = false;

    for (ptq_node *node = next_node(gate); node; gate = node, node = next_node(node)) {
        const ptq_value *so_far = gate->outputs.items[0];
        double step = multiple_of(node->outputs.items[0], so_far);

        if (isnan(step) && !has_x && ptq_node_operation(node) == PTQ_MULTIPLICATION) {
            step = multiple_of(ptq_node_input(node, ptq_node_input(node, 0) == so_far), x);
            has_x = true;
        }
        factor /= step;
        if (isnan(factor) || (has_x && is_near(factor, 1)))
            return isnan(factor) ? NULL : node;
    }
    return NULL;
}

/* x * (1 + erf(x / sqrt(2))) / 2 */
static ptq_status find_gelu(const ptq_node *erf, ptq_error *err)
{
    ptq_value *x = input_mapped_by(node_before(erf, 0), sqrt(0.5), 0);
    ptq_node *last =
        x && input_mapped_by(next_node(erf), 1, 1) ? gated_product(next_node(erf), x, 0.5) : NULL;

    return last ? ptq_node_become(last, "Gelu", &x, 1, err) : PTQ_OK;
}

/* x * clip(x + 3, 0, 6) / 6, or x times the HardSigmoid that equals that. */
static ptq_status find_hard_swish(const ptq_node *gate, ptq_error *err)
{
    const bool is_sigmoid = ptq_node_is(gate, "HardSigmoid");
    ptq_value *x = NULL;
    float min, max;

    if (is_sigmoid && is_near(ptq_attr_float(gate, "alpha", 0.2F), 1.0 / 6) &&
        ptq_attr_float(gate, "beta", 0.5F) == 0.5F)
        x = ptq_node_input(gate, 0);
    else if (ptq_node_clamp(gate, &min, &max) && min == 0 && max == 6)
        x = input_mapped_by(node_before(gate, 0), 1, 3);

    ptq_node *last = x ? gated_product(gate, x, is_sigmoid ? 1 : 1.0 / 6) : NULL;
    return last ? ptq_node_become(last, "HardSwish", &x, 1, err) : PTQ_OK;
}

/* The input of a mean over its last axis, or NULL. */
static ptq_value *averaged_rows(const ptq_node *mean)
{
    if (!ptq_node_is(mean, "ReduceMean") || !ptq_attr_int(mean, "keepdims", 1))
        return NULL;
    const ptq_ints axes = ptq_attr_ints(mean, "axes");
    const double axis = axes.count == 1 ? (double)axes.items[0] : scalar_at(mean, 1);
    ptq_value *input = ptq_node_input(mean, 0);

    return input && (axis == -1 || (input->has_shape && axis == input->shape.rank - 1)) ? input
                                                                                        : NULL;
}

static bool squares(const ptq_node *node, const ptq_value *x)
{
    return node && ptq_node_input(node, 0) == x &&
           (ptq_node_is(node, "Pow")
                ? scalar_at(node, 1) == 2
                : ptq_node_operation(node) == PTQ_MULTIPLICATION && ptq_node_input(node, 1) == x);
}

/* The constant with which the node after `node` does that along the last axis, or NULL. */
static ptq_value *row_operand(const ptq_node *node, ptq_operation operation)
{
    const ptq_node *next = next_node(node);
    ptq_value *operand = ptq_node_operation(next) == operation
                             ? ptq_node_input(next, !ptq_node_constant(next, 0))
                             : NULL;

    return operand && operand->constant && operand->constant->shape.rank == 1 &&
                   operand->constant->shape.dims[0] > 1
               ? operand
               : NULL;
}

/* (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * gain + offset */
static ptq_status find_layer_normalization(const ptq_node *division, ptq_error *err)
{
    const ptq_node *centring = node_before(division, 0), *root = node_before(division, 1);
    ptq_value *x = averaged_rows(node_before(centring, 1));
    ptq_value *gain = row_operand(division, PTQ_MULTIPLICATION);
    ptq_scalar_map sum = {0};

    if (!x || !gain || ptq_node_operation(centring) != PTQ_SUBTRACTION ||
        ptq_node_input(centring, 0) != x || !ptq_node_is(root, "Sqrt"))
        return PTQ_OK;
    const ptq_value *variance = mapped_input(node_before(root, 0), &sum);
    const ptq_value *square =
        variance && sum.factor == 1 ? averaged_rows(variance->producer) : NULL;
    if (!square || !squares(square->producer, centring->outputs.items[0]))
        return PTQ_OK;

    ptq_node *last = next_node(division);
    ptq_value *offset = row_operand(last, PTQ_ADDITION);
    last = offset ? next_node(last) : last;
    PTQ_TRY(ptq_node_become(last, "LayerNormalization", (ptq_value *[]){x, gain, offset}, 3, err));
    return ptq_attr_set_float(last, "epsilon", (float)sum.shift, err);
}

ptq_status ptq_rewrite_spelled_out_operators(ptq_graph *graph, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph) {
        if (ptq_node_is(node, "Erf"))
            PTQ_TRY(find_gelu(node, err));
        else if (ptq_node_operation(node) == PTQ_DIVISION)
            PTQ_TRY(find_layer_normalization(node, err));
        else
            PTQ_TRY(find_hard_swish(node, err));
    }
    return ptq_graph_prune(graph, err);
}
