/* The subgraphs that IF and WHILE call are quantized for one caller, and with their weights in
 * sight. So each call gets subgraphs of its own, and the constants that it passes move into them.
 */
#include "base/limits.h"
#include "formats/tflite/file.h"

typedef struct separating {
    ptq_tflite_file *file;
    ptq_arena *arena;
    PTQ_LIST(size_t) users; /* by subgraph: its callers and signatures */
    size_t copied_bytes;
} separating;

bool ptq_tflite_calls(const ptq_tflite_file *file, const ptq_tflite_operator *op)
{
    for (size_t i = 0; i < TFL_CALLEES; i++)
        if ((size_t)ptq_tflite_int(op, i, 0) >= file->subgraphs.count)
            return false;
    return !op->is_exotic && ((op->code == TFL_IF && op->options.type == TFL_OPTIONS_IF) ||
                              (op->code == TFL_WHILE && op->options.type == TFL_OPTIONS_WHILE));
}

static void count_calls(const separating *s, const ptq_tflite_subgraph *caller)
{
    for (size_t i = 0; i < caller->operators.count; i++) {
        const ptq_tflite_operator *op = &caller->operators.items[i];

        for (size_t callee = 0; ptq_tflite_calls(s->file, op) && callee < TFL_CALLEES; callee++)
            s->users.items[ptq_tflite_int(op, callee, 0)]++;
    }
}

static ptq_status give_own_copy(separating *s, ptq_tflite_operator *op, size_t callee,
                                ptq_error *err)
{
    const int32_t shared = ptq_tflite_int(op, callee, 0);
    const ptq_tflite_subgraph from = s->file->subgraphs.items[shared];
    ptq_tflite_subgraph copy = {.name = from.name, .inputs = from.inputs, .outputs = from.outputs};

    s->copied_bytes += sizeof copy + from.tensors.count * sizeof *from.tensors.items +
                       from.operators.count * sizeof *from.operators.items;
    if (s->copied_bytes > PTQ_MOST_INLINED_BYTES)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its subgraphs call each other too often to be copied for each call; "
                        "convert the model again");
    for (size_t i = 0; i < from.tensors.count; i++)
        PTQ_PUSH(copy.tensors, s->arena, err, from.tensors.items[i]);
    for (size_t i = 0; i < from.operators.count; i++)
        PTQ_PUSH(copy.operators, s->arena, err, from.operators.items[i]);
    count_calls(s, &copy);
    s->users.items[shared]--;
    op->options.fields[callee] = ptq_flat_number(4, s->file->subgraphs.count);
    PTQ_PUSH(s->users, s->arena, err, 1);
    PTQ_PUSH(s->file->subgraphs, s->arena, err, copy);
    return PTQ_OK;
}

/* One call, whose operands from `first` on are the inputs of both callees. */
typedef struct call {
    ptq_tflite_operator *op;
    ptq_tflite_subgraph *caller, *callees[TFL_CALLEES];
    size_t first;
    bool loops;
} call;

static bool has_matching_lists(const call *c)
{
    const size_t count = c->callees[0]->inputs.count;

    return c->op->inputs.count == c->first + count && c->callees[1]->inputs.count == count &&
           (!c->loops ||
            (c->op->outputs.count == count && c->callees[TFL_WHILE_BODY]->outputs.count == count));
}

/* A loop must also hand it on unchanged. Its first variable stays, since it needs one. */
static bool is_constant_operand(const call *c, size_t place)
{
    const ptq_tflite_tensor *given =
        ptq_tflite_tensor_at(c->caller, c->op->inputs, c->first + place);
    const ptq_tflite_subgraph *body = c->callees[TFL_WHILE_BODY];

    return given->data.size && !given->is_variable && !given->is_exotic &&
           !given->quantization.block_size &&
           (!c->loops || (place > 0 && ptq_flat_int_at(body->inputs, place) ==
                                           ptq_flat_int_at(body->outputs, place)));
}

static void make_constant(const ptq_tflite_subgraph *subgraph, int32_t index,
                          ptq_tflite_tensor constant)
{
    constant.name = subgraph->tensors.items[index].name;
    subgraph->tensors.items[index] = constant;
}

static ptq_status drop_moved(ptq_flat_vector *list, size_t first, const bool *moved,
                             ptq_arena *arena, ptq_error *err)
{
    size_t count = 0;
    int32_t *kept;

    PTQ_NEW(kept, arena, list->count, err);
    for (size_t i = 0; i < list->count; i++)
        if (i < first || !moved[i - first])
            kept[count++] = ptq_flat_int_at(*list, i);
    *list = (ptq_flat_vector){kept, count};
    return PTQ_OK;
}

static ptq_status move_constants(const call *c, ptq_arena *arena, ptq_error *err)
{
    const size_t count = c->callees[0]->inputs.count;
    bool *moved;

    PTQ_NEW(moved, arena, count, err);
    for (size_t place = 0; place < count; place++) {
        const ptq_tflite_tensor given =
            *ptq_tflite_tensor_at(c->caller, c->op->inputs, c->first + place);

        moved[place] = is_constant_operand(c, place);
        for (size_t i = 0; moved[place] && i < TFL_CALLEES; i++)
            make_constant(c->callees[i], ptq_flat_int_at(c->callees[i]->inputs, place), given);
        if (moved[place] && c->loops)
            make_constant(c->caller, ptq_flat_int_at(c->op->outputs, place), given);
    }
    PTQ_TRY(drop_moved(&c->op->inputs, c->first, moved, arena, err));
    for (size_t i = 0; i < TFL_CALLEES; i++)
        PTQ_TRY(drop_moved(&c->callees[i]->inputs, 0, moved, arena, err));
    if (!c->loops)
        return PTQ_OK;
    PTQ_TRY(drop_moved(&c->op->outputs, 0, moved, arena, err));
    return drop_moved(&c->callees[TFL_WHILE_BODY]->outputs, 0, moved, arena, err);
}

static ptq_status separate(separating *s, size_t caller, int depth, ptq_error *err)
{
    if (depth > PTQ_MOST_GRAPH_DEPTH)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its subgraphs nest more than %d deep; does one call itself?",
                        PTQ_MOST_GRAPH_DEPTH);
    for (size_t i = 0; i < s->file->subgraphs.items[caller].operators.count; i++) {
        ptq_tflite_operator *op = &s->file->subgraphs.items[caller].operators.items[i];
        call c = {op, .first = op->code == TFL_IF, .loops = op->code == TFL_WHILE};

        if (!ptq_tflite_calls(s->file, op))
            continue;
        for (size_t callee = 0; callee < TFL_CALLEES; callee++)
            if (s->users.items[ptq_tflite_int(op, callee, 0)] > 1)
                PTQ_TRY(give_own_copy(s, op, callee, err));
        c.caller = &s->file->subgraphs.items[caller];
        for (size_t callee = 0; callee < TFL_CALLEES; callee++)
            c.callees[callee] = &s->file->subgraphs.items[ptq_tflite_int(op, callee, 0)];
        if (has_matching_lists(&c))
            PTQ_TRY(move_constants(&c, s->arena, err));
        for (size_t callee = 0; callee < TFL_CALLEES; callee++)
            PTQ_TRY(separate(s, (size_t)ptq_tflite_int(op, callee, 0), depth + 1, err));
    }
    return PTQ_OK;
}

ptq_status ptq_tflite_separate_calls(ptq_tflite_file *file, size_t root, ptq_arena *arena,
                                     ptq_error *err)
{
    separating s = {file, .arena = arena};

    PTQ_PUSH(s.users, arena, err, 1); /* the first is the model, with or without a signature */
    while (s.users.count < file->subgraphs.count)
        PTQ_PUSH(s.users, arena, err, 0);
    for (size_t i = 0; i < file->signatures.count; i++)
        s.users.items[file->signatures.items[i].subgraph]++;
    for (size_t i = 0; i < file->subgraphs.count; i++)
        count_calls(&s, &file->subgraphs.items[i]);
    return separate(&s, root, 0, err);
}
