/* The graph's own operators run every node but a few kinds. The Range of positions is the present
 * one alone, attention reads a cache or a state, and products go across threads by bands of rows,
 * since a step's time is mostly that of reading the weights once. An expert has room for all the
 * sequences, and its products take only the rows that it was given. */
#include "generate/decoding.h"

#include "ops/dense/product.h"
#include "ops/transformer/attend.h"
#include "ops/transformer/experts.h"
#include "ops/transformer/linear_attention.h"
#include "tensor/convert.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

enum { BAND_ROWS = 48 };

typedef struct step {
    const ptq_decoding *decoding;
    ptq_call call;
    const ptq_op *op; /* for a node that its operator runs */
    ptq_task task;    /* or else */
    size_t tasks;
    bool is_routed;          /* it is within an expert */
    float *cache[PTQ_ROLES]; /* keys and values: [sequence, head, position, element] */
    float *state;            /* of linear attention, for each task */
} step;

struct ptq_decoding {
    ptq_decoding_spec spec;
    ptq_tensor *values; /* by id */
    PTQ_LIST(step) steps;
    int64_t position;
    size_t rows; /* of the products that run next */
    /* The results within one mixture of experts, which every block's use in turn. */
    PTQ_LIST(void *) routed;
    size_t next_routed;
    bool plans_experts;
    float *scratch; /* `scratch_floats` for each worker */
    size_t scratch_floats;
};

static size_t width_of(const ptq_tensor *tensor)
{
    return (size_t)tensor->shape.dims[tensor->shape.rank - 1];
}

static ptq_status multiply_band(void *context, size_t band, size_t worker, ptq_error *err)
{
    const step *s = context;
    const ptq_decoding *d = s->decoding;
    const ptq_tensor *weights = s->call.in[PTQ_LAYER_WEIGHTS], *bias = s->call.in[PTQ_LAYER_BIAS];
    const size_t columns = width_of(weights), all = width_of(s->call.out), batch = d->rows;
    const size_t first = band * BAND_ROWS, rows = PTQ_MIN(all - first, (size_t)BAND_ROWS);
    float *floats = d->scratch + worker * d->scratch_floats;
    float *out = (float *)s->call.out->data + first;

    (void)err;
    ptq_convert(floats, PTQ_F32,
                (const char *)weights->data + first * columns * ptq_dtype_size(weights->type),
                weights->type, rows * columns);
    for (size_t i = 0; bias && i < batch; i++)
        memcpy(out + i * all, (const float *)bias->data + first, rows * sizeof *out);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)batch, (int)rows, (int)columns, 1,
                s->call.in[PTQ_LAYER_INPUT]->data, (int)columns, floats, (int)columns, bias ? 1 : 0,
                out, (int)all);
    return PTQ_OK;
}

/* One key head of one sequence, with the query heads that share it. */
static ptq_status attend(void *context, size_t head, size_t worker, ptq_error *err)
{
    const step *s = context;
    const ptq_decoding *d = s->decoding;
    const ptq_call *call = &s->call;
    const size_t size = ptq_tensor_count(call->in[PTQ_KEYS]) / s->tasks;
    const size_t group = width_of(call->in[PTQ_QUERIES]) / width_of(call->in[PTQ_KEYS]);
    const int64_t before = ptq_attr_int(call->node, "left_window_size", -1);
    const size_t seen = 1 + (size_t)(before < 0 ? d->position : PTQ_MIN(before, d->position));
    const size_t end = (head * d->spec.length + (size_t)d->position + 1) * size;
    const float scale = ptq_attr_float(call->node, "scale", 1 / sqrtf((float)size));
    const float cap = ptq_attr_float(call->node, "softcap", 0);
    const float *sinks = call->in[PTQ_ROLES] ? call->in[PTQ_ROLES]->data : NULL;
    const size_t first_head = head % (s->tasks / d->spec.batch) * group;
    float *scores = d->scratch + worker * d->scratch_floats;

    (void)err;
    for (int role = PTQ_KEYS; role <= PTQ_VALUES; role++)
        memcpy(s->cache[role] + end - size, (const float *)call->in[role]->data + head * size,
               size * sizeof(float));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)group, (int)seen, (int)size, scale,
                (const float *)call->in[PTQ_QUERIES]->data + head * group * size, (int)size,
                s->cache[PTQ_KEYS] + end - seen * size, (int)size, 0, scores, (int)seen);
    for (size_t i = 0; cap != 0 && i < group * seen; i++)
        scores[i] = cap * tanhf(scores[i] / cap);
    for (size_t i = 0; i < group; i++)
        call->kernels->vector.softmax(scores + i * seen, scores + i * seen, seen,
                                      sinks ? sinks[first_head + i] : -INFINITY);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)group, (int)size, (int)seen, 1,
                scores, (int)seen, s->cache[PTQ_VALUES] + end - seen * size, (int)size, 0,
                (float *)call->out->data + head * group * size, (int)size);
    return PTQ_OK;
}

/* One sequence, whose state has its last few rows. */
static ptq_status convolve(void *context, size_t sequence, size_t worker, ptq_error *err)
{
    const step *s = context;
    const ptq_tensor *filter = s->call.in[1];
    const size_t channels = width_of(s->call.out), taps = width_of(filter);
    const size_t count = PTQ_MIN((size_t)s->decoding->position + 1, taps);
    float *rows = s->state + sequence * taps * channels;

    (void)worker;
    (void)err;
    memmove(rows, rows + channels, (taps - 1) * channels * sizeof *rows);
    memcpy(rows + (taps - 1) * channels, (const float *)s->call.in[0]->data + sequence * channels,
           channels * sizeof *rows);
    ptq_convolve_token(filter, rows + (taps - count) * channels, count,
                       (float *)s->call.out->data + sequence * channels);
    return PTQ_OK;
}

/* One head of one sequence. */
static ptq_status advance(void *context, size_t head, size_t worker, ptq_error *err)
{
    const step *s = context;
    const ptq_decoding *d = s->decoding;
    const ptq_delta_rule rule = ptq_delta_rule_of(s->call.node, s->call.in);
    const size_t size = rule.key_size * rule.value_size;

    (void)err;
    if (!d->position)
        memset(s->state + head * size, 0, size * sizeof *s->state);
    ptq_delta_advance(&rule, head / rule.heads, head % rule.heads, s->state + head * size,
                      d->scratch + worker * d->scratch_floats,
                      (float *)s->call.out->data + head * rule.value_size);
    return PTQ_OK;
}

static ptq_status plan_convolution(const ptq_decoding *d, step *s, ptq_error *err)
{
    s->task = convolve;
    s->tasks = d->spec.batch;
    PTQ_NEW(s->state, s->call.arena, s->tasks * ptq_tensor_count(s->call.in[1]), err);
    return ptq_op_causal_conv.infer(&s->call, err);
}

static ptq_status plan_delta_rule(ptq_decoding *d, step *s, ptq_error *err)
{
    const ptq_delta_rule rule = ptq_delta_rule_of(s->call.node, s->call.in);

    s->task = advance;
    s->tasks = d->spec.batch * rule.heads;
    d->scratch_floats = PTQ_MAX(d->scratch_floats, ptq_delta_step_floats(&rule));
    PTQ_NEW(s->state, s->call.arena, s->tasks * rule.key_size * rule.value_size, err);
    return ptq_op_delta_rule.infer(&s->call, err);
}

static ptq_status plan_product(ptq_decoding *d, step *s, ptq_error *err)
{
    const ptq_tensor *weights = s->call.in[PTQ_LAYER_WEIGHTS];
    ptq_tensor *out = s->call.out;

    *out = (ptq_tensor){.type = PTQ_F32, .shape = s->call.in[PTQ_LAYER_INPUT]->shape};
    out->shape.dims[out->shape.rank - 1] = weights->shape.dims[0];
    s->task = multiply_band;
    s->tasks = ptq_divide_up(width_of(out), BAND_ROWS);
    d->scratch_floats = PTQ_MAX(d->scratch_floats, BAND_ROWS * width_of(weights));
    return ptq_prepare_blas(&s->call, err);
}

static ptq_status plan_attention(ptq_decoding *d, step *s, ptq_error *err)
{
    const ptq_call *call = &s->call;
    const size_t heads = (size_t)ptq_attr_int(call->node, "q_num_heads", 0);

    *call->out = (ptq_tensor){.type = PTQ_F32, .shape = call->in[PTQ_QUERIES]->shape};
    s->task = attend;
    s->tasks = d->spec.batch * (size_t)ptq_attr_int(call->node, "kv_num_heads", 0);
    d->scratch_floats = PTQ_MAX(d->scratch_floats, heads * d->spec.length);
    for (int role = PTQ_KEYS; role <= PTQ_VALUES; role++)
        PTQ_NEW(s->cache[role], call->arena, ptq_tensor_count(call->in[role]) * d->spec.length,
                err);
    return PTQ_OK;
}

static ptq_status plan_operator(step *s, const ptq_op *op, ptq_error *err)
{
    ptq_call *call = &s->call;

    s->op = op;
    PTQ_TRY(op->infer(call, err));
    PTQ_TRY_MEMORY(call->scratch =
                       ptq_arena_alloc(call->arena, PTQ_MAX(call->scratch_bytes, PTQ_ALIGNMENT), 1),
                   err);
    return PTQ_OK;
}

static ptq_status give_memory(ptq_decoding *d, step *s, ptq_error *err)
{
    ptq_arena *arena = s->call.arena;

    if (!s->is_routed)
        return ptq_tensor_alloc(s->call.out, arena, err);
    if (d->next_routed == d->routed.count) {
        PTQ_TRY(ptq_tensor_alloc(s->call.out, arena, err));
        PTQ_PUSH(d->routed, arena, err, s->call.out->data);
    }
    s->call.out->data = d->routed.items[d->next_routed++];
    return PTQ_OK;
}

static ptq_status plan_node(ptq_decoding *d, const ptq_node *node, ptq_arena *arena, ptq_error *err)
{
    ptq_tensor *result = &d->values[node->outputs.items[0]->id];
    step s = {d, .call = {node, &d->spec.engine->kernels, d->spec.target,
                          .in_count = node->inputs.count, .out_count = 1, .arena = arena}};
    const ptq_tensor **in;
    const ptq_op *op;

    if (ptq_node_is(node, "Range")) {
        *result = (ptq_tensor){.type = PTQ_I64, .shape = {1, {1}}, .data = &d->position};
        return PTQ_OK;
    }
    PTQ_TRY(ptq_op_for(node, &op, err));
    PTQ_NEW(in, arena, PTQ_MAX(op->max_inputs, node->inputs.count), err);
    PTQ_NEW(s.call.out, arena, PTQ_MAX(op->max_outputs, 1), err);
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        in[slot] = input->constant ? input->constant : &d->values[input->id];
    }
    s.call.in = in;
    if (ptq_node_is(node, "Gemm"))
        PTQ_TRY(plan_product(d, &s, err));
    else if (ptq_node_is(node, "Attention") || ptq_node_is(node, PTQ_SINK_ATTENTION))
        PTQ_TRY(plan_attention(d, &s, err));
    else if (op == &ptq_op_causal_conv)
        PTQ_TRY(plan_convolution(d, &s, err));
    else if (op == &ptq_op_delta_rule)
        PTQ_TRY(plan_delta_rule(d, &s, err));
    else
        PTQ_TRY(plan_operator(&s, op, err));

    if (op == &ptq_op_dispatch) {
        s.call.out->shape.dims[0] = (int64_t)d->spec.batch;
        d->plans_experts = true;
    } else if (op == &ptq_op_combine) {
        d->plans_experts = false;
        d->next_routed = 0;
    }
    s.is_routed = d->plans_experts;
    if (s.op && !op->run) {
        s.call.out->data = in[0]->data;
    } else {
        PTQ_TRY(give_memory(d, &s, err));
        PTQ_PUSH(d->steps, arena, err, s);
    }
    *result = *s.call.out;
    return PTQ_OK;
}

ptq_status ptq_decoding_create(const ptq_decoding_spec *spec, ptq_arena *arena,
                               ptq_decoding **decoding, ptq_error *err)
{
    const ptq_graph *graph = spec->graph;
    ptq_decoding *d;

    PTQ_NEW(d, arena, 1, err);
    d->spec = *spec;
    PTQ_NEW(d->values, arena, graph->values.count, err);

    ptq_tensor *tokens = &d->values[graph->inputs.items[0]->id];
    *tokens = (ptq_tensor){.type = PTQ_I64, .shape = {2, {(int64_t)spec->batch, 1}}};
    PTQ_TRY(ptq_tensor_alloc(tokens, arena, err));
    PTQ_EACH_NODE (node, graph)
        PTQ_TRY(plan_node(d, node, arena, err));
    d->scratch_floats = ptq_round_up(d->scratch_floats, PTQ_ALIGNMENT);
    PTQ_NEW(d->scratch, arena, ptq_pool_size(spec->engine->pool) * d->scratch_floats, err);
    *decoding = d;
    return PTQ_OK;
}

ptq_status ptq_decoding_step(ptq_decoding *decoding, const int64_t *tokens, size_t position,
                             float **logits, ptq_error *err)
{
    const ptq_decoding_spec *spec = &decoding->spec;

    memcpy(decoding->values[spec->graph->inputs.items[0]->id].data, tokens,
           spec->batch * sizeof *tokens);
    decoding->position = (int64_t)position;
    for (size_t i = 0; i < decoding->steps.count; i++) {
        step *s = &decoding->steps.items[i];

        if (s->op == &ptq_op_dispatch)
            decoding->rows =
                ptq_expert_load(s->call.in[1], (size_t)ptq_attr_int(s->call.node, "expert", 0));
        else if (!s->is_routed)
            decoding->rows = spec->batch;
        if (decoding->rows)
            PTQ_TRY(s->op ? s->op->run(&s->call, err)
                          : ptq_pool_run(spec->engine->pool, s->tasks, s->task, s, err));
        if (s->task == multiply_band && (spec->releases_weights || position + 1 == spec->length))
            ptq_tensor_release(s->call.in[PTQ_LAYER_WEIGHTS]);
    }
    *logits = decoding->values[spec->graph->outputs.items[0]->id].data;
    return PTQ_OK;
}
