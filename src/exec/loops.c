/* Loop, Scan and WHILE: some of the body's outputs go into its next trip, and the rest are stacked.
 */
#include "exec/flow.h"
#include "ops/arguments.h"

#include <string.h>

typedef PTQ_LIST(ptq_tensor) pile;

typedef struct looping {
    ptq_call *call;
    const ptq_flow_run *run;
    size_t trips;
    ptq_tensor *inputs;            /* the body's */
    size_t first_carried, carried; /* among those; they are the body's first outputs */
    pile *piles;
    size_t pile_count;
    /* An output may be a view of an input, so a trip's inputs live until the next one's are made.
     */
    ptq_arena turns[2];
} looping;

static ptq_status keep(const ptq_tensor *tensor, ptq_arena *arena, ptq_tensor *kept, ptq_error *err)
{
    *kept = (ptq_tensor){.type = tensor->type, .shape = tensor->shape};
    PTQ_TRY(ptq_tensor_alloc(kept, arena, err));
    if (ptq_tensor_count(kept))
        memcpy(kept->data, tensor->data, ptq_tensor_bytes(kept));
    return PTQ_OK;
}

static ptq_status add_to_pile(pile *to, const ptq_tensor *piece, ptq_arena *arena, ptq_error *err)
{
    ptq_tensor kept;

    if (to->count &&
        (piece->type != to->items[0].type || !ptq_shape_equal(&piece->shape, &to->items[0].shape)))
        return ptq_fail(err, PTQ_ERR_MODEL, "its body gives %s and later %s, which do not stack",
                        ptq_shape_print(&to->items[0].shape).text,
                        ptq_shape_print(&piece->shape).text);
    PTQ_TRY(keep(piece, arena, &kept, err));
    PTQ_PUSH(*to, arena, err, kept);
    return PTQ_OK;
}

static ptq_status take_trip(looping *l, ptq_error *err)
{
    ptq_arena *next = &l->turns[(l->trips + 1) % 2];
    const ptq_tensor *outputs;
    ptq_tensor *carried;

    if (l->trips == PTQ_MOST_TRIPS)
        return ptq_fail(err, PTQ_ERR_MODEL, "it has not ended after %d trips", PTQ_MOST_TRIPS);
    PTQ_TRY(ptq_flow_enter(l->call, 0, l->inputs, &outputs, err));
    ptq_arena_free(next);
    carried = l->inputs + l->first_carried;
    for (size_t i = 0; i < l->carried; i++)
        PTQ_TRY(keep(&outputs[i], next, &carried[i], err));
    for (size_t i = 0; i < l->pile_count; i++)
        PTQ_TRY(add_to_pile(&l->piles[i], &outputs[l->carried + i], l->call->arena, err));
    l->trips++;
    return PTQ_OK;
}

/* Entry `index` of one of Scan's lists of axes or directions. */
static int64_t setting(const looping *l, const char *name, size_t index)
{
    const ptq_ints list = ptq_attr_ints(l->call->node, name);

    return index < list.count ? list.items[index] : 0;
}

/* Copies between `piece` and its place along an axis of `whole`. */
static void copy_piece(const ptq_tensor *whole, int axis, size_t place, const ptq_tensor *piece,
                       bool into_whole)
{
    const size_t bytes =
        ptq_shape_span(&whole->shape, axis + 1, whole->shape.rank) * ptq_dtype_size(whole->type);
    const size_t outer = bytes ? ptq_shape_span(&whole->shape, 0, axis) : 0;

    for (size_t i = 0; i < outer; i++) {
        char *there = (char *)whole->data + (i * (size_t)whole->shape.dims[axis] + place) * bytes;
        char *here = (char *)piece->data + i * bytes;

        memcpy(into_whole ? there : here, into_whole ? here : there, bytes);
    }
}

/* Without a trip, only the file says what a piece would have been. */
static ptq_tensor declared_piece(const looping *l, size_t index)
{
    const ptq_value *value = l->run->flow->bodies[0].entry.graph->outputs.items[l->carried + index];
    ptq_tensor piece = {.type = value->type ? value->type : PTQ_F32, .shape = value->shape};

    for (int axis = 0; axis < piece.shape.rank; axis++)
        piece.shape.dims[axis] = PTQ_MAX(piece.shape.dims[axis], 0);
    return piece;
}

static ptq_status stack_pile(const looping *l, size_t index, ptq_tensor *whole, ptq_error *err)
{
    const pile *from = &l->piles[index];
    const ptq_tensor piece = from->count ? from->items[0] : declared_piece(l, index);
    const bool backwards = setting(l, "scan_output_directions", index);
    int axis;

    if (piece.shape.rank == PTQ_MAX_RANK || !ptq_dtype_size(piece.type) ||
        piece.type == PTQ_SEQUENCE)
        return ptq_fail(err, PTQ_ERR_MODEL, "it cannot stack %s %s", ptq_dtypes[piece.type].name,
                        ptq_shape_print(&piece.shape).text);
    *whole = (ptq_tensor){.type = piece.type, .shape = {.rank = piece.shape.rank + 1}};
    PTQ_TRY(ptq_resolve_axis(setting(l, "scan_output_axes", index), whole->shape.rank, &axis, err));
    for (int i = 0; i < whole->shape.rank; i++)
        whole->shape.dims[i] = i == axis ? (int64_t)from->count : piece.shape.dims[i - (i > axis)];
    if (!ptq_shape_valid(&whole->shape))
        return ptq_fail(err, PTQ_ERR_MODEL, "its stacked outputs are impossibly large");
    PTQ_TRY(ptq_tensor_alloc(whole, l->call->arena, err));
    for (size_t i = 0; i < from->count; i++)
        copy_piece(whole, axis, backwards ? from->count - 1 - i : i, &from->items[i], true);
    return PTQ_OK;
}

/* The node's outputs are the last of the body's: a Loop's condition is not among them. */
static ptq_status finish(const looping *l, ptq_error *err)
{
    const size_t carried = l->call->out_count - l->pile_count;
    const ptq_tensor *last = l->inputs + l->first_carried + l->carried - carried;

    for (size_t i = 0; i < carried; i++)
        PTQ_TRY(keep(&last[i], l->call->arena, &l->run->results[i], err));
    for (size_t i = 0; i < l->pile_count; i++)
        PTQ_TRY(stack_pile(l, i, &l->run->results[carried + i], err));
    return PTQ_OK;
}

static ptq_status read_condition(const ptq_tensor *condition, bool *holds, ptq_error *err)
{
    if (ptq_tensor_count(condition) != 1)
        return ptq_fail(err, PTQ_ERR_MODEL, "its condition has the shape %s, not one value",
                        ptq_shape_print(&condition->shape).text);
    *holds = ptq_tensor_int(condition, 0);
    return PTQ_OK;
}

static ptq_status loop_trips(looping *l, ptq_error *err)
{
    enum { COUNT, CONDITION };
    static const bool yes = true;
    ptq_call *call = l->call;
    const bool counted = l->run->flow->own_inputs > COUNT && call->in[COUNT];
    const bool conditional = l->run->flow->own_inputs > CONDITION && call->in[CONDITION];
    const ptq_tensor *condition = &l->inputs[CONDITION];
    int64_t *trip;

    if (counted)
        PTQ_TRY(ptq_expect_count(call, COUNT, 1, err));
    PTQ_NEW(trip, call->arena, 1, err);
    l->inputs[COUNT] = (ptq_tensor){.type = PTQ_I64, .data = trip};
    if (!conditional)
        l->inputs[CONDITION] = (ptq_tensor){.type = PTQ_BOOL, .data = (void *)&yes};

    /* As in ONNX Runtime, the body's condition counts even where the node is given none. */
    for (; !counted || *trip < ptq_tensor_int(call->in[COUNT], 0); ++*trip) {
        bool holds;

        PTQ_TRY(read_condition(condition, &holds, err));
        if (!holds)
            break;
        PTQ_TRY(take_trip(l, err));
    }
    return PTQ_OK;
}

/* A second subgraph computes the condition. */
static ptq_status while_trips(looping *l, ptq_error *err)
{
    for (;;) {
        const ptq_tensor *condition;
        bool holds;

        PTQ_TRY(ptq_flow_enter(l->call, 1, l->inputs, &condition, err));
        PTQ_TRY(read_condition(condition, &holds, err));
        if (!holds)
            return PTQ_OK;
        PTQ_TRY(take_trip(l, err));
    }
}

static ptq_status scan_axis(const looping *l, size_t slot, int *axis, ptq_error *err)
{
    const ptq_tensor *whole = l->call->in[slot];

    if (!ptq_dtype_size(whole->type) || whole->type == PTQ_SEQUENCE)
        return ptq_fail(err, PTQ_ERR_MODEL, "it cannot scan %s", ptq_dtypes[whole->type].name);
    return ptq_resolve_axis(setting(l, "scan_input_axes", slot - l->carried), whole->shape.rank,
                            axis, err);
}

static ptq_status slice_input(looping *l, size_t slot, size_t length, ptq_error *err)
{
    const ptq_tensor *whole = l->call->in[slot];
    const bool backwards = setting(l, "scan_input_directions", slot - l->carried);
    ptq_tensor *piece = &l->inputs[slot];
    int axis;

    PTQ_TRY(scan_axis(l, slot, &axis, err));
    if ((size_t)whole->shape.dims[axis] != length)
        return ptq_fail(err, PTQ_ERR_MODEL, "input %zu is %s, but the first scanned is %zu long",
                        slot, ptq_shape_print(&whole->shape).text, length);
    *piece = (ptq_tensor){.type = whole->type, .shape = {.rank = whole->shape.rank - 1}};
    for (int i = 0; i < piece->shape.rank; i++)
        piece->shape.dims[i] = whole->shape.dims[i + (i >= axis)];
    PTQ_TRY(ptq_tensor_alloc(piece, &l->turns[l->trips % 2], err));
    copy_piece(whole, axis, backwards ? length - 1 - l->trips : l->trips, piece, false);
    return PTQ_OK;
}

static ptq_status scan_trips(looping *l, ptq_error *err)
{
    int axis;

    PTQ_TRY(scan_axis(l, l->carried, &axis, err));
    const size_t length = (size_t)l->call->in[l->carried]->shape.dims[axis];

    while (l->trips < length) {
        for (size_t slot = l->carried; slot < l->run->flow->own_inputs; slot++)
            PTQ_TRY(slice_input(l, slot, length, err));
        PTQ_TRY(take_trip(l, err));
    }
    return PTQ_OK;
}

static ptq_status go_round(looping *l, ptq_status (*trips)(looping *l, ptq_error *err),
                           ptq_error *err)
{
    const ptq_flow *flow = l->run->flow;
    const ptq_graph *body = flow->bodies[0].entry.graph;

    l->pile_count = body->outputs.count - l->carried;
    PTQ_NEW(l->piles, l->call->arena, l->pile_count, err);
    PTQ_NEW(l->inputs, l->call->arena, body->inputs.count, err);
    for (size_t slot = 0; slot < flow->own_inputs; slot++)
        if (l->call->in[slot])
            l->inputs[slot] = *l->call->in[slot];

    ptq_status status = trips(l, err);
    if (status == PTQ_OK)
        status = finish(l, err);
    ptq_arena_free(&l->turns[0]);
    ptq_arena_free(&l->turns[1]);
    return status;
}

ptq_status ptq_flow_loop(ptq_call *call, ptq_error *err)
{
    looping l = {.call = call, .run = call->state, .first_carried = 1};

    l.carried = l.run->flow->bodies[0].entry.outputs.count - 1;
    return go_round(&l, loop_trips, err);
}

ptq_status ptq_flow_scan(ptq_call *call, ptq_error *err)
{
    looping l = {.call = call, .run = call->state};

    l.carried = l.run->flow->own_inputs - (size_t)ptq_attr_int(call->node, "num_scan_inputs", 0);
    return go_round(&l, scan_trips, err);
}

ptq_status ptq_flow_while(ptq_call *call, ptq_error *err)
{
    looping l = {.call = call, .run = call->state, .carried = call->out_count};

    return go_round(&l, while_trips, err);
}
