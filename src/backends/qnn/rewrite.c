/* The forms that the HTP takes and then gets wrong, as others that it gets right. Every shape is
 * fixed by now. */
#include "backends/qnn/backend.h"
#include "ops/shape/resample/resampling.h"
#include "rewrite/masks.h"
#include "rewrite/patterns.h"

#include <string.h>

/* It drops a Clip after a layer unless its bounds have 0 between them. */
static ptq_status split_clip(ptq_node *clip, ptq_error *err)
{
    ptq_value *value = ptq_node_input(clip, 0), *least = ptq_node_input(clip, 1);
    ptq_value *most = ptq_node_input(clip, 2);

    if (least && most)
        PTQ_TRY(ptq_apply_step(clip, "Max", least, &value, err));
    return ptq_node_become(clip, most ? "Min" : "Max", (ptq_value *[]){value, most ? most : least},
                           2, err);
}

/* At 16 bits it is wrong for inputs that stay under 1. */
static ptq_status divide_instead(ptq_node *reciprocal, ptq_error *err)
{
    static const float one = 1;
    ptq_value *inputs[] = {NULL, ptq_node_input(reciprocal, 0)};

    PTQ_TRY(ptq_constant_convert(reciprocal->graph, ptq_node_label(reciprocal), "_one",
                                 (ptq_tensor){.type = PTQ_F32}, &one, PTQ_F32, &inputs[0], err));
    return ptq_node_become(reciprocal, "Div", inputs, 2, err);
}

/* At 16 bits it takes none without. */
static ptq_status add_offset(ptq_node *norm, ptq_error *err)
{
    const ptq_tensor *gain = ptq_node_constant(norm, 1);
    ptq_tensor zeros = {.type = gain->type, .shape = gain->shape};
    ptq_value *offset;

    PTQ_TRY(ptq_tensor_alloc(&zeros, norm->graph->arena, err));
    PTQ_TRY(ptq_constant_derive(norm->graph, ptq_node_label(norm), "_b", &zeros, &offset, err));
    return ptq_node_set_input(norm, 2, offset, err);
}

static ptq_status refuse(const ptq_node *node, const char *cause, const char *remedy,
                         ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "the HTP would get %s node '%s' wrong, since %s; %s",
                    node->op, ptq_node_label(node), cause, remedy);
}

/* It counts the part of a window that ceil_mode adds, so that part becomes pads. */
static ptq_status pad_overhang(ptq_node *pool, ptq_error *err)
{
    int64_t pads[2 * PTQ_WINDOW_AXES];
    bool has_pads = false, overhangs = false;
    ptq_window window;

    PTQ_TRY(ptq_window_read(pool, &pool->inputs.items[0]->shape,
                            ptq_attr_ints(pool, "kernel_shape"), &window, err));
    for (int i = 0; i < window.rank; i++) {
        const ptq_window_axis *a = &window.axes[PTQ_WINDOW_AXES - window.rank + i];

        pads[i] = a->before;
        pads[window.rank + i] =
            PTQ_MAX((a->out - 1) * a->stride + a->kernel - a->before - a->in, 0);
        has_pads |= a->before || a->after;
        overhangs |= pads[window.rank + i] > a->after;
    }
    if (!overhangs || ptq_window_is_dilated(pool))
        return PTQ_OK;
    if (has_pads && ptq_attr_int(pool, "count_include_pad", 0))
        return refuse(pool, "it has pads that count and an overhang that does not",
                      "pad its input in a node of its own", err);
    ptq_attr_remove(pool, "ceil_mode");
    ptq_attr_remove(pool, "count_include_pad");
    ptq_attr_remove(pool, "auto_pad");
    return ptq_attr_set_ints(pool, "pads", pads, 2 * (size_t)window.rank, err);
}

static ptq_resized_axis resized_axis(const ptq_node *resize, int axis)
{
    const ptq_shape *shape = &resize->inputs.items[0]->shape;
    const int64_t from = shape->dims[axis], to = resize->outputs.items[0]->shape.dims[axis];
    const ptq_tensor *scales = ptq_node_constant(resize, 2);
    const ptq_ints listed = ptq_attr_ints(resize, "axes");
    float scale = (float)to / (float)from;

    for (size_t i = 0; scales && i < ptq_tensor_count(scales); i++)
        if (listed.count ? (listed.items[i] + shape->rank) % shape->rank == axis : (int)i == axis)
            scale = (float)ptq_tensor_real(scales, i);
    return (ptq_resized_axis){from, to, scale, .end = 1};
}

/* Whether each value is only repeated, or each so many are kept, from the first on. */
static bool picks_evenly(const ptq_resampling *how, const ptq_resized_axis *axis)
{
    for (int64_t position = 0; position < axis->to; position++)
        if (ptq_resample_nearest(how, axis, position) != position * axis->from / axis->to)
            return false;
    return axis->to % axis->from == 0 || axis->from % axis->to == 0;
}

static ptq_status gather_nearest(ptq_node *resize, const ptq_resampling *how, int index,
                                 ptq_value **value, ptq_error *err)
{
    const ptq_resized_axis axis = resized_axis(resize, index);
    ptq_tensor sources = {.type = PTQ_I64, .shape = {1, {axis.to}}};
    ptq_value *indices;

    if (!ptq_axis_is_resized(&axis))
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_alloc(&sources, resize->graph->arena, err));
    for (int64_t position = 0; position < axis.to; position++)
        ((int64_t *)sources.data)[position] = ptq_resample_nearest(how, &axis, position);
    PTQ_TRY(
        ptq_constant_derive(resize->graph, ptq_node_label(resize), "_n", &sources, &indices, err));
    PTQ_TRY(ptq_apply_step(resize, "Gather", indices, value, err));
    return ptq_attr_set_int((*value)->producer, "axis", index, err);
}

/* It takes the scale from the sizes, and has ways of its own to find the nearest value. */
static ptq_status settle_resize(ptq_node *resize, ptq_error *err)
{
    const int rank = resize->inputs.items[0]->shape.rank;
    bool is_even = true, is_exact = true;
    ptq_value *value = resize->inputs.items[0];
    ptq_resampling how;

    PTQ_TRY(ptq_resampling_read(resize, &how, err));
    if (ptq_resampling_crops(&how) || !ptq_shape_count(&resize->outputs.items[0]->shape))
        return PTQ_OK;
    if (strcmp(ptq_attr_text(resize, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0)
        return refuse(resize, "it keeps the aspect ratio", "export it with plain sizes", err);
    for (int i = 0; i < rank; i++) {
        const ptq_resized_axis axis = resized_axis(resize, i);

        is_even &= picks_evenly(&how, &axis) && (i > 1 || axis.from == axis.to);
        is_exact &= fabsf(axis.scale * (float)axis.from - (float)axis.to) < 1e-3F;
    }
    if (how.filter != PTQ_NEAREST)
        return is_exact ? PTQ_OK
                        : refuse(resize, "its scales give no whole sizes",
                                 "export it with sizes in place of scales", err);
    if (is_even && is_exact) {
        PTQ_TRY(ptq_attr_set_text(resize, "coordinate_transformation_mode", "asymmetric", err));
        return ptq_attr_set_text(resize, "nearest_mode", "floor", err);
    }
    for (int i = 0; i < rank; i++)
        PTQ_TRY(gather_nearest(resize, &how, i, &value, err));

    ptq_node *last = value->producer;
    last->name = ptq_node_label(resize);
    ptq_node_remove(resize);
    return ptq_node_set_output(last, 0, resize->outputs.items[0], err);
}

static ptq_status rewrite_node(ptq_node *node, ptq_error *err)
{
    const ptq_value *input = ptq_node_input(node, 0), *result = ptq_node_output(node, 0);
    float min, max;

    if (!input || !result)
        return PTQ_OK;
    if (ptq_node_clamp(node, &min, &max) && (min > 0 || max < 0))
        return split_clip(node, err);
    if (ptq_node_is(node, "LayerNormalization") && ptq_node_constant(node, 1) &&
        !ptq_node_input(node, 2))
        return add_offset(node, err);
    if (ptq_node_is(node, "Reciprocal"))
        return divide_instead(node, err);
    if (ptq_node_is(node, "AveragePool") && input->has_shape)
        return pad_overhang(node, err);
    return ptq_node_is(node, "Resize") && input->has_shape ? settle_resize(node, err) : PTQ_OK;
}

ptq_status ptq_qnn_rewrite(ptq_graph *graph, const ptq_options *options, ptq_error *err)
{
    PTQ_TRY(ptq_rewrite_spelled_out_operators(graph, err));
    PTQ_TRY(ptq_rewrite_deep_masks(graph, err));
    PTQ_EACH_NODE (node, graph)
        PTQ_TRY_AT(rewrite_node(node, err), err, "%s", options->model);
    return ptq_graph_prune(graph, err);
}
