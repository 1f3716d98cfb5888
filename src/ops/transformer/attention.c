/* ONNX's Attention, and our own with sinks. */
#include "graph/decoder_nodes.h"
#include "ops/dense/product.h"
#include "ops/families.h"
#include "ops/transformer/attend.h"

#include <inttypes.h>

enum { MASK = PTQ_ROLES, PAST_KEYS, PAST_VALUES, KEY_COUNTS, INPUT_COUNT };
enum { SCORES = 3, SINKS = MASK };

/* The keys are a cache of fixed size, filled as far as the queries. */
static ptq_status find_filled(const ptq_call *call, size_t batch, ptq_key_span *span,
                              ptq_error *err)
{
    const ptq_attention *a = call->state;
    const int64_t count = ptq_tensor_int(call->in[KEY_COUNTS], batch);

    if ((uint64_t)count > a->capacity)
        return ptq_fail(err, PTQ_ERR_MODEL, "nonpad_kv_seqlen is %" PRId64 ", with %zu keys", count,
                        a->capacity);
    span->valid = (size_t)count;
    span->offset = count - (int64_t)a->out.length;
    return PTQ_OK;
}

static ptq_status attention_accepts(const ptq_node *node, ptq_error *err)
{
    const int64_t mode = ptq_attr_int(node, "qk_matmul_output_mode", 0);

    if (mode < PTQ_SCORES_SCALED || mode > PTQ_SCORES_NORMALIZED)
        return ptq_refuse_attribute(node, "qk_matmul_output_mode", 0, err);
    if (ptq_node_input(node, KEY_COUNTS) && ptq_node_input(node, PAST_KEYS))
        return ptq_fail(err, PTQ_ERR_MODEL, "nonpad_kv_seqlen cannot go with past keys");
    return PTQ_OK;
}

static ptq_status attention_infer(ptq_call *call, ptq_error *err)
{
    const ptq_node *node = call->node;
    ptq_attention *a;

    PTQ_TRY(ptq_attention_create(call, &a, err));
    for (int role = 0; role < PTQ_ROLES; role++) {
        const int64_t count =
            ptq_attr_int(node, role == PTQ_QUERIES ? "q_num_heads" : "kv_num_heads", 0);

        PTQ_TRY(ptq_heads_read(call, role, count, &a->given[role], err));
    }
    PTQ_TRY(ptq_attention_read_past(call, PAST_KEYS, err));
    PTQ_TRY(ptq_expect_count(call, KEY_COUNTS, a->given[PTQ_QUERIES].batch, err));
    a->find_span = call->in[KEY_COUNTS] ? find_filled : NULL;
    if (ptq_node_is(node, PTQ_SINK_ATTENTION)) {
        PTQ_TRY(ptq_expect_type(call, SINKS, PTQ_F32, err));
        PTQ_TRY(ptq_expect_count(call, SINKS, a->given[PTQ_QUERIES].count, err));
        a->sinks = call->in[SINKS];
    } else {
        a->mask = call->in[MASK];
    }
    a->before = ptq_attr_int(node, "left_window_size", -1);
    a->after = ptq_attr_int(node, "is_causal", 0) ? 0 : ptq_attr_int(node, "right_window_size", -1);
    a->joins_heads = call->in[PTQ_QUERIES]->shape.rank == 3;
    a->scores_slot = SCORES;
    a->scores_stage = (ptq_score_stage)ptq_attr_int(node, "qk_matmul_output_mode", 0);
    return ptq_attention_plan(call, err);
}

const ptq_op ptq_attention_ops[] = {
    {"Attention", .traits.masks = PTQ_INPUT(MASK), .min_inputs = PTQ_ROLES,
     .max_inputs = INPUT_COUNT, .max_outputs = SCORES + 1, .widens_halves = true,
     .accepts = attention_accepts, .pack = ptq_prepare_blas, .infer = attention_infer,
     .run = ptq_attention_run},
    {0},
};

const ptq_op ptq_op_sink_attention = {PTQ_SINK_ATTENTION,           .min_inputs = SINKS + 1,
                                      .max_inputs = INPUT_COUNT,    .max_outputs = SCORES + 1,
                                      .accepts = attention_accepts, .pack = ptq_prepare_blas,
                                      .infer = attention_infer,     .run = ptq_attention_run};
