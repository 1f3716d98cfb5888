/* The decoder's graph, from its list of modules. */
#include "formats/decoder/builder.h"

static void declare(ptq_value *value, ptq_dtype type, ptq_shape shape)
{
    value->type = type;
    value->has_shape = true;
    value->shape = shape;
    value->dim_names[0] = "batch";
    value->dim_names[1] = shape.dims[1] < 0 ? "tokens" : NULL;
}

static ptq_status add_input(const ptq_builder *b, const char *name, ptq_value **input,
                            ptq_error *err)
{
    PTQ_TRY(ptq_value_add(b->graph, name, input, err));
    declare(*input, PTQ_I64, (ptq_shape){2, {-1, -1}});
    return ptq_values_add(&b->graph->inputs, b->graph->arena, *input, err);
}

static ptq_status add_rows(ptq_builder *b, ptq_value *indices, ptq_value **x, ptq_error *err)
{
    ptq_value *rows;

    PTQ_TRY(ptq_build_lookup(b, indices, &rows, err));
    return ptq_build_node(b, "Add", PTQ_VALUES_OF(*x, rows), rows->name, ".sum", x, err);
}

/* llama.cpp takes every token to be of the first text. */
static ptq_status add_segments(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    ptq_value *segments = NULL;

    if (ptq_decoder_takes_segments(b->decoder))
        PTQ_TRY(add_input(b, "token_type_ids", &segments, err));
    if (!segments || b->decoder->as_in_gguf)
        PTQ_TRY(ptq_build_node(b, "Sub", PTQ_VALUES_OF(b->positions, b->positions), "zeros", "",
                               &segments, err));
    return add_rows(b, segments, x, err);
}

static ptq_status add_embedding(ptq_builder *b, ptq_value *tokens, ptq_value **x, ptq_error *err)
{
    PTQ_TRY(ptq_build_lookup(b, tokens, x, err));
    PTQ_TRY(ptq_build_multiply(b, b->decoder->multipliers.embedding, x, err));
    if (b->next->role == PTQ_POSITIONS)
        PTQ_TRY(add_rows(b, b->positions, x, err));
    if (b->next->role == PTQ_SEGMENTS)
        PTQ_TRY(add_segments(b, x, err));
    PTQ_TRY(ptq_build_norm(b, PTQ_EMBEDDING_NORM, x, err));
    return b->next->role == PTQ_BLOCK_EMBEDDING ? ptq_build_block_inputs(b, tokens, *x, err)
                                                : PTQ_OK;
}

/* Adds the branch's result `y` to the shortcut `x`. */
static ptq_status end_branch(ptq_builder *b, ptq_module_role norm, ptq_value *y, ptq_value **x,
                             ptq_error *err)
{
    if (!b->decoder->family->is_encoder)
        PTQ_TRY(ptq_build_norm(b, norm, &y, err));
    PTQ_TRY(ptq_build_multiply(b, b->decoder->multipliers.residual, &y, err));
    PTQ_TRY(ptq_build_node(b, "Add", PTQ_VALUES_OF(*x, y), y->name, ".sum", x, err));
    return ptq_build_norm(b, norm, x, err);
}

static ptq_status end_block(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    ptq_value *y = *x, *scale;

    if (b->block_inputs) {
        PTQ_TRY(ptq_build_input_branch(b, &y, err));
        PTQ_TRY(end_branch(b, PTQ_INPUT_POST_NORM, y, x, err));
    }
    if (!ptq_family_has(b->decoder->family, PTQ_BLOCK_SCALE))
        return PTQ_OK;
    PTQ_TRY(ptq_build_vector(b, &scale, err));
    return ptq_build_node(b, "Mul", PTQ_VALUES_OF(*x, scale), scale->name, ".output", x, err);
}

static ptq_status add_block(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    ptq_value *input = *x, *y = *x;

    PTQ_TRY(ptq_build_norm(b, PTQ_ATTENTION_NORM, &y, err));
    PTQ_TRY(b->next->role == PTQ_LINEAR_QKV ? ptq_build_linear_attention(b, &y, err)
                                            : ptq_build_attention(b, &y, err));
    PTQ_TRY(end_branch(b, PTQ_ATTENTION_POST_NORM, y, x, err));
    y = b->decoder->parallel ? input : *x;
    PTQ_TRY(ptq_build_mlp(b, &y, err));
    PTQ_TRY(end_branch(b, PTQ_MLP_POST_NORM, y, x, err));
    return end_block(b, x, err);
}

/* A divisor of the logits goes to the head's input, which is far shorter than its output. */
static ptq_status add_head(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    const double cap = b->decoder->logit_cap;
    const double divisor = cap != 0 ? cap : b->decoder->multipliers.logits;
    ptq_value *bound;

    PTQ_TRY(ptq_build_norm(b, PTQ_FINAL_NORM, x, err));
    if (divisor != 0)
        PTQ_TRY(ptq_build_multiply(b, 1 / divisor, x, err));
    PTQ_TRY(ptq_build_linear(b, *x, x, err));
    if (cap == 0)
        return PTQ_OK;
    PTQ_TRY(ptq_build_node(b, "Tanh", PTQ_VALUES_OF(*x), (*x)->name, ".capped", x, err));
    PTQ_TRY(ptq_build_real(b, "cap", "", cap, &bound, err));
    return ptq_build_node(b, "Mul", PTQ_VALUES_OF(*x, bound), "logits", "", x, err);
}

ptq_status ptq_decoder_build(const ptq_decoder *decoder, ptq_model *model, ptq_error *err)
{
    ptq_builder b = {.decoder = decoder, .next = decoder->modules.items};
    ptq_value *tokens, *x;
    size_t width = 0;

    PTQ_TRY(ptq_graph_create(&model->arena, &b.graph, err));
    PTQ_TRY(add_input(&b, "input_ids", &tokens, err));
    PTQ_TRY(ptq_build_positions(&b, tokens, err));
    PTQ_TRY(add_embedding(&b, tokens, &x, err));
    for (size_t block = 0; block < decoder->blocks; block++)
        PTQ_TRY(add_block(&b, &x, err));
    PTQ_TRY(decoder->pooling.type ? ptq_build_pooling(&b, &x, &width, err) : add_head(&b, &x, err));

    declare(x, PTQ_F32,
            width ? (ptq_shape){2, {-1, (int64_t)width}}
                  : (ptq_shape){3, {-1, -1, (int64_t)decoder->vocabulary}});
    PTQ_TRY(ptq_values_add(&b.graph->outputs, &model->arena, x, err));
    b.graph->streams_weights = true; /* packed as float32, they would be twice the file's size */
    model->graph = b.graph;
    model->source = b.graph->source = decoder;
    return ptq_graph_link(b.graph, err);
}
