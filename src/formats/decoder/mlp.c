/* The nodes of a block's feed-forward network, or of its mixture of experts. */
#include "formats/decoder/builder.h"

#include "graph/decoder_nodes.h"

static ptq_status activate(const ptq_builder *b, const char *stem, const char *suffix,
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
        PTQ_TRY(activate(b, b->next->name, ".input", &gate, err));
        return ptq_build_linear(b, gate, x, err);
    }
    if (first == PTQ_GATE) {
        PTQ_TRY(ptq_build_linear(b, *x, &up, err));
    } else {
        PTQ_TRY(ptq_build_slice(b, gate, width, width, ".up", &up, err));
        PTQ_TRY(ptq_build_slice(b, gate, 0, width, ".gate", &gate, err));
    }
    PTQ_TRY(limit_factors(b, &gate, &up, err));
    PTQ_TRY(activate(b, gate->name, b->decoder->activation == PTQ_SILU ? ".swish" : ".gelu", &gate,
                     err));
    PTQ_TRY(ptq_build_node(b, "Mul", PTQ_VALUES_OF(gate, up), b->next->name, ".input", x, err));
    return ptq_build_linear(b, *x, x, err);
}

static ptq_status add_mixture(ptq_builder *b, ptq_value **x, ptq_error *err)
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
        PTQ_TRY(ptq_build_node(b, PTQ_DISPATCH, PTQ_VALUES_OF(*x, parts[0]), b->next->name,
                               ".input", &parts[1 + i], err));
        PTQ_TRY(ptq_attr_set_int(b->graph->last, "expert", (int64_t)i, err));
        PTQ_TRY(add_network(b, &parts[1 + i], err));
    }
    return ptq_build_node(b, PTQ_COMBINE, parts, 1 + experts->count, router, ".mixture", x, err);
}

ptq_status ptq_build_mlp(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    return b->next->role == PTQ_ROUTER ? add_mixture(b, x, err) : add_network(b, x, err);
}
