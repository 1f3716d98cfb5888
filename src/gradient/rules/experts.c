/* The gradients through a mixture's experts. The router's shares count as constants. */
#include "gradient/rule.h"

#include "graph/decoder_nodes.h"

/* Between the rows of all the tokens, and those of the tokens that the expert has a share of. */
static void pass_rows(const ptq_gradient_call *c, const ptq_tensor *shares, size_t expert,
                      float *to, bool combines)
{
    const size_t experts = ptq_last_size(shares), width = ptq_last_size(c->result);

    for (size_t token = 0, row = 0; to && token < ptq_tensor_count(shares) / experts; token++) {
        const float share = ((const float *)shares->data)[token * experts + expert];
        const float *from = (const float *)c->result->data + (combines ? token : row) * width;

        for (size_t i = 0; share > 0 && i < width; i++)
            to[(combines ? row : token) * width + i] += combines ? share * from[i] : from[i];
        row += share > 0;
    }
}

static ptq_status of_dispatch(const ptq_gradient_call *c, ptq_error *err)
{
    (void)err;
    pass_rows(c, &c->in[1], (size_t)ptq_attr_int(c->node, "expert", 0), c->to[0], false);
    return PTQ_OK;
}

static ptq_status of_combine(const ptq_gradient_call *c, ptq_error *err)
{
    (void)err;
    for (size_t slot = 1; slot < c->node->inputs.count; slot++)
        pass_rows(c, &c->in[0], slot - 1, c->to[slot], true);
    return PTQ_OK;
}

const ptq_gradient_rule ptq_expert_gradients[] = {
    {PTQ_DISPATCH, of_dispatch, .reads_others = true},
    {PTQ_COMBINE, of_combine, .slots = PTQ_INPUTS_FROM(1), .reads_others = true},
    {0},
};
