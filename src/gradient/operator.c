#include "gradient/operator.h"

ptq_status ptq_operator_prepare(const ptq_gradient_call *c, const ptq_node *node,
                                const ptq_tensor *in, size_t count, ptq_call *call, ptq_error *err)
{
    const ptq_op *op = ptq_op_find(node->op);
    const ptq_tensor **inputs;

    *call = (ptq_call){node,
                       c->kernels,
                       c->target,
                       .in_count = count,
                       .out_count = PTQ_MAX(node->outputs.count, 1),
                       .arena = c->scratch};
    PTQ_NEW(inputs, c->scratch, PTQ_MAX(count, op->max_inputs), err);
    PTQ_NEW(call->out, c->scratch, call->out_count, err);
    for (size_t slot = 0; slot < count; slot++)
        inputs[slot] = in[slot].type ? &in[slot] : NULL;
    call->in = inputs;
    if (op->pack)
        PTQ_TRY(op->pack(call, err));
    return op->infer(call, err);
}

ptq_status ptq_operator_run(ptq_call *call, ptq_error *err)
{
    for (ptq_tensor *out = call->out; out < call->out + call->out_count; out++) {
        out->layout = out->shape.rank < 3 ? PTQ_PLAIN : out->layout;
        if (!out->data)
            PTQ_TRY(ptq_tensor_alloc(out, call->arena, err));
    }
    call->scratch = ptq_arena_alloc(call->arena, PTQ_MAX(call->scratch_bytes, PTQ_ALIGNMENT), 1);
    PTQ_TRY_MEMORY(call->scratch, err);
    return ptq_op_find(call->node->op)->run(call, err);
}
