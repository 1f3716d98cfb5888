#include "exec/binding.h"

#include "tensor/convert.h"
#include "tensor/strided.h"

static void perform(const ptq_move *move)
{
    const ptq_tensor *from = &move->from->tensor;
    ptq_tensor *to = &move->to->tensor;

    if (move->shares)
        to->data = from->data;
    else if (to->type != from->type)
        ptq_convert(to->data, to->type, from->data, from->type, ptq_tensor_count(to));
    else
        ptq_tensor_copy(to, from);
}

static ptq_status reserve(ptq_binder *binder, bool now, void **data, size_t bytes,
                          ptq_lifetime **lifetime, ptq_error *err)
{
    if (now) {
        *data = ptq_arena_alloc(binder->arena, PTQ_MAX(bytes, PTQ_ALIGNMENT), 1);
        return *data ? PTQ_OK : ptq_no_memory_for(err, bytes, 1);
    }
    PTQ_NEW(*lifetime, binder->arena, 1, err);
    **lifetime = (ptq_lifetime){
        .data = data, .bytes = bytes, .first = binder->step_index, .last = binder->step_index};
    PTQ_PUSH(binder->buffers, binder->arena, err, *lifetime);
    return PTQ_OK;
}

static ptq_status new_cell(ptq_binder *binder, const ptq_tensor *like, ptq_cell **cell,
                           ptq_error *err)
{
    PTQ_NEW(*cell, binder->arena, 1, err);
    (*cell)->tensor =
        (ptq_tensor){.type = like->type, .shape = like->shape, .layout = like->layout};
    return PTQ_OK;
}

/* Replaces `*cell` by one like `wanted`. What is ready moves now, so that `infer` can read it. */
static ptq_status move_to(ptq_binder *binder, ptq_moves *moves, ptq_cell **cell,
                          const ptq_tensor *wanted, bool shares, ptq_error *err)
{
    ptq_move move = {.from = *cell, .shares = shares};

    PTQ_TRY(new_cell(binder, wanted, &move.to, err));
    if (shares)
        move.to->lifetime = move.from->lifetime;
    else
        PTQ_TRY(reserve(binder, binder->at_once || move.from->ready, &move.to->tensor.data,
                        ptq_tensor_bytes(wanted), &move.to->lifetime, err));
    move.to->ready = move.from->ready;
    if (move.from->ready)
        perform(&move);
    else
        PTQ_PUSH(*moves, binder->arena, err, move);
    *cell = move.to;
    return PTQ_OK;
}

static ptq_status to_layout(ptq_binder *binder, ptq_moves *moves, ptq_cell **cell,
                            ptq_layout layout, ptq_error *err)
{
    ptq_tensor wanted = (*cell)->tensor;

    if (wanted.layout == layout || wanted.shape.rank < 3)
        return PTQ_OK;
    if (!ptq_dtype_size(wanted.type))
        return ptq_fail(err, PTQ_ERR_MODEL, "it cannot take %s", ptq_dtypes[wanted.type].name);
    wanted.layout = layout;
    return move_to(binder, moves, cell, &wanted, ptq_layouts_coincide(&wanted.shape), err);
}

static ptq_status to_type(ptq_binder *binder, ptq_moves *moves, ptq_cell **cell, ptq_dtype type,
                          ptq_error *err)
{
    ptq_tensor wanted = (*cell)->tensor;

    if (wanted.type == type)
        return PTQ_OK;
    wanted.type = type;
    return move_to(binder, moves, cell, &wanted, false, err);
}

/* A plain [N, ..., C] tensor and a channels-last [N, C, ...] one are the same memory. Gives the
 * view with `layout`. */
static ptq_status move_channel_axis(ptq_binder *binder, ptq_moves *moves, ptq_cell **cell,
                                    ptq_layout layout, ptq_error *err)
{
    const ptq_shape shape = (*cell)->tensor.shape;
    const int rest = shape.rank - 1, shift = layout == PTQ_PLAIN ? 1 : rest - 1;
    ptq_tensor wanted = {.type = (*cell)->tensor.type, .shape = shape, .layout = layout};

    if (shape.rank < 3)
        return PTQ_OK;
    PTQ_TRY(
        to_layout(binder, moves, cell, layout == PTQ_PLAIN ? PTQ_CHANNELS_LAST : PTQ_PLAIN, err));
    for (int i = 0; i < rest; i++)
        wanted.shape.dims[1 + i] = shape.dims[1 + (i + shift) % rest];
    return move_to(binder, moves, cell, &wanted, true, err);
}

/* Most operators count on a float to fill whole bytes, and any could damage a sequence. */
static bool takes_type(const ptq_step *step, ptq_dtype type)
{
    const uint32_t flags = step->op->traits.flags;

    if (step->delivers || step->flow)
        return true;
    if (type == PTQ_SEQUENCE)
        return step->op->takes_sequences || flags & PTQ_OP_COPIES;
    return type != PTQ_F4E2M1 || flags & (PTQ_OP_CASTS | PTQ_OP_QUANTIZES | PTQ_OP_DEQUANTIZES);
}

static ptq_status bind_input(ptq_binder *binder, ptq_binding *binding, size_t slot, ptq_cell **cell,
                             ptq_error *err)
{
    const ptq_step *step = binding->step;
    const ptq_layout_need need = step->op->layout;

    if (step->constants[slot]) {
        PTQ_NEW(*cell, binder->arena, 1, err);
        **cell = (ptq_cell){.tensor = *step->constants[slot], .ready = true};
    } else {
        *cell = *ptq_cell_of(binder, step->node->inputs.items[slot]);
    }
    if (step->op->reads_shapes_only || step->absorbed & PTQ_INPUT(slot))
        return PTQ_OK;
    if (!takes_type(step, (*cell)->tensor.type))
        return ptq_fail(err, PTQ_ERR_MODEL, "it cannot take %s",
                        ptq_dtypes[(*cell)->tensor.type].name);
    if ((*cell)->lifetime && !binder->at_once)
        (*cell)->lifetime->last =
            PTQ_MAX((*cell)->lifetime->last, step->delivers ? SIZE_MAX : binder->step_index);

    PTQ_TRY(to_type(binder, &binding->before, cell, ptq_step_input_type(step, (*cell)->tensor.type),
                    err));
    if (slot == 0 && step->node->channels_last)
        PTQ_TRY(move_channel_axis(binder, &binding->before, cell, PTQ_CHANNELS_LAST, err));
    if (need == PTQ_TAKES_ANY_LAYOUT ||
        (slot == 0 && step->op->takes_planes && step->op->takes_planes(step->node)))
        return PTQ_OK;
    return to_layout(binder, &binding->before, cell,
                     need == PTQ_NEEDS_CHANNELS_LAST && slot == 0 ? PTQ_CHANNELS_LAST : PTQ_PLAIN,
                     err);
}

/* The type that the step's float32 results are rounded back to. */
static ptq_dtype narrow_type(const ptq_binder *binder, const ptq_step *step)
{
    for (size_t slot = 0; slot < step->node->inputs.count; slot++) {
        const ptq_value *input = step->node->inputs.items[slot];

        if (!input)
            continue;
        const ptq_dtype type =
            input->constant ? input->constant->type : (*ptq_cell_of(binder, input))->tensor.type;
        /* A checkpoint's layers have float32 inputs, whatever their weights. */
        if (ptq_step_input_type(step, type) != type || ptq_node_is(step->node, "Gemm"))
            return ptq_dtypes[type].is_float ? type : PTQ_F32;
    }
    return PTQ_F32;
}

static ptq_status bind_output(ptq_binder *binder, ptq_binding *binding, size_t slot,
                              ptq_cell *first_input, ptq_error *err)
{
    const ptq_step *step = binding->step;
    const ptq_value *value = step->node->outputs.items[slot];
    ptq_tensor *out = &binding->call.out[slot];
    ptq_cell *cell = first_input;

    if (!ptq_shape_valid(&out->shape) || (value && out->type == PTQ_NO_TYPE))
        return ptq_fail(err, PTQ_ERR_MODEL, "output %zu would have an impossible size or type",
                        slot);
    if (out->shape.rank < 3)
        out->layout = PTQ_PLAIN;
    if (!step->op->run && slot == 0 && first_input) {
        PTQ_TRY(move_to(binder, &binding->after, &cell, out, true, err));
    } else {
        PTQ_TRY(new_cell(binder, out, &cell, err));
        PTQ_TRY(reserve(binder, binder->at_once, &cell->tensor.data, ptq_tensor_bytes(out),
                        &cell->lifetime, err));
    }
    binding->written[slot] = cell;

    if (slot == 0 && step->node->channels_last)
        PTQ_TRY(move_channel_axis(binder, &binding->after, &cell, PTQ_PLAIN, err));
    if (out->type == PTQ_F32)
        PTQ_TRY(to_type(binder, &binding->after, &cell, narrow_type(binder, step), err));
    if (step->delivers && cell->lifetime && !binder->at_once)
        cell->lifetime->last = SIZE_MAX;
    binding->results[slot] = cell;
    /* An input of the range holds even where a step computes it beside another output. */
    if (value && !ptq_values_hold(&binder->program->inputs, value))
        *ptq_cell_of(binder, value) = cell;
    return PTQ_OK;
}

ptq_status ptq_bind(ptq_binder *binder, const ptq_step *step, ptq_binding *binding, ptq_error *err)
{
    ptq_call *call = &binding->call;
    ptq_cell *first_input = NULL;
    ptq_lifetime *scratch;
    const ptq_tensor **in;

    *binding = (ptq_binding){.step = step};
    PTQ_TRY(ptq_step_call(binder->program, step, binder->arena, call, &in, err));
    call->state = binder->state;
    for (size_t slot = 0; slot < call->in_count; slot++) {
        ptq_cell *cell;

        if (!step->node->inputs.items[slot])
            continue;
        PTQ_TRY(bind_input(binder, binding, slot, &cell, err));
        in[slot] = &cell->tensor;
        first_input = slot == 0 ? cell : first_input;
    }
    if (binder->at_once) {
        for (size_t i = 0; i < binding->before.count; i++)
            perform(&binding->before.items[i]);
        binding->before.count = 0;
    }
    PTQ_TRY(step->op->infer(call, err));

    PTQ_NEW(binding->written, binder->arena, call->out_count, err);
    PTQ_NEW(binding->results, binder->arena, call->out_count, err);
    PTQ_NEW(binding->shown, binder->arena, call->out_count, err);
    for (size_t slot = 0; slot < call->out_count; slot++)
        PTQ_TRY(bind_output(binder, binding, slot, first_input, err));
    if (!call->scratch_bytes)
        return PTQ_OK;
    return reserve(binder, binder->at_once, &call->scratch, call->scratch_bytes, &scratch, err);
}

ptq_status ptq_binding_run(ptq_binding *binding, ptq_error *err)
{
    ptq_call *call = &binding->call;
    bool any_output = false;

    for (size_t i = 0; i < binding->before.count; i++)
        perform(&binding->before.items[i]);
    for (size_t slot = 0; slot < call->out_count; slot++) {
        call->out[slot].data = binding->written[slot]->tensor.data;
        any_output |= call->out[slot].type != PTQ_NO_TYPE && ptq_tensor_count(&call->out[slot]);
    }
    if (any_output && binding->step->op->run)
        PTQ_TRY(binding->step->op->run(call, err));
    for (size_t i = 0; i < binding->after.count; i++)
        perform(&binding->after.items[i]);
    return PTQ_OK;
}
