/* The routing of a mixture of experts. Each expert's own layers are ordinary nodes, on a matrix of
 * the tokens that it was given. Only the decoder's builder makes these nodes. */
#include "ops/transformer/experts.h"

#include "ops/arguments.h"

#include <math.h>
#include <string.h>

static size_t width_of(const ptq_tensor *tensor)
{
    return (size_t)tensor->shape.dims[tensor->shape.rank - 1];
}

bool ptq_node_is_router(const ptq_node *node)
{
    return ptq_node_is(node->next, PTQ_ROUTE);
}

const ptq_node *ptq_dispatch_before(const ptq_node *node)
{
    enum { MOST_NODES_IN_EXPERT = 10 };

    for (int i = 0; node && i < MOST_NODES_IN_EXPERT && !ptq_node_is(node, PTQ_COMBINE);
         i++, node = node->previous)
        if (ptq_node_is(node, PTQ_DISPATCH))
            return node;
    return NULL;
}

static ptq_status route_infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(ptq_expect_type(call, 0, PTQ_F32, err));
    PTQ_TRY(ptq_expect_rank(call, 0, 3, 3, err));
    *call->out = (ptq_tensor){.type = PTQ_F32, .shape = call->in[0]->shape};
    return PTQ_OK;
}

/* Of equal scores, the first is taken. */
static void route_token(const float *scores, size_t count, size_t used, bool normalizes,
                        float *shares)
{
    float highest = -INFINITY, total = 0;

    memset(shares, 0, count * sizeof *shares);
    for (size_t taken = 0; taken < PTQ_MIN(used, count); taken++) {
        size_t best = SIZE_MAX;

        for (size_t i = 0; i < count; i++)
            if (shares[i] == 0 && (best == SIZE_MAX || scores[i] > scores[best]))
                best = i;
        shares[best] = 1;
        highest = fmaxf(highest, scores[best]);
    }
    for (size_t i = 0; i < count; i++) {
        const float weight = expf(scores[i] - highest);

        total += normalizes ? shares[i] * weight : weight;
        shares[i] *= weight;
    }
    for (size_t i = 0; i < count; i++)
        shares[i] /= total;
}

static ptq_status route_run(ptq_call *call, ptq_error *err)
{
    const size_t count = width_of(call->out), used = (size_t)ptq_attr_int(call->node, "k", 1);
    const bool normalizes = ptq_attr_int(call->node, "normalize", 1);

    (void)err;
    for (size_t at = 0; at < ptq_tensor_count(call->out); at += count)
        route_token((const float *)call->in[0]->data + at, count, used, normalizes,
                    (float *)call->out->data + at);
    return PTQ_OK;
}

size_t ptq_expert_load(const ptq_tensor *shares, size_t expert)
{
    const size_t count = ptq_tensor_count(shares), experts = width_of(shares);
    size_t tokens = 0;

    for (size_t at = expert; at < count; at += experts)
        tokens += ((const float *)shares->data)[at] != 0;
    return tokens;
}

static ptq_status dispatch_infer(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *tokens = call->in[0], *shares = call->in[1];
    const size_t expert = (size_t)ptq_attr_int(call->node, "expert", 0);

    for (size_t slot = 0; slot < call->in_count; slot++) {
        PTQ_TRY(ptq_expect_type(call, slot, PTQ_F32, err));
        PTQ_TRY(ptq_expect_rank(call, slot, 3, 3, err));
    }
    if (expert >= width_of(shares) ||
        ptq_shape_span(&tokens->shape, 0, 2) != ptq_shape_span(&shares->shape, 0, 2))
        return ptq_fail(err, PTQ_ERR_MODEL, "its shares do not fit its tokens or its expert");
    *call->out = (ptq_tensor){
        .type = PTQ_F32,
        .shape = {2, {(int64_t)ptq_expert_load(shares, expert), (int64_t)width_of(tokens)}}};
    return PTQ_OK;
}

static ptq_status dispatch_run(ptq_call *call, ptq_error *err)
{
    const size_t width = width_of(call->in[0]), experts = width_of(call->in[1]);
    const float *shares = (const float *)call->in[1]->data + ptq_attr_int(call->node, "expert", 0);
    float *row = call->out->data;

    (void)err;
    for (size_t token = 0; token < ptq_tensor_count(call->in[1]) / experts; token++)
        if (shares[token * experts] != 0) {
            memcpy(row, (const float *)call->in[0]->data + token * width, width * sizeof *row);
            row += width;
        }
    return PTQ_OK;
}

/* An expert's matrix may have rows to spare. */
static ptq_status combine_infer(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *shares = call->in[0];

    PTQ_TRY(route_infer(call, err));
    if (call->in_count != 1 + width_of(shares))
        return ptq_fail(err, PTQ_ERR_MODEL, "it needs a matrix for each expert");
    for (size_t slot = 1; slot < call->in_count; slot++) {
        PTQ_TRY(ptq_expect_type(call, slot, PTQ_F32, err));
        PTQ_TRY(ptq_expect_rank(call, slot, 2, 2, err));
        if (width_of(call->in[slot]) != width_of(call->in[1]) ||
            (size_t)call->in[slot]->shape.dims[0] < ptq_expert_load(shares, slot - 1))
            return ptq_fail(err, PTQ_ERR_MODEL, "input %zu does not fit its shares", slot);
    }
    call->out->shape.dims[2] = (int64_t)width_of(call->in[1]);
    return PTQ_OK;
}

static ptq_status combine_run(ptq_call *call, ptq_error *err)
{
    const size_t width = width_of(call->out), experts = width_of(call->in[0]);

    (void)err;
    memset(call->out->data, 0, ptq_tensor_bytes(call->out));
    for (size_t expert = 0; expert < experts; expert++) {
        const float *row = call->in[1 + expert]->data;

        for (size_t token = 0; token < ptq_tensor_count(call->out) / width; token++) {
            const float share = ((const float *)call->in[0]->data)[token * experts + expert];
            float *sum = (float *)call->out->data + token * width;

            if (share == 0)
                continue;
            for (size_t i = 0; i < width; i++)
                sum[i] += share * row[i];
            row += width;
        }
    }
    return PTQ_OK;
}

const ptq_op ptq_op_route = {PTQ_ROUTE, .min_inputs = 1, .max_inputs = 1, .infer = route_infer,
                             .run = route_run};
const ptq_op ptq_op_dispatch = {PTQ_DISPATCH,
                                .min_inputs = 2,
                                .max_inputs = 2,
                                .shape_inputs = PTQ_INPUT(1),
                                .infer = dispatch_infer,
                                .run = dispatch_run};
const ptq_op ptq_op_combine = {PTQ_COMBINE,
                               .min_inputs = 2,
                               .max_inputs = PTQ_ANY_COUNT,
                               .shape_inputs = PTQ_INPUT(0),
                               .infer = combine_infer,
                               .run = combine_run};
