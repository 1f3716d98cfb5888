/* Which modules a decoder has, and their names and sizes. */
#include "formats/decoder/decoder.h"

#include "base/limits.h"

#include <string.h>

typedef enum extent {
    NONE,
    ONE,
    WIDTH,
    MLP,
    SHARED_MLP,
    TWO_MLPS,
    QUERIES,
    KEYS,
    FUSED,
    HEAD,
    HEADS,
    LINEAR_FUSED,
    LINEAR_VALUES,
    LINEAR_HEAD,
    LINEAR_HEADS,
    EXPERTS,
    INPUT,
    INPUTS,
    WORDS,
    CONTEXT,
    SEGMENTS,
    LABELS
} extent;

static const struct {
    const char *name, *gguf_name;
    extent rows, columns;
} roles[] = {
    [PTQ_EMBEDDING] = {"embed_tokens", "token_embd", WORDS, WIDTH},
    [PTQ_POSITIONS] = {"embed_positions", "position_embd", CONTEXT, WIDTH},
    [PTQ_SEGMENTS] = {"embeddings.token_type_embeddings", "token_types", SEGMENTS, WIDTH},
    [PTQ_EMBEDDING_NORM] = {"embeddings.LayerNorm", "token_embd_norm", WIDTH, NONE},
    [PTQ_BLOCK_EMBEDDING] = {"embed_tokens_per_layer", "per_layer_token_embd", WORDS, INPUTS},
    [PTQ_BLOCK_PROJECTION] = {"per_layer_model_projection", "per_layer_model_proj", INPUTS, WIDTH},
    [PTQ_BLOCK_PROJECTION_NORM] = {"per_layer_projection_norm", "per_layer_proj_norm", INPUT, NONE},
    [PTQ_ATTENTION_NORM] = {"input_layernorm", "attn_norm", WIDTH, NONE},
    [PTQ_QKV] = {"self_attn.qkv_proj", "attn_qkv", FUSED, WIDTH},
    [PTQ_QUERY] = {"self_attn.q_proj", "attn_q", QUERIES, WIDTH},
    [PTQ_KEY] = {"self_attn.k_proj", "attn_k", KEYS, WIDTH},
    [PTQ_VALUE] = {"self_attn.v_proj", "attn_v", KEYS, WIDTH},
    [PTQ_QUERY_NORM] = {"self_attn.q_norm", "attn_q_norm", HEAD, NONE},
    [PTQ_KEY_NORM] = {"self_attn.k_norm", "attn_k_norm", HEAD, NONE},
    [PTQ_SINKS] = {"self_attn.sinks", "attn_sinks", HEADS, NONE},
    [PTQ_ATTENTION_OUT] = {"self_attn.o_proj", "attn_output", WIDTH, QUERIES},
    [PTQ_LINEAR_QKV] = {"linear_attn.in_proj_qkv", "attn_qkv", LINEAR_FUSED, WIDTH},
    [PTQ_LINEAR_GATE] = {"linear_attn.in_proj_z", "attn_gate", LINEAR_VALUES, WIDTH},
    [PTQ_LINEAR_STRENGTH] = {"linear_attn.in_proj_b", "ssm_beta", LINEAR_HEADS, WIDTH},
    [PTQ_LINEAR_STEP] = {"linear_attn.in_proj_a", "ssm_alpha", LINEAR_HEADS, WIDTH},
    [PTQ_LINEAR_CONV] = {"linear_attn.conv1d", "ssm_conv1d", LINEAR_FUSED, NONE},
    [PTQ_LINEAR_STEP_BIAS] = {"linear_attn.dt_bias", "ssm_dt", LINEAR_HEADS, NONE},
    [PTQ_LINEAR_DECAY] = {"linear_attn.A_log", "ssm_a", LINEAR_HEADS, NONE},
    [PTQ_LINEAR_NORM] = {"linear_attn.norm", "ssm_norm", LINEAR_HEAD, NONE},
    [PTQ_LINEAR_OUT] = {"linear_attn.out_proj", "ssm_out", WIDTH, LINEAR_VALUES},
    [PTQ_ATTENTION_POST_NORM] = {"post_attention_layernorm", "post_attention_norm", WIDTH, NONE},
    [PTQ_MLP_NORM] = {"post_attention_layernorm", "ffn_norm", WIDTH, NONE},
    [PTQ_SHARED_GATE] = {"mlp.gate_proj", "ffn_gate", SHARED_MLP, WIDTH},
    [PTQ_SHARED_UP] = {"mlp.up_proj", "ffn_up", SHARED_MLP, WIDTH},
    [PTQ_SHARED_DOWN] = {"mlp.down_proj", "ffn_down", WIDTH, SHARED_MLP},
    [PTQ_SHARED_ROUTER] = {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", ONE, WIDTH},
    [PTQ_SHARED_POST_NORM] = {"post_feedforward_layernorm_1", "post_ffw_norm_1", WIDTH, NONE},
    [PTQ_ROUTER_GAIN] = {"router.scale", "ffn_gate_inp", WIDTH, NONE},
    [PTQ_EXPERTS_GAIN] = {"pre_feedforward_layernorm_2", "pre_ffw_norm_2", WIDTH, NONE},
    [PTQ_EXPERT_SCALES] = {"router.per_expert_scale", "ffn_down_exps", EXPERTS, NONE},
    [PTQ_ROUTER] = {"mlp.gate", "ffn_gate_inp", EXPERTS, WIDTH},
    [PTQ_GATE_UP] = {"mlp.gate_up_proj", "ffn_up", TWO_MLPS, WIDTH},
    [PTQ_GATE] = {"mlp.gate_proj", "ffn_gate", MLP, WIDTH},
    [PTQ_UP] = {"mlp.up_proj", "ffn_up", MLP, WIDTH},
    [PTQ_DOWN] = {"mlp.down_proj", "ffn_down", WIDTH, MLP},
    [PTQ_EXPERTS_POST_NORM] = {"post_feedforward_layernorm_2", "post_ffw_norm_2", WIDTH, NONE},
    [PTQ_MLP_POST_NORM] = {"post_feedforward_layernorm", "post_ffw_norm", WIDTH, NONE},
    [PTQ_INPUT_GATE] = {"per_layer_input_gate", "inp_gate", INPUT, WIDTH},
    [PTQ_INPUT_OUT] = {"per_layer_projection", "proj", WIDTH, INPUT},
    [PTQ_INPUT_POST_NORM] = {"post_per_layer_input_norm", "post_norm", WIDTH, NONE},
    [PTQ_BLOCK_SCALE] = {"layer_scalar", "layer_output_scale", ONE, NONE},
    [PTQ_FINAL_NORM] = {"norm", "output_norm", WIDTH, NONE},
    [PTQ_HEAD] = {"lm_head", "output", WORDS, WIDTH},
    [PTQ_POOLER] = {"pooler.dense", "cls", WIDTH, WIDTH},
    [PTQ_CLASSIFIER] = {"score", "cls.output", LABELS, WIDTH},
};

/* In GGUF, of the parameters that are no module's weight in transformers. */
static const char *const bare_suffixes[PTQ_ROLE_COUNT] = {
    [PTQ_SINKS] = ".weight",      [PTQ_LINEAR_STEP_BIAS] = ".bias", [PTQ_LINEAR_DECAY] = "",
    [PTQ_ROUTER_GAIN] = ".scale", [PTQ_EXPERT_SCALES] = ".scale",   [PTQ_BLOCK_SCALE] = ".weight"};

enum { LARGEST = 1 << 20 }; /* of a size, so that no product of sizes overflows */

static bool has_lender(const ptq_decoder *d, size_t borrower)
{
    for (size_t block = 0; !ptq_block_borrows(d, block); block++)
        if (ptq_block_window(d, block) == ptq_block_window(d, borrower))
            return true;
    return false;
}

static ptq_status check_blocks(const ptq_decoder *d, ptq_error *err)
{
    if (d->block_input_width > LARGEST / d->blocks || d->experts.shared_width > LARGEST)
        return ptq_fail(err, PTQ_ERR_MODEL, "its widths are impossible; download it again");
    for (size_t block = 0; block < d->blocks; block++) {
        const ptq_key_heads heads = ptq_block_heads(d, block);

        if (!heads.count || d->heads % heads.count || d->rotated % 2 || d->rotated > d->head_size ||
            d->local_heads.size % 2 || heads.size > LARGEST)
            return ptq_fail(
                err, PTQ_ERR_MODEL,
                "%zu heads of size %zu cannot be rotated in pairs and share %zu key heads",
                d->heads, heads.size, heads.count);
        if (ptq_block_borrows(d, block) && !has_lender(d, block))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "block %zu takes the keys of an earlier one of its kind, and there is "
                            "none; download it again",
                            block);
    }
    return PTQ_OK;
}

static ptq_status check_linear(const ptq_linear_blocks *linear, ptq_error *err)
{
    enum { MOST_TAPS = 64, LARGEST_HEAD = 1024 }; /* a head's state has the square of its size */
    const ptq_key_heads keys = linear->keys, values = linear->values;

    if (keys.count && (values.count % keys.count || values.count > LARGEST / LARGEST_HEAD ||
                       PTQ_MAX(keys.size, values.size) > LARGEST_HEAD || linear->taps > MOST_TAPS))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the sizes of its linear attention are impossible; download it again");
    return PTQ_OK;
}

static ptq_status check_experts(const ptq_decoder *d, ptq_error *err)
{
    const ptq_experts *experts = &d->experts;

    if (experts->count > PTQ_MOST_EXPERTS / d->blocks)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it claims %zu experts in each of %zu blocks, and the limit is %d in all",
                        experts->count, d->blocks, PTQ_MOST_EXPERTS);
    if (experts->used > experts->count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "each token cannot go to %zu of %zu experts; download it again",
                        experts->used, experts->count);
    return PTQ_OK;
}

static ptq_status check_sizes(const ptq_decoder *d, size_t tensor_count, ptq_error *err)
{
    const size_t sizes[] = {d->width, d->mlp_width, d->heads, d->key_heads, d->head_size};
    const double multipliers[] = {d->multipliers.embedding,
                                  d->multipliers.residual,
                                  d->multipliers.attention,
                                  d->multipliers.logits,
                                  d->score_cap,
                                  d->logit_cap};

    for (size_t i = 0; i < PTQ_COUNT(sizes); i++)
        if (!sizes[i] || sizes[i] > LARGEST || !d->vocabulary || d->vocabulary > INT32_MAX)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "its widths, heads or vocabulary are impossible; download it again");
    if (!d->blocks || d->blocks > tensor_count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it claims %zu blocks, and has %zu tensors; download it again", d->blocks,
                        tensor_count);
    PTQ_TRY(check_blocks(d, err));
    PTQ_TRY(check_linear(&d->linear, err));
    if (!(d->epsilon >= 0 && d->epsilon <= 1) || (d->rotated && !ptq_rope_is_possible(&d->rope)) ||
        (d->window.length && d->family->has_local_rope && !ptq_rope_is_possible(&d->local_rope)))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its norms' epsilon or its rotary base or factor is impossible");
    for (size_t i = 0; i < PTQ_COUNT(multipliers); i++)
        if (multipliers[i] != 0 && !(multipliers[i] > 1e-12 && multipliers[i] < 1e12))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "one of its multipliers or caps is impossible; download it again");
    return check_experts(d, err);
}

static size_t size_of(const ptq_decoder *d, size_t block, extent kind)
{
    const ptq_key_heads keys = ptq_block_heads(d, block);
    const size_t linear_values = d->linear.values.count * d->linear.values.size;
    const size_t sizes[] = {[ONE] = 1,
                            [WIDTH] = d->width,
                            [MLP] = d->experts.count ? d->mlp_width : ptq_block_mlp_width(d, block),
                            [SHARED_MLP] = ptq_block_mlp_width(d, block),
                            [TWO_MLPS] = 2 * d->mlp_width,
                            [QUERIES] = d->heads * keys.size,
                            [KEYS] = keys.count * keys.size,
                            [FUSED] = (d->heads + 2 * keys.count) * keys.size,
                            [HEAD] = keys.size,
                            [HEADS] = d->heads,
                            [LINEAR_FUSED] =
                                2 * d->linear.keys.count * d->linear.keys.size + linear_values,
                            [LINEAR_VALUES] = linear_values,
                            [LINEAR_HEAD] = d->linear.values.size,
                            [LINEAR_HEADS] = d->linear.values.count,
                            [EXPERTS] = d->experts.count,
                            [INPUT] = d->block_input_width,
                            [INPUTS] = d->blocks * d->block_input_width,
                            [WORDS] = d->vocabulary,
                            [CONTEXT] = d->context,
                            [SEGMENTS] = d->segments,
                            [LABELS] = d->pooling.labels};

    return sizes[kind];
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

const char *ptq_family_prefix(const ptq_decoder_family *family)
{
    return either(family->prefix, "model");
}

const char *ptq_family_name(const ptq_decoder_family *family, ptq_module_role role)
{
    return either(family->names[role], roles[role].name);
}

bool ptq_name_is_of_a_head(const ptq_decoder_family *family, const char *name)
{
    const char *const heads[] = {ptq_family_name(family, PTQ_HEAD), "score", "classifier", "cls"};

    for (size_t i = 0; i < PTQ_COUNT(heads); i++)
        if (strncmp(name, heads[i], strlen(heads[i])) == 0)
            return true;
    return false;
}

const char *ptq_decoder_full_name(const ptq_decoder *decoder, const char *name, ptq_arena *arena)
{
    if (!name || ptq_decoder_embeds(decoder) || ptq_name_is_of_a_head(decoder->family, name))
        return name;
    return ptq_arena_printf(arena, "%s.%s", ptq_family_prefix(decoder->family), name);
}

static ptq_status name_module(const ptq_decoder *d, ptq_module *m, ptq_arena *arena, ptq_error *err)
{
    const ptq_decoder_family *family = d->family;
    const bool is_expert = ptq_module_is_expert(d, m);
    const char *blocks = either(family->blocks, "layers");
    const char *name = ptq_family_name(family, m->role);
    const char *star = strchr(name, '*');

    m->gguf_name = either(family->gguf.names[m->role], roles[m->role].gguf_name);
    if (star)
        name = ptq_arena_printf(arena, "%s.%zu.%.*s%zu%s", blocks, m->block, (int)(star - name),
                                name, m->expert, star + 1);
    else if (ptq_role_is_in_block(m->role))
        name = ptq_arena_printf(arena, "%s.%zu.%s", blocks, m->block, name);
    m->name = ptq_decoder_full_name(d, name, arena);
    if (ptq_role_is_in_block(m->role))
        m->gguf_name = ptq_arena_printf(arena, "blk.%zu.%s%s", m->block, m->gguf_name,
                                        is_expert ? "_exps" : "");
    return m->name && m->gguf_name ? PTQ_OK : ptq_no_memory(err);
}

static bool has_module(const ptq_decoder *d, size_t block, ptq_module_role role)
{
    const bool borrows = ptq_block_borrows(d, block);
    const bool is_for_inputs = (role >= PTQ_BLOCK_EMBEDDING && role <= PTQ_BLOCK_PROJECTION_NORM) ||
                               (role >= PTQ_INPUT_GATE && role <= PTQ_INPUT_POST_NORM);
    const bool lacks[PTQ_ROLE_COUNT] = {
        [PTQ_KEY] = borrows,
        [PTQ_KEY_NORM] = borrows,
        [PTQ_VALUE] = borrows || (d->keys_are_values && !ptq_block_window(d, block)),
        [PTQ_HEAD] = d->pooling.type,
        [PTQ_POOLER] = !d->pooling.has_pooler,
        [PTQ_CLASSIFIER] = !d->pooling.labels};

    if (role >= PTQ_QKV && role <= PTQ_LINEAR_OUT &&
        ptq_role_is_linear(role) != ptq_block_is_linear(d, block))
        return false;
    return ptq_family_has(d->family, role) && !lacks[role] &&
           (!is_for_inputs || d->block_input_width);
}

/* Those that it has, from the role of `m` to `last`. */
static ptq_status add_modules(ptq_decoder *d, ptq_module m, ptq_module_role last, ptq_arena *arena,
                              ptq_error *err)
{
    for (; m.role <= last; m.role++) {
        extent rows = roles[m.role].rows;

        if (!has_module(d, m.block, m.role))
            continue;
        if (rows == HEAD && d->family->normalizes_across_heads)
            rows = m.role == PTQ_QUERY_NORM ? QUERIES : KEYS;
        m.rows = size_of(d, m.block, rows);
        m.columns = size_of(d, m.block, roles[m.role].columns);
        m.taps = m.role == PTQ_LINEAR_CONV ? d->linear.taps : 0;
        if (m.role == PTQ_QUERY && d->family->gates_attention)
            m.rows *= 2;
        if (m.role == PTQ_VALUE || m.role == PTQ_QKV || m.role == PTQ_LINEAR_QKV)
            m.value_number = d->value_count++;
        PTQ_TRY(name_module(d, &m, arena, err));
        PTQ_PUSH(d->modules, arena, err, m);
    }
    return PTQ_OK;
}

static ptq_status add_block(ptq_decoder *d, size_t block, ptq_arena *arena, ptq_error *err)
{
    PTQ_TRY(
        add_modules(d, (ptq_module){PTQ_ATTENTION_NORM, .block = block}, PTQ_GATE_UP, arena, err));
    for (size_t expert = 0; expert < PTQ_MAX(d->experts.count, 1); expert++)
        PTQ_TRY(add_modules(d, (ptq_module){PTQ_GATE, .block = block, .expert = expert}, PTQ_DOWN,
                            arena, err));
    return add_modules(d, (ptq_module){PTQ_DOWN + 1, .block = block}, PTQ_FINAL_NORM - 1, arena,
                       err);
}

ptq_status ptq_decoder_list_modules(ptq_decoder *decoder, size_t tensor_count, ptq_arena *arena,
                                    ptq_error *err)
{
    PTQ_TRY(check_sizes(decoder, tensor_count, err));
    PTQ_TRY(add_modules(decoder, (ptq_module){.role = PTQ_EMBEDDING}, PTQ_ATTENTION_NORM - 1, arena,
                        err));
    for (size_t block = 0; block < decoder->blocks; block++)
        PTQ_TRY(add_block(decoder, block, arena, err));
    return add_modules(decoder, (ptq_module){.role = PTQ_FINAL_NORM}, PTQ_CLASSIFIER, arena, err);
}

const char *ptq_module_suffix(const ptq_module *module)
{
    return bare_suffixes[module->role] ? "" : ".weight";
}

const char *ptq_module_gguf_suffix(const ptq_module *module)
{
    return either(bare_suffixes[module->role], ".weight");
}
