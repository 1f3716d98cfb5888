#include "formats/decoder/decoder.h"

#include "base/limits.h"
#include "graph/qmatrix_node.h"
#include "tensor/convert.h"

#include <string.h>

typedef enum extent {
    NONE,
    WIDTH,
    MLP,
    TWO_MLPS,
    QUERIES,
    KEYS,
    FUSED,
    HEAD,
    HEADS,
    EXPERTS,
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
    [PTQ_ATTENTION_NORM] = {"input_layernorm", "attn_norm", WIDTH, NONE},
    [PTQ_QKV] = {"self_attn.qkv_proj", "attn_qkv", FUSED, WIDTH},
    [PTQ_QUERY] = {"self_attn.q_proj", "attn_q", QUERIES, WIDTH},
    [PTQ_KEY] = {"self_attn.k_proj", "attn_k", KEYS, WIDTH},
    [PTQ_VALUE] = {"self_attn.v_proj", "attn_v", KEYS, WIDTH},
    [PTQ_QUERY_NORM] = {"self_attn.q_norm", "attn_q_norm", HEAD, NONE},
    [PTQ_KEY_NORM] = {"self_attn.k_norm", "attn_k_norm", HEAD, NONE},
    [PTQ_SINKS] = {"self_attn.sinks", "attn_sinks", HEADS, NONE},
    [PTQ_ATTENTION_OUT] = {"self_attn.o_proj", "attn_output", WIDTH, QUERIES},
    [PTQ_ATTENTION_POST_NORM] = {"post_attention_layernorm", "post_attention_norm", WIDTH, NONE},
    [PTQ_MLP_NORM] = {"post_attention_layernorm", "ffn_norm", WIDTH, NONE},
    [PTQ_ROUTER] = {"mlp.gate", "ffn_gate_inp", EXPERTS, WIDTH},
    [PTQ_GATE_UP] = {"mlp.gate_up_proj", "ffn_up", TWO_MLPS, WIDTH},
    [PTQ_GATE] = {"mlp.gate_proj", "ffn_gate", MLP, WIDTH},
    [PTQ_UP] = {"mlp.up_proj", "ffn_up", MLP, WIDTH},
    [PTQ_DOWN] = {"mlp.down_proj", "ffn_down", WIDTH, MLP},
    [PTQ_MLP_POST_NORM] = {"post_feedforward_layernorm", "post_ffw_norm", WIDTH, NONE},
    [PTQ_FINAL_NORM] = {"norm", "output_norm", WIDTH, NONE},
    [PTQ_HEAD] = {"lm_head", "output", WORDS, WIDTH},
    [PTQ_POOLER] = {"pooler.dense", "cls", WIDTH, WIDTH},
    [PTQ_CLASSIFIER] = {"score", "cls.output", LABELS, WIDTH},
};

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
    enum { LARGEST = 1 << 20 }; /* so that no product of sizes overflows */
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
    if (d->heads % d->key_heads || d->rotated % 2 || d->rotated > d->head_size)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "%zu heads of size %zu cannot be rotated in pairs and share %zu key heads",
                        d->heads, d->head_size, d->key_heads);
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

static size_t size_of(const ptq_decoder *d, extent kind)
{
    const size_t sizes[] = {[WIDTH] = d->width,
                            [MLP] = d->mlp_width,
                            [TWO_MLPS] = 2 * d->mlp_width,
                            [QUERIES] = d->heads * d->head_size,
                            [KEYS] = d->key_heads * d->head_size,
                            [FUSED] = (d->heads + 2 * d->key_heads) * d->head_size,
                            [HEAD] = d->head_size,
                            [HEADS] = d->heads,
                            [EXPERTS] = d->experts.count,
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

static bool has_module(const ptq_decoder *d, ptq_module_role role)
{
    const bool lacks[PTQ_ROLE_COUNT] = {[PTQ_HEAD] = d->pooling.type,
                                        [PTQ_POOLER] = !d->pooling.has_pooler,
                                        [PTQ_CLASSIFIER] = !d->pooling.labels};

    return ptq_family_has(d->family, role) && !lacks[role];
}

/* Those that it has, from the role of `m` to `last`. */
static ptq_status add_modules(ptq_decoder *d, ptq_module m, ptq_module_role last, ptq_arena *arena,
                              ptq_error *err)
{
    for (; m.role <= last; m.role++) {
        extent rows = roles[m.role].rows;

        if (!has_module(d, m.role))
            continue;
        if (rows == HEAD && d->family->normalizes_across_heads)
            rows = m.role == PTQ_QUERY_NORM ? QUERIES : KEYS;
        m.rows = size_of(d, rows);
        m.columns = size_of(d, roles[m.role].columns);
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
    return add_modules(d, (ptq_module){PTQ_MLP_POST_NORM, .block = block}, PTQ_MLP_POST_NORM, arena,
                       err);
}

ptq_status ptq_decoder_list_modules(ptq_decoder *decoder, size_t tensor_count, ptq_arena *arena,
                                    ptq_error *err)
{
    PTQ_TRY(check_sizes(decoder, tensor_count, err));
    PTQ_TRY(
        add_modules(decoder, (ptq_module){.role = PTQ_EMBEDDING}, PTQ_EMBEDDING_NORM, arena, err));
    for (size_t block = 0; block < decoder->blocks; block++)
        PTQ_TRY(add_block(decoder, block, arena, err));
    return add_modules(decoder, (ptq_module){.role = PTQ_FINAL_NORM}, PTQ_CLASSIFIER, arena, err);
}

ptq_shape ptq_module_shape(const ptq_module *module)
{
    return (ptq_shape){module->columns ? 2 : 1, {(int64_t)module->rows, (int64_t)module->columns}};
}

size_t ptq_block_window(const ptq_decoder *decoder, size_t block)
{
    const ptq_window_blocks *w = &decoder->window;
    const bool slides =
        w->listed ? w->listed[block] : block >= w->first && (!w->period || (block + 1) % w->period);

    return slides ? w->length : 0;
}

bool ptq_module_feeds_attention(const ptq_module *module)
{
    return module->role == PTQ_QUERY || module->role == PTQ_KEY || module->role == PTQ_VALUE ||
           module->role == PTQ_QKV;
}

bool ptq_module_is_expert(const ptq_decoder *decoder, const ptq_module *module)
{
    return ptq_family_has(decoder->family, PTQ_ROUTER) && module->role >= PTQ_GATE &&
           module->role <= PTQ_DOWN;
}

ptq_shape ptq_module_gguf_shape(const ptq_decoder *decoder, const ptq_module *module, ptq_shape own)
{
    if (!ptq_module_is_expert(decoder, module))
        return own;
    return (ptq_shape){own.rank + 1, {(int64_t)decoder->experts.count, own.dims[0], own.dims[1]}};
}

bool ptq_module_is_permuted(const ptq_decoder *decoder, const ptq_module *module)
{
    if (module->role == PTQ_QKV)
        return decoder->family->qkv_by_head;
    return decoder->family->gguf.interleaves &&
           (module->role == PTQ_QUERY || module->role == PTQ_KEY);
}

size_t ptq_row_at_gguf_place(const ptq_decoder *decoder, const ptq_module *module, size_t place)
{
    const size_t size = decoder->head_size, head = place / size, within = place % size;

    if (module->role == PTQ_QKV)
        return (head % decoder->heads * 3 + head / decoder->heads) * size + within;
    return head * size + within % 2 * size / 2 + within / 2;
}

bool ptq_module_lacks_one(const ptq_decoder *decoder, const ptq_module *module)
{
    return decoder->family->norms_add_one && !decoder->as_in_gguf && !module->columns;
}

const char *ptq_module_suffix(const ptq_module *module)
{
    return module->role == PTQ_SINKS ? "" : ".weight";
}

/* Where a transform has changed the node's constant, it replaces the module's, in float32. */
static ptq_status take_changed(const ptq_model *model, const ptq_node *node, size_t slot,
                               ptq_tensor *own, ptq_error *err)
{
    const ptq_value *value = ptq_node_input(node, slot);
    const ptq_values *originals = &model->graph->values;

    if (!own->type || !value || !value->constant ||
        (value->id < originals->count && originals->items[value->id]->constant &&
         originals->items[value->id]->constant->data == value->constant->data))
        return PTQ_OK;

    const bool lacks_one = ptq_module_lacks_one(model->source, node->source);
    *own = (ptq_tensor){.type = PTQ_F32, .shape = own->shape};
    PTQ_TRY(ptq_tensor_alloc(own, node->graph->arena, err));
    for (size_t i = 0; i < ptq_tensor_count(own); i++)
        ptq_element_set_real(own->data, own->type, i,
                             ptq_tensor_real(value->constant, i) - lacks_one);
    return PTQ_OK;
}

ptq_status ptq_decoder_from_graph(const ptq_model *model, const ptq_graph *graph,
                                  ptq_decoder *decoder, ptq_error *err)
{
    const ptq_decoder *source = model->source;
    const size_t count = source->modules.count;
    ptq_module *modules =
        ptq_arena_copy(graph->arena, source->modules.items, count * sizeof *modules);

    PTQ_TRY_MEMORY(modules, err);
    PTQ_EACH_NODE (node, graph) {
        if (!node->source)
            continue;
        ptq_module *module = &modules[(const ptq_module *)node->source - source->modules.items];

        module->written_type =
            (ptq_dtype)ptq_attr_int(node, PTQ_WRITTEN_TYPE, module->weights.type);
        if (!module->columns)
            PTQ_TRY(take_changed(model, node, 1, &module->weights, err));
        PTQ_TRY(take_changed(model, node, 2, &module->bias, err));
        if (!ptq_node_is(node, PTQ_QMATRIX_GEMM) && !ptq_node_is(node, PTQ_QMATRIX_GATHER))
            continue;
        module->weights = (ptq_tensor){0};
        PTQ_TRY(ptq_qmatrix_of(node, &module->quantized, err));
    }
    *decoder = *source;
    decoder->modules.items = modules;
    decoder->tied &= modules[0].quantized.codes.data == modules[count - 1].quantized.codes.data &&
                     modules[0].written_type == modules[count - 1].written_type;
    return PTQ_OK;
}
