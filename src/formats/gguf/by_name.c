#include "formats/gguf/by_name.h"

#include "formats/decoder/decoder.h"
#include "graph/qmatrix_node.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* The weights that llama.cpp needs as floats, or that are small and sensitive. */
/* clang-format off */
static const char *const kept[] = {
    "*_norm.weight", "*ffn_gate_inp.weight", "*ffn_gate_tid2eid.weight",
    "*position_embd*", "token_types.weight", "*attn_rel_b.weight", "*.rel_pos*", "*.patch_embd*",
    "*.patch_merger*", "*sam.pos_embd*", "*sam.neck.*", "*sam.net_*",
    "*altup*", "*laurel*", "*per_layer_model_proj*", "*indexer.[kq]_proj.weight",
    "*ssm_conv1d*", "*shortconv.conv.weight", "a.conv1d.*", "*conv_dw*",
    "*time_mix_first.weight", "*time_mix_[wva][012].weight", "*time_mix_g[12].weight",
    "*time_mix_decay_w[12].weight", "*time_mix_lerp_fused.weight",
};
/* clang-format on */

/* The first that matches holds. A mix has no type of its own for the last role. */
static const struct {
    const char *pattern;
    ptq_module_role role;
} roles[] = {
    {"output.weight", PTQ_HEAD},
    {"token_embd.weight", PTQ_EMBEDDING},
    {"per_layer_token_embd.weight", PTQ_EMBEDDING},
    {"*attn_qkv.weight", PTQ_VALUE},
    {"*attn_kv_b.weight", PTQ_VALUE},
    {"*attn_v.weight", PTQ_VALUE},
    {"*attn_k.weight", PTQ_KEY},
    {"*attn_q.weight", PTQ_QUERY},
    {"*attn_output.weight", PTQ_ATTENTION_OUT},
    {"*ffn_down*", PTQ_DOWN},
    {"*", PTQ_UP},
};

static bool is_quantizable(const ptq_named_tensor *named)
{
    const ptq_tensor *tensor = &named->tensor;
    const ptq_dtype type = tensor->type;

    if (tensor->shape.rank < 2 || !ptq_tensor_count(tensor) ||
        ptq_shape_span(&tensor->shape, 0, tensor->shape.rank - 1) == 1 ||
        !(named->storage || type == PTQ_F32 || type == PTQ_F16 || type == PTQ_BF16))
        return false;
    for (size_t i = 0; i < PTQ_COUNT(kept); i++)
        if (fnmatch(kept[i], named->name, 0) == 0)
            return false;
    return fnmatch("?*.weight", named->name, 0) == 0;
}

/* Experts stand below each other in one matrix. */
static ptq_status add_module(ptq_decoder *d, const ptq_named_tensor *named, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_shape shape = ptq_gguf_shape_of(named);
    const char *name = ptq_arena_text(arena, named->name, strlen(named->name) - strlen(".weight"));
    ptq_module module = {.name = name,
                         .gguf_name = name,
                         .rows = ptq_shape_span(&shape, 0, shape.rank - 1),
                         .columns = (size_t)shape.dims[shape.rank - 1],
                         .stacked = ptq_shape_span(&shape, 0, shape.rank - 2)};
    ptq_tensor matrix = named->tensor;
    size_t found = 0;

    PTQ_TRY_MEMORY(name, err);
    while (fnmatch(roles[found].pattern, named->name, 0) != 0 && found + 1 < PTQ_COUNT(roles))
        found++;
    module.role = roles[found].role;
    if (strncmp(name, "blk.", strlen("blk.")) == 0)
        module.block = strtoul(name + strlen("blk."), NULL, 10);
    matrix.shape = (ptq_shape){2, {(int64_t)module.rows, matrix.shape.dims[shape.rank - 1]}};
    if (named->storage) {
        module.quantized =
            (ptq_qmatrix){named->storage, module.rows, module.columns, .codes = matrix};
        PTQ_TRY_AT(ptq_qmatrix_verify(&module.quantized, err), err, "tensor '%s'", named->name);
    } else {
        module.weights = matrix;
    }
    PTQ_PUSH(d->modules, arena, err, module);
    return PTQ_OK;
}

/* Embeddings come first and the head last. Between them it is llama-quantize's order. */
static int in_order(const void *a, const void *b)
{
    const ptq_module *first = a, *second = b;
    const int ends = (first->role == PTQ_HEAD) - (first->role == PTQ_EMBEDDING) -
                     (second->role == PTQ_HEAD) + (second->role == PTQ_EMBEDDING);

    if (ends || first->block == second->block)
        return ends ? ends : strcmp(first->name, second->name);
    return first->block < second->block ? -1 : 1;
}

/* A mix goes by a matrix's place among its kind, since some blocks may have none and others two. */
static void number_modules(ptq_decoder *d)
{
    size_t downs = 0;

    qsort(d->modules.items, d->modules.count, sizeof *d->modules.items, in_order);
    for (ptq_module *m = d->modules.items; m < d->modules.items + d->modules.count; m++)
        if (m->role == PTQ_VALUE)
            m->value_number = d->value_count++;
        else if (m->role == PTQ_DOWN && d->experts.count < 2)
            m->block = downs++;
}

/* Of the first block, where each has its own. */
static size_t read_size(const ptq_gguf *gguf, const ptq_decoder *d, const char *name,
                        size_t fallback)
{
    const char *prefix = d->family->gguf.architecture;
    const ptq_gguf_list list = ptq_gguf_list_of(gguf, prefix, name);
    const double value =
        ptq_gguf_list_number(&list, 0, ptq_gguf_number(gguf, prefix, name, (double)fallback));

    return value >= 0 && value <= INT32_MAX ? (size_t)value : fallback;
}

static ptq_status describe(const ptq_gguf *gguf, ptq_decoder *d, ptq_arena *arena, ptq_error *err)
{
    ptq_decoder_family *family;

    PTQ_NEW(family, arena, 1, err);
    family->gguf.architecture = ptq_gguf_text(gguf, "general", "architecture", "");
    d->family = family;
    d->cannot_run = true;
    d->blocks = read_size(gguf, d, "block_count", 0);
    d->experts.count = read_size(gguf, d, "expert_count", 0);
    d->heads = read_size(gguf, d, "attention.head_count", 0);
    d->key_heads = read_size(gguf, d, "attention.head_count_kv", d->heads);
    if (!d->key_heads)
        d->key_heads = d->heads = 1;
    for (size_t i = 0; i < gguf->tensors.all.count; i++)
        if (is_quantizable(gguf->tensors.all.items[i]))
            PTQ_TRY(add_module(d, gguf->tensors.all.items[i], arena, err));
    return PTQ_OK;
}

static ptq_status add_layer(ptq_graph *graph, const ptq_module *module, ptq_value *input,
                            ptq_value **output, ptq_error *err)
{
    const bool gathers = module->role == PTQ_EMBEDDING;
    ptq_value *weights;

    PTQ_TRY(ptq_decoder_matrix(graph, module, &weights, err));
    PTQ_TRY(ptq_value_derive(graph, module->name, ".output", output, err));
    PTQ_TRY(
        ptq_node_insert_call(graph, NULL, gathers ? "Gather" : "Gemm",
                             (ptq_value *[]){gathers ? weights : input, gathers ? input : weights},
                             2, *output, NULL, err));
    if (!gathers)
        PTQ_TRY(ptq_attr_set_int(graph->last, "transB", 1, err));
    graph->last->name = module->name;
    graph->last->source = module;
    return module->quantized.rows ? ptq_qmatrix_apply(graph->last, &module->quantized, err)
                                  : PTQ_OK;
}

/* Every layer reads the input, and one node stands for all that the model does with their results.
 */
static ptq_status build(const ptq_decoder *d, ptq_graph *graph, ptq_error *err)
{
    const ptq_module *last = &d->modules.items[d->modules.count - 1];
    const size_t inner = d->modules.count - (last->role == PTQ_HEAD);
    ptq_value *input, *output, **results;

    PTQ_TRY(ptq_value_add(graph, "input_ids", &input, err));
    PTQ_NEW(results, graph->arena, inner, err);
    for (size_t i = 0; i < inner; i++)
        PTQ_TRY(add_layer(graph, &d->modules.items[i], input, &results[i], err));
    PTQ_TRY(ptq_value_derive(graph, "hidden", "", &output, err));
    PTQ_TRY(
        ptq_node_insert_call(graph, NULL, "gguf.Architecture", results, inner, output, NULL, err));
    graph->last->name = d->family->gguf.architecture;
    if (last->role == PTQ_HEAD)
        PTQ_TRY(add_layer(graph, last, output, &output, err));
    input->type = PTQ_I64;
    output->type = PTQ_F32;
    PTQ_TRY(ptq_values_add(&graph->inputs, graph->arena, input, err));
    PTQ_TRY(ptq_values_add(&graph->outputs, graph->arena, output, err));
    graph->streams_weights = true;
    graph->source = d;
    return ptq_graph_link(graph, err);
}

ptq_status ptq_gguf_read_by_name(ptq_model *model, ptq_error *err)
{
    ptq_arena *arena = &model->arena;
    ptq_decoder *d;

    if (strcmp(ptq_gguf_text(model->gguf, "general", "type", ""), "imatrix") == 0)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it is an importance matrix; give it as calibration.statistics");
    PTQ_TRY_MEMORY(model->cannot_run = ptq_arena_printf(arena, "%s", err->message), err);
    PTQ_NEW(d, arena, 1, err);
    PTQ_TRY(describe(model->gguf, d, arena, err));
    if (!d->modules.count || !*d->family->gguf.architecture)
        return ptq_fail(err, PTQ_ERR_MODEL, "%s", model->cannot_run);
    number_modules(d);
    d->tied = d->modules.items[0].role == PTQ_EMBEDDING &&
              d->modules.items[d->modules.count - 1].role != PTQ_HEAD;
    model->source = d;
    model->description = ptq_arena_printf(arena, "GGUF, %s, which is only rounded, since %s",
                                          d->family->gguf.architecture, model->cannot_run);
    PTQ_TRY_MEMORY(model->description, err);
    PTQ_TRY(ptq_graph_create(arena, &model->graph, err));
    return build(d, model->graph, err);
}
