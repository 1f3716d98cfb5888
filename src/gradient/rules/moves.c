/* The gradients of the operators that move values and compute none. */
#include "gradient/operator.h"
#include "gradient/tensors.h"

#include <string.h>

static bool keeps_layout(const ptq_gradient_call *c)
{
    return c->in[0].layout == c->result->layout;
}

static ptq_status of_relabelling(const ptq_gradient_call *c, ptq_error *err)
{
    (void)err;
    c->to[0] = c->result->data;
    return PTQ_OK;
}

static ptq_status of_transpose(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_ints order = ptq_attr_ints(c->node, "perm");
    const ptq_strides own = ptq_tensor_strides(c->in), from = ptq_tensor_strides(c->result);
    const int rank = c->result->shape.rank;
    ptq_strides to = {{0}};

    (void)err;
    for (int axis = 0; axis < rank; axis++)
        to.of[axis] = own.of[order.count ? (order.items[axis] + rank) % rank : rank - 1 - axis];
    ptq_copy_strided(c->to[0], &to, c->result->data, &from, &c->result->shape, sizeof(float));
    return PTQ_OK;
}

static ptq_status of_join(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_strides from = ptq_tensor_strides(c->result);
    int64_t position = 0;
    int axis;

    PTQ_TRY(ptq_resolve_axis(ptq_attr_int(c->node, "axis", 0), c->result->shape.rank, &axis, err));
    for (size_t slot = 0; slot < c->node->inputs.count; slot++) {
        const ptq_tensor *in = &c->in[slot];
        const ptq_strides to = ptq_tensor_strides(in);

        if (c->to[slot])
            ptq_copy_strided(c->to[slot], &to,
                             (const float *)c->result->data + position * from.of[axis], &from,
                             &in->shape, sizeof(float));
        position += ptq_tensor_count(in) ? in->shape.dims[axis] : 0;
    }
    return PTQ_OK;
}

/* The node's inputs, with the elements of input `slot` numbered from 1, and 0 for all other data.
 */
static ptq_status number_inputs(const ptq_gradient_call *c, size_t slot, ptq_tensor *in,
                                ptq_error *err)
{
    const uint32_t shapes = ptq_op_find(c->node->op)->shape_inputs;
    const int32_t count = (int32_t)ptq_tensor_count(&c->in[slot]);

    for (size_t i = 0; i < c->node->inputs.count; i++) {
        in[i] = c->in[i];
        if (i != slot && (!ptq_dtypes[in[i].type].is_float || shapes & PTQ_INPUT(i)))
            continue;
        in[i] = (ptq_tensor){PTQ_I32, in[i].shape, .layout = in[i].layout};
        PTQ_TRY(ptq_tensor_alloc(&in[i], c->scratch, err));
    }
    for (int32_t *numbers = in[slot].data, i = 0; i < count; i++)
        numbers[i] = i + 1;
    return PTQ_OK;
}

static void scatter(float *to, const int32_t *numbers, const float *gradient, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (numbers[i])
            to[numbers[i] - 1] += gradient[i];
}

/* The operator itself, run on those numbers, says where each element of its outputs came from. */
ptq_status ptq_gradient_of_move(const ptq_gradient_call *c, ptq_error *err)
{
    ptq_tensor *in;
    ptq_call call;

    PTQ_NEW(in, c->scratch, c->node->inputs.count, err);
    for (size_t slot = 0; slot < c->node->inputs.count; slot++) {
        if (!c->to[slot])
            continue;
        PTQ_TRY(number_inputs(c, slot, in, err));
        PTQ_TRY(ptq_operator_prepare(c, c->node, in, c->node->inputs.count, &call, err));
        PTQ_TRY(ptq_operator_run(&call, err));
        for (size_t i = 0; i < call.out_count; i++)
            if (c->result[i].data)
                scatter(c->to[slot], call.out[i].data, c->result[i].data,
                        ptq_tensor_count(&call.out[i]));
    }
    return PTQ_OK;
}

bool ptq_move_can_be_traced(const ptq_gradient_call *c)
{
    for (size_t slot = 0; slot < c->node->inputs.count; slot++)
        if (ptq_tensor_count(&c->in[slot]) > INT32_MAX)
            return false;
    return strcmp(ptq_attr_text(c->node, "reduction", "none"), "none") == 0;
}

#define TRACED .slots = PTQ_ALL_INPUTS, .reads_others = true, .covers = ptq_move_can_be_traced

const ptq_gradient_rule ptq_move_gradients[] = {
    {NULL, of_relabelling, PTQ_OP_COPIES | PTQ_OP_RESHAPES | PTQ_OP_CASTS,
     .still = PTQ_INPUTS_FROM(1), .overwrites = true, .covers = keeps_layout},
    {NULL, of_transpose, PTQ_OP_TRANSPOSES, .overwrites = true},
    {NULL, of_join, PTQ_OP_JOINS, .slots = PTQ_ALL_INPUTS, .overwrites = true},
    {NULL, ptq_gradient_of_move, PTQ_OP_MOVES | PTQ_OP_PADS | PTQ_OP_SCATTERS | PTQ_OP_SELECTS,
     TRACED},
    {"Trilu", ptq_gradient_of_move, TRACED},
    {"ReverseSequence", ptq_gradient_of_move, TRACED},
    {0},
};
