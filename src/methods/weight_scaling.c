#include "methods/weight_scaling.h"

#include "exec/tasks.h"
#include "rewrite/layer_edit.h"
#include "tensor/convert.h"

enum { BAND_VALUES = 16384 };

/* A band is some steps along the outermost of the axes of group, output, tap and input. */
typedef struct scaling {
    const ptq_layer *layer;
    const float *inputs, *rows;
    ptq_shape shape;
    int outer;
    size_t band_steps;
    ptq_tensor scaled;
    const ptq_weight_cache *cache;
    uint64_t offset; /* in that */
} scaling;

/* `strides` lead from those axes to a factor. */
static void multiply(const scaling *s, size_t first, const ptq_shape *band, float *weights,
                     const float *factors, ptq_strides strides)
{
    const ptq_strides views[] = {s->layer->strides, strides};
    const int64_t start = (int64_t)first * strides.of[s->outer];

    for (ptq_walk w = ptq_walk_start(band, views, 2); factors && !w.done; ptq_walk_next(&w))
        for (int64_t i = 0; i < w.length; i++)
            weights[w.offset[0] + i] *= factors[start + w.offset[1] + i * w.step[1]];
}

static ptq_status scale_band(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const scaling *s = context;
    const ptq_layer *layer = s->layer;
    const ptq_tensor *old = layer->weights->constant;
    const size_t first = index * s->band_steps, size = ptq_dtype_size(old->type);
    const size_t start = first * (size_t)layer->strides.of[s->outer] * size;
    ptq_shape band = s->shape;
    float *weights;
    uint8_t *stored = (uint8_t *)s->scaled.data + start;

    band.dims[s->outer] = (int64_t)PTQ_MIN(s->band_steps, (size_t)band.dims[s->outer] - first);

    const size_t count = ptq_shape_count(&band);
    PTQ_NEW(weights, scratch, count, err);
    if (s->cache)
        PTQ_NEW(stored, scratch, count * size, err);
    ptq_convert(weights, PTQ_F32, (const uint8_t *)old->data + start, old->type, count);
    multiply(s, first, &band, weights, s->inputs,
             (ptq_strides){{(int64_t)layer->group_inputs, 0, 0, 1}});
    multiply(s, first, &band, weights, s->rows, (ptq_strides){{(int64_t)layer->group_outputs, 1}});
    ptq_convert(stored, old->type, weights, PTQ_F32, count);
    return s->cache ? ptq_weight_cache_write(s->cache, s->offset + start,
                                             (ptq_bytes){stored, count * size}, err)
                    : PTQ_OK;
}

ptq_status ptq_scale_weights(ptq_weight_scaler scaler, ptq_layer *layer, const float *inputs,
                             const float *rows, ptq_error *err)
{
    const ptq_tensor *old = layer->weights->constant;
    scaling s = {layer,
                 inputs,
                 rows,
                 .shape = ptq_layer_parts(layer),
                 .scaled = {.type = old->type, .shape = old->shape},
                 .cache = scaler.cache};
    int64_t step = 0;

    for (int axis = 0; axis < s.shape.rank; axis++)
        if (s.shape.dims[axis] > 1 && layer->strides.of[axis] > step) {
            s.outer = axis;
            step = layer->strides.of[axis];
        }
    s.band_steps = ptq_divide_up(BAND_VALUES, (size_t)PTQ_MAX(step, 1));
    PTQ_TRY(scaler.cache ? ptq_weight_cache_reserve(scaler.cache, &s.scaled, &s.offset, err)
                         : ptq_tensor_alloc(&s.scaled, layer->node->graph->arena, err));
    PTQ_TRY(ptq_run_tasks(scaler.pool, ptq_divide_up((size_t)s.shape.dims[s.outer], s.band_steps),
                          (ptq_tasks){scale_band, &s}, err));
    ptq_tensor_release(old);
    PTQ_TRY(ptq_replace_constant(layer->node, 1, &s.scaled, err));
    layer->weights = layer->node->inputs.items[1];
    return PTQ_OK;
}
