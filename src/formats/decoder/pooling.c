/* The nodes that end an embedder or a reranker. */
#include "formats/decoder/builder.h"

enum { TOKEN_AXIS = 1 };

static ptq_status pool(const ptq_builder *b, const char *name, ptq_value **x, ptq_error *err)
{
    const ptq_pooling_type type = b->decoder->pooling.type;
    const bool takes_first =
        type == PTQ_POOLS_TO_RANK ? b->decoder->family->is_encoder : type == PTQ_POOLS_FIRST;
    ptq_value *where;

    if (type == PTQ_POOLS_MEAN) {
        PTQ_TRY(ptq_build_ints(b, (int64_t[]){TOKEN_AXIS}, 1, &where, err));
        PTQ_TRY(ptq_build_node(b, "ReduceMean", PTQ_VALUES_OF(*x, where), name, "", x, err));
        return ptq_attr_set_int(b->graph->last, "keepdims", 0, err);
    }
    PTQ_TRY(ptq_build_ints(b, (int64_t[]){takes_first ? 0 : -1}, 0, &where, err));
    PTQ_TRY(ptq_build_node(b, "Gather", PTQ_VALUES_OF(*x, where), name, "", x, err));
    return ptq_attr_set_int(b->graph->last, "axis", TOKEN_AXIS, err);
}

static ptq_status classify(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    ptq_value *yes, *no;

    if (b->next->role == PTQ_POOLER) {
        PTQ_TRY(ptq_build_linear(b, *x, x, err));
        PTQ_TRY(ptq_build_node(b, "Tanh", PTQ_VALUES_OF(*x), b->next->name, ".input", x, err));
    }
    PTQ_TRY(ptq_build_linear(b, *x, x, err));
    if (b->decoder->family->is_encoder)
        return PTQ_OK;
    PTQ_TRY(ptq_build_slice(b, *x, 0, 1, ".yes", &yes, err));
    PTQ_TRY(ptq_build_slice(b, *x, 1, 1, ".no", &no, err));
    PTQ_TRY(ptq_build_multiply(b, -1, &no, err));
    return ptq_build_node(b, "Add", PTQ_VALUES_OF(yes, no), "logits", "", x, err);
}

ptq_status ptq_build_pooling(ptq_builder *b, ptq_value **x, size_t *width, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;

    PTQ_TRY(ptq_build_norm(b, PTQ_FINAL_NORM, x, err));
    PTQ_TRY(pool(b, d->pooling.labels || d->pooling.normalizes ? "pooled" : "embeddings", x, err));
    if (d->pooling.labels) {
        *width = d->family->is_encoder ? d->pooling.labels : 1;
        return classify(b, x, err);
    }
    *width = d->width;
    return d->pooling.normalizes
               ? ptq_build_node(b, "LpNormalization", PTQ_VALUES_OF(*x), "embeddings", "", x, err)
               : PTQ_OK;
}
