#include "formats/decoder/decoder.h"

#include "graph/qmatrix_node.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    QKV = 1 << PTQ_QUERY | 1 << PTQ_KEY | 1 << PTQ_VALUE,
    ATTENTION = QKV | 1 << PTQ_ATTENTION_OUT,
    FEED_FORWARD = 1 << PTQ_GATE | 1 << PTQ_UP | 1 << PTQ_DOWN,
};

/* A GGUF file is read as the first family with its architecture. */
const ptq_decoder_family ptq_decoder_families[] = {
    {"llama", "LlamaForCausalLM", "llama", .context = 2048,
     .optional_biases = ATTENTION | FEED_FORWARD, .interleaves = true},
    {"mistral", "MistralForCausalLM", "llama", .key_heads = 8, .context = 131072, .window = 4096,
     .always_slides = true, .interleaves = true},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", .key_heads = 32, .context = 32768, .window = 4096,
     .biases = QKV, .lacks_head_size = true},
    {"qwen3", "Qwen3ForCausalLM", "qwen3", .key_heads = 32, .head_size = 128, .context = 32768,
     .window = 4096, .optional_biases = ATTENTION, .normalizes_heads = true, .lacks_biases = true},
    {"granite", "GraniteForCausalLM", "granite", .context = 2048,
     .optional_biases = ATTENTION | FEED_FORWARD, .has_multipliers = true, .interleaves = true},
    {"granitemoehybrid", "GraniteMoeHybridForCausalLM", "granite", .context = 2048,
     .optional_biases = ATTENTION, .has_multipliers = true, .is_hybrid = true, .interleaves = true},
    {0},
};

const char *ptq_decoder_family_names(bool in_gguf, char (*text)[256])
{
    int length = 0;

    for (const ptq_decoder_family *f = ptq_decoder_families; f->model_type && length < 200; f++)
        if (!in_gguf || strcmp(f->architecture, f->model_type) == 0)
            length +=
                snprintf(*text + length, sizeof *text - (size_t)length, ", %s", f->model_type);
    return *text + strlen(", ");
}

typedef enum extent { NONE, WIDTH, MLP, QUERIES, KEYS, HEAD, WORDS } extent;

static const struct {
    const char *name, *gguf_name;
    extent rows, columns;
} roles[] = {
    [PTQ_EMBEDDING] = {"model.embed_tokens", "token_embd", WORDS, WIDTH},
    [PTQ_ATTENTION_NORM] = {"input_layernorm", "attn_norm", WIDTH, NONE},
    [PTQ_QUERY] = {"self_attn.q_proj", "attn_q", QUERIES, WIDTH},
    [PTQ_KEY] = {"self_attn.k_proj", "attn_k", KEYS, WIDTH},
    [PTQ_VALUE] = {"self_attn.v_proj", "attn_v", KEYS, WIDTH},
    [PTQ_QUERY_NORM] = {"self_attn.q_norm", "attn_q_norm", HEAD, NONE},
    [PTQ_KEY_NORM] = {"self_attn.k_norm", "attn_k_norm", HEAD, NONE},
    [PTQ_ATTENTION_OUT] = {"self_attn.o_proj", "attn_output", WIDTH, QUERIES},
    [PTQ_MLP_NORM] = {"post_attention_layernorm", "ffn_norm", WIDTH, NONE},
    [PTQ_GATE] = {"mlp.gate_proj", "ffn_gate", MLP, WIDTH},
    [PTQ_UP] = {"mlp.up_proj", "ffn_up", MLP, WIDTH},
    [PTQ_DOWN] = {"mlp.down_proj", "ffn_down", WIDTH, MLP},
    [PTQ_FINAL_NORM] = {"model.norm", "output_norm", WIDTH, NONE},
    [PTQ_HEAD] = {"lm_head", "output", WORDS, WIDTH},
};

static ptq_status check_sizes(const ptq_decoder *d, size_t tensor_count, ptq_error *err)
{
    enum { LARGEST = 1 << 20 }; /* so that no product of sizes overflows */
    const size_t sizes[] = {d->width, d->mlp_width, d->heads, d->key_heads, d->head_size};
    const double multipliers[] = {d->multipliers.embedding, d->multipliers.residual,
                                  d->multipliers.attention, d->multipliers.logits};

    for (size_t i = 0; i < PTQ_COUNT(sizes); i++)
        if (!sizes[i] || sizes[i] > LARGEST || !d->vocabulary || d->vocabulary > INT32_MAX)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "its widths, heads or vocabulary are impossible; download it again");
    if (!d->blocks || d->blocks > tensor_count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it claims %zu blocks, and has %zu tensors; download it again", d->blocks,
                        tensor_count);
    if (d->heads % d->key_heads || d->head_size % 2)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "%zu heads of size %zu cannot be rotated in pairs and share %zu key heads",
                        d->heads, d->head_size, d->key_heads);
    if (!(d->epsilon >= 0 && d->epsilon <= 1 && d->rope_base >= 1 && d->rope_base < 1e30 &&
          d->rope_stretch >= 1e-6 && d->rope_stretch < 1e30))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its norms' epsilon or its rotary base or factor is impossible");
    for (size_t i = 0; i < PTQ_COUNT(multipliers); i++)
        if (multipliers[i] != 0 && !(multipliers[i] > 1e-12 && multipliers[i] < 1e12))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "one of its four multipliers is impossible; download it again");
    return PTQ_OK;
}

static ptq_status add_module(ptq_decoder *d, ptq_module_role role, size_t block, ptq_arena *arena,
                             ptq_error *err)
{
    const size_t extents[] = {[WIDTH] = d->width,
                              [MLP] = d->mlp_width,
                              [QUERIES] = d->heads * d->head_size,
                              [KEYS] = d->key_heads * d->head_size,
                              [HEAD] = d->head_size,
                              [WORDS] = d->vocabulary};
    ptq_module module = {role,
                         roles[role].name,
                         roles[role].gguf_name,
                         .rows = extents[roles[role].rows],
                         .columns = extents[roles[role].columns],
                         .block = block};

    if (roles[role].rows == HEAD && !d->family->normalizes_heads)
        return PTQ_OK;
    if (role < PTQ_HEAD && d->family->names[role])
        module.name = d->family->names[role];
    if (role > PTQ_EMBEDDING && role < PTQ_FINAL_NORM) {
        module.name = ptq_arena_printf(arena, "model.layers.%zu.%s", block, module.name);
        module.gguf_name = ptq_arena_printf(arena, "blk.%zu.%s", block, module.gguf_name);
        PTQ_TRY_MEMORY(module.name && module.gguf_name, err);
    }
    PTQ_PUSH(d->modules, arena, err, module);
    return PTQ_OK;
}

ptq_status ptq_decoder_list_modules(ptq_decoder *decoder, size_t tensor_count, ptq_arena *arena,
                                    ptq_error *err)
{
    PTQ_TRY(check_sizes(decoder, tensor_count, err));
    PTQ_TRY(add_module(decoder, PTQ_EMBEDDING, 0, arena, err));
    for (size_t block = 0; block < decoder->blocks; block++)
        for (ptq_module_role role = PTQ_ATTENTION_NORM; role < PTQ_FINAL_NORM; role++)
            PTQ_TRY(add_module(decoder, role, block, arena, err));
    PTQ_TRY(add_module(decoder, PTQ_FINAL_NORM, 0, arena, err));
    return add_module(decoder, PTQ_HEAD, 0, arena, err);
}

ptq_shape ptq_module_shape(const ptq_module *module)
{
    return (ptq_shape){module->columns ? 2 : 1, {(int64_t)module->rows, (int64_t)module->columns}};
}

size_t ptq_interleaved_row(const ptq_decoder *decoder, size_t place)
{
    const size_t within = place % decoder->head_size;

    return place - within + within % 2 * decoder->head_size / 2 + within / 2;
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
