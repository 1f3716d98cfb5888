/* The nodes of a block's feed-forward network, or of its mixture of experts. */
#include "formats/decoder/builder.h"

#include "graph/decoder_nodes.h"

#include <math.h>

ptq_status ptq_build_activation(const ptq_builder *b, const char *stem, const char *suffix,
                                ptq_value **x, ptq_error *err)
{
    const ptq_activation activation = b->decoder->activation;
    const ptq_setting *slope = ptq_family_setting(b->decoder->family, "swiglu_alpha");

    PTQ_TRY(ptq_build_node(b, activation == PTQ_SILU ? "Swish" : "Gelu", PTQ_VALUES_OF(*x), stem,
                           suffix, x, err));
    if (activation == PTQ_GELU_TANH)
        return ptq_attr_set_text(b->graph->last, "approximate", "tanh", err);
    return slope ? ptq_attr_set_float(b->graph->last, "alpha", (float)slope->fallback, err)
                 : PTQ_OK;
}

static ptq_status with_number(const ptq_builder *b, const char *op, double number,
                              const char *suffix, ptq_value **x, ptq_error *err)
{
    ptq_value *constant;

    PTQ_TRY(ptq_build_real(b, (*x)->name, ".operand", number, &constant, err));
    return ptq_build_node(b, op, PTQ_VALUES_OF(*x, constant), (*x)->name, suffix, x, err);
}

/* gpt-oss limits both factors, and adds one to the linear one. A Clip would be fused into the
 * product before it, which then could not be streamed. */
static ptq_status limit_factors(const ptq_builder *b, ptq_value **gate, ptq_value **up,
                                ptq_error *err)
{
    const ptq_setting *limit = ptq_family_setting(b->decoder->family, "swiglu_limit");

    if (!limit)
        return PTQ_OK;
    PTQ_TRY(with_number(b, "Min", limit->fallback, ".capped", gate, err));
    PTQ_TRY(with_number(b, "Min", limit->fallback, ".capped", up, err));
    PTQ_TRY(with_number(b, "Max", -limit->fallback, ".floored", up, err));
    return with_number(b, "Add", 1, ".shifted", up, err);
}

static ptq_status add_network(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    const size_t width = b->decoder->mlp_width;
    const ptq_module_role first = b->next->role;
    ptq_value *gate, *up;

    PTQ_TRY(ptq_build_linear(b, *x, &gate, err));
    if (first == PTQ_UP) {
        PTQ_TRY(ptq_build_activation(b, b->next->name, ".input", &gate, err));
        return ptq_build_linear(b, gate, x, err);
    }
    if (first != PTQ_GATE_UP) {
        PTQ_TRY(ptq_build_linear(b, *x, &up, err));
    } else {
        PTQ_TRY(ptq_build_slice(b, gate, width, width, ".up", &up, err));
        PTQ_TRY(ptq_build_slice(b, gate, 0, width, ".gate", &gate, err));
    }
    PTQ_TRY(limit_factors(b, &gate, &up, err));
    PTQ_TRY(ptq_build_activation(
        b, gate->name, b->decoder->activation == PTQ_SILU ? ".swish" : ".gelu", &gate, err));
    PTQ_TRY(ptq_build_node(b, "Mul", PTQ_VALUES_OF(gate, up), b->next->name, ".input", x, err));
    return ptq_build_linear(b, *x, x, err);
}

/* The router reads `x`, and the experts `tokens`. `scales` may be NULL. */
static ptq_status add_mixture(ptq_builder *b, ptq_value *tokens, const float *scales, ptq_value **x,
                              ptq_error *err)
{
    const ptq_experts *experts = &b->decoder->experts;
    const char *router = b->next->name;
    ptq_value *scores, **parts; /* the shares, and each expert's rows */

    PTQ_NEW(parts, b->graph->arena, 1 + experts->count, err);
    PTQ_TRY(ptq_build_linear(b, *x, &scores, err));
    PTQ_TRY(ptq_build_node(b, PTQ_ROUTE, PTQ_VALUES_OF(scores), router, ".shares", parts, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "k", (int64_t)experts->used, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "normalize", experts->normalized, err));
    for (size_t i = 0; i < experts->count; i++) {
        PTQ_TRY(ptq_build_node(b, PTQ_DISPATCH, PTQ_VALUES_OF(tokens, parts[0]), b->next->name,
                               ".input", &parts[1 + i], err));
        PTQ_TRY(ptq_attr_set_int(b->graph->last, "expert", (int64_t)i, err));
        PTQ_TRY(add_network(b, &parts[1 + i], err));
        if (scales)
            PTQ_TRY(with_number(b, "Mul", scales[i], ".scaled", &parts[1 + i], err));
    }
    return ptq_build_node(b, PTQ_COMBINE, parts, 1 + experts->count, router, ".mixture", x, err);
}

/* Only in the graph: the file keeps the two apart. */
static ptq_status fold_gain(ptq_node *router, const float *gain, ptq_error *err)
{
    const ptq_module *module = router->source;
    const double root = sqrt((double)module->columns);
    ptq_tensor folded = ptq_matrix_tensor(PTQ_F32, module->rows, module->columns);

    if (!module->weights.type)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the router '%s' is quantized; start from the float model", module->name);
    PTQ_TRY(ptq_tensor_alloc(&folded, router->graph->arena, err));
    for (size_t i = 0; i < ptq_tensor_count(&folded); i++)
        ((float *)folded.data)[i] =
            (float)(ptq_tensor_real(&module->weights, i) * gain[i % module->columns] / root);
    return ptq_value_set_constant(router->graph, router->inputs.items[1], &folded, err);
}

/* The router and the experts read one norm with different gains. The router's goes into its
 * weights, so that the experts' inputs follow from the router's, which a fit relies on. */
static ptq_status add_mixture_with_norms(ptq_builder *b, ptq_value *input, ptq_value **x,
                                         ptq_error *err)
{
    ptq_value *router_gain, *gain, *scales, *tokens;

    PTQ_TRY(ptq_build_vector(b, &router_gain, err));
    PTQ_TRY(ptq_build_vector(b, &gain, err));
    PTQ_TRY(ptq_build_vector(b, &scales, err));
    *x = input;
    PTQ_TRY(ptq_build_plain_norm(b, b->decoder->width, x, err));
    PTQ_TRY(ptq_build_node(b, "Mul", PTQ_VALUES_OF(*x, gain), (*x)->name, ".scaled", &tokens, err));
    PTQ_TRY(add_mixture(b, tokens, scales->constant->data, x, err));
    PTQ_TRY(fold_gain(tokens->producer->next, router_gain->constant->data, err));
    return ptq_build_norm(b, PTQ_EXPERTS_POST_NORM, x, err);
}

/* Beside the experts. */
static ptq_status add_shared(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    ptq_value *input = *x, *share;

    PTQ_TRY(add_network(b, x, err));
    if (b->next->role != PTQ_SHARED_ROUTER)
        return ptq_build_norm(b, PTQ_SHARED_POST_NORM, x, err);
    PTQ_TRY(ptq_build_linear(b, input, &share, err));
    return ptq_build_gate(b, "Sigmoid", share, (*x)->name, ".scaled", x, err);
}

ptq_status ptq_build_mlp(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    ptq_value *input = *x, *shared;

    PTQ_TRY(ptq_build_norm(b, PTQ_MLP_NORM, x, err));
    if (b->next->role != PTQ_SHARED_GATE)
        return b->next->role == PTQ_ROUTER ? add_mixture(b, *x, NULL, x, err)
                                           : add_network(b, x, err);
    shared = *x;
    PTQ_TRY(add_shared(b, &shared, err));
    PTQ_TRY(b->next->role == PTQ_ROUTER ? add_mixture(b, *x, NULL, x, err)
                                        : add_mixture_with_norms(b, input, x, err));
    return ptq_build_node(b, "Add", PTQ_VALUES_OF(shared, *x), (*x)->name, ".with_shared", x, err);
}
