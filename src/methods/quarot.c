/* R1 of QuaRot (Ashkboos et al., 2024): random signs and a Hadamard rotation spread the residual
 * stream's large channels over the others. An RMS norm without a gain commutes with that, so the
 * gains go into the layers that read them, and the rotation into the weights. */
#include "base/hash.h"
#include "exec/tasks.h"
#include "formats/decoder/folded.h"
#include "methods/transform.h"
#include "ops/basis_change.h"
#include "rewrite/layer_edit.h"
#include "tensor/convert.h"

/* Rotating all channels together measured no better, and a band of rows would then need the rest.
 */
enum { RUN = 64, BAND_ROWS = 2 * RUN };

static bool is_exact(const ptq_decoder *decoder)
{
    if (decoder->tied || decoder->pooling.type || decoder->family->has_layer_norms ||
        decoder->width % RUN)
        return false;
    for (size_t i = 0; i < decoder->modules.count; i++)
        if (ptq_stream_part_of(&decoder->modules.items[i]) == PTQ_STREAM_OBSTACLE)
            return false;
    return true;
}

/* It helps where a whole row of int4 weights or of int8 inputs has one scale. Blocks lose by it,
 * and fixed scales of inputs would need the samples to run again. */
static bool gains(const ptq_plan *plan)
{
    bool helps = false;

    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        const ptq_weight_type type = chosen->scheme.weights.type;

        if (chosen->mode == PTQ_LEFT_FLOAT)
            continue;
        if ((type != PTQ_WEIGHTS_INT4 && type != PTQ_WEIGHTS_INT8) || chosen->needs_ranges ||
            chosen->scheme.weights.granularity != PTQ_BY_CHANNEL)
            return false;
        helps |= type == PTQ_WEIGHTS_INT4 ||
                 (chosen->input.type && ptq_stream_part_of(node->source) == PTQ_STREAM_READER);
    }
    return helps;
}

typedef struct rewriting {
    const ptq_node *node;
    const ptq_tensor *stored;
    const ptq_weight_cache *cache;
    uint64_t offset;
} rewriting;

static ptq_status rewrite_band(const void *context, size_t index, ptq_arena *scratch,
                               ptq_error *err)
{
    const rewriting *r = context;
    const size_t rows = (size_t)r->stored->shape.dims[0], first = index * BAND_ROWS;
    const size_t start = ptq_tensor_bytes(r->stored) / rows * first;
    const ptq_band band = {first, PTQ_MIN(rows - first, (size_t)BAND_ROWS)};
    ptq_tensor changed, read = *r->stored;

    PTQ_TRY(ptq_read_changed_rows(r->node, r->stored, band, scratch, &changed, err));
    read.data = (char *)read.data + start;
    read.shape = changed.shape;
    ptq_tensor_release(&read);
    PTQ_TRY(ptq_tensor_load(&changed, r->stored->type, scratch, &changed, err));
    return ptq_weight_cache_write(r->cache, r->offset + start,
                                  (ptq_bytes){changed.data, ptq_tensor_bytes(&changed)}, err);
}

/* Weights that get codes are changed as they are read. The others are needed as the file will have
 * them. */
static ptq_status change_matrix(const ptq_transform_call *call, ptq_node *node, size_t slot,
                                ptq_basis_changes changes, ptq_error *err)
{
    rewriting r = {node, ptq_node_constant(node, slot), .cache = call->cache};
    ptq_tensor changed = *r.stored;

    PTQ_TRY_MEMORY(node->basis = ptq_arena_copy(call->arena, &changes, sizeof changes), err);
    if (ptq_plan_of(call->plan, node)->mode != PTQ_LEFT_FLOAT)
        return PTQ_OK;
    PTQ_TRY(ptq_weight_cache_reserve(call->cache, &changed, &r.offset, err));
    PTQ_TRY(ptq_run_tasks(call->engine->pool,
                          ptq_divide_up((size_t)changed.shape.dims[0], BAND_ROWS),
                          (ptq_tasks){rewrite_band, &r}, err));
    node->basis = NULL;
    return ptq_replace_constant(node, slot, &changed, err);
}

static ptq_status change_writer(const ptq_transform_call *call, ptq_node *node,
                                ptq_basis_change rotation, ptq_error *err)
{
    PTQ_TRY(change_matrix(call, node, 1, (ptq_basis_changes){.rows = rotation}, err));
    return ptq_change_vector(node, ptq_traits_of(node)->weights.bias, rotation, err);
}

/* Leaves the norm a gain of ones, and gives the change of its readers' columns. */
static ptq_status take_gain(ptq_node *norm, ptq_basis_change rotation, ptq_basis_change *columns,
                            ptq_error *err)
{
    const size_t slot = ptq_traits_of(norm)->gain;
    const ptq_tensor *gain = ptq_node_constant(norm, slot);
    ptq_tensor ones = {.type = PTQ_F32, .shape = gain->shape};
    float *factors;

    PTQ_NEW(factors, norm->graph->arena, ptq_tensor_count(gain), err);
    PTQ_TRY(ptq_tensor_alloc(&ones, norm->graph->arena, err));
    for (size_t i = 0; i < ptq_tensor_count(gain); i++) {
        factors[i] = rotation.factors[i] * (float)ptq_tensor_real(gain, i);
        ((float *)ones.data)[i] = 1;
    }
    *columns = (ptq_basis_change){RUN, .factors = factors};
    return ptq_replace_constant(norm, slot, &ones, err);
}

static ptq_status rotate(const ptq_transform_call *call, ptq_graph *graph, size_t width,
                         ptq_error *err)
{
    ptq_basis_changes of_readers = {0};
    float *signs;

    PTQ_NEW(signs, call->arena, width, err);
    for (size_t i = 0; i < width; i++)
        signs[i] = ptq_hash_below(0, i, 2) ? 1 : -1;

    const ptq_basis_change rotation = {RUN, .factors = signs};
    PTQ_EACH_NODE (node, graph) {
        const ptq_stream_part part = ptq_stream_part_of(node->source);

        if (part == PTQ_STREAM_SOURCE)
            PTQ_TRY(change_matrix(call, node, 0, (ptq_basis_changes){.columns = rotation}, err));
        else if (part == PTQ_STREAM_NORM)
            PTQ_TRY(take_gain(node, rotation, &of_readers.columns, err));
        else if (part == PTQ_STREAM_READER)
            PTQ_TRY(change_matrix(call, node, 1, of_readers, err));
        else if (part == PTQ_STREAM_WRITER)
            PTQ_TRY(change_writer(call, node, rotation, err));
    }
    return ptq_decoder_mark_rotated(graph, err);
}

/* A plan without a cache only measures the types for a budget, some of which rule a rotation out.
 */
ptq_status ptq_quarot(ptq_transform_call *call, ptq_error *err)
{
    const ptq_plan *plan = call->plan;
    const ptq_decoder *decoder = plan->graph->source;
    ptq_graph *copy;

    if (plan->target->format != PTQ_FORMAT_CHECKPOINT || !call->cache || !is_exact(decoder) ||
        !gains(plan))
        return PTQ_OK;
    PTQ_TRY(ptq_graph_copy(plan->graph, call->arena, &copy, err));
    PTQ_TRY(rotate(call, copy, decoder->width, err));
    call->graph = copy;
    call->statistics = plan->statistics;
    return PTQ_OK;
}
