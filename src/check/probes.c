#include "check/probes.h"

#include "base/hash.h"
#include "check/stored.h"
#include "graph/conversion.h"
#include "ops/layer.h"

enum { RUN = 16, MOST_RUNS = 128, MOST_VALUES = RUN * MOST_RUNS };

struct ptq_excerpt {
    size_t sample; /* counted from 1, so that 0 is none */
    ptq_shape shape;
    ptq_layout layout;
    float *values;
};

static ptq_status place(ptq_probes *probes, const ptq_names *floats, const ptq_node *node,
                        ptq_arena *arena, ptq_error *err)
{
    const ptq_value *output = ptq_node_output(node, 0);
    const ptq_qtype *type = node->fusion.output;
    const char *other_name = output->alias;

    if (ptq_node_is(node, PTQ_QUANTIZE)) {
        PTQ_TRY(ptq_conversion_type(node, &type, err));
        other_name = node->inputs.items[0]->name;
    }
    const ptq_value *reference = other_name ? ptq_names_get(floats, other_name) : NULL;
    if (!reference)
        reference = ptq_names_get(floats, output->name);
    if (!reference || (type && type->kind != PTQ_PER_TENSOR))
        return PTQ_OK;
    PTQ_NEW(probes->probes[output->id], arena, 1, err);
    *probes->probes[output->id] = (ptq_probe){type, reference->id};
    probes->watched[reference->id] = true;
    return PTQ_OK;
}

ptq_status ptq_probes_place(ptq_probes *probes, const ptq_graph *reference,
                            const ptq_graph *quantized, ptq_arena *arena, ptq_error *err)
{
    ptq_names floats = {0};

    probes->reference_count = reference->values.count;
    probes->value_count = quantized->values.count;
    PTQ_NEW(probes->watched, arena, probes->reference_count, err);
    PTQ_NEW(probes->probes, arena, probes->value_count, err);
    for (size_t id = 0; id < reference->values.count; id++) {
        ptq_value *value = reference->values.items[id];

        if (value->producer || value->is_input)
            PTQ_TRY(ptq_names_set(&floats, arena, value->name, value, err));
    }
    PTQ_EACH_NODE_DEEP (node, quantized) {
        ptq_stored stored;

        if (ptq_node_output(node, 0) &&
            (node->fusion.inputs || ptq_node_is(node, PTQ_QUANTIZE) || ptq_node_multiplies(node)))
            PTQ_TRY(place(probes, &floats, node, arena, err));
        if (ptq_node_output(node, 0) && ptq_stored_find(node, &stored))
            PTQ_TRY(place(probes, &floats, stored.result->producer, arena, err));
    }
    return PTQ_OK;
}

ptq_status ptq_readings_create(ptq_readings *readings, const ptq_probes *probes, ptq_arena *arena,
                               ptq_error *err)
{
    readings->probes = probes;
    PTQ_NEW(readings->excerpts, arena, probes->reference_count, err);
    PTQ_NEW(readings->compared, arena, probes->value_count, err);
    PTQ_NEW(readings->measures, arena, probes->value_count, err);
    for (size_t id = 0; id < probes->reference_count; id++)
        if (probes->watched[id])
            PTQ_NEW(readings->excerpts[id].values, arena, MOST_VALUES, err);
    return PTQ_OK;
}

/* Where the element at `index` of the other layout lies in `tensor`. */
static size_t across_layouts(const ptq_tensor *tensor, size_t index)
{
    const size_t channels = (size_t)tensor->shape.dims[1];
    const size_t pixels = ptq_shape_span(&tensor->shape, 2, tensor->shape.rank);
    const size_t inner = tensor->layout == PTQ_PLAIN ? channels : pixels;
    const size_t outer = channels * pixels / inner, within = index % (channels * pixels);

    return index - within + within % inner * outer + within / inner;
}

static float element(const ptq_tensor *tensor, size_t index)
{
    if (tensor->type == PTQ_F32)
        return ((const float *)tensor->data)[index];
    if (tensor->type == PTQ_U8)
        return ((const uint8_t *)tensor->data)[index];
    return (float)ptq_tensor_real(tensor, index);
}

/* Runs of neighbours in `order`, spread evenly over the tensor. Returns how many values. */
static size_t excerpt(const ptq_tensor *tensor, ptq_layout order, size_t sample, float *values)
{
    const size_t count = ptq_tensor_count(tensor), taken = PTQ_MIN(count, (size_t)MOST_VALUES);
    const size_t window = count > MOST_VALUES ? count / MOST_RUNS : RUN;

    for (size_t run = 0; run * RUN < taken; run++) {
        const size_t first = run * window + ptq_hash_pair(sample, run) % (window - RUN + 1);

        for (size_t i = 0; i < RUN && run * RUN + i < taken; i++)
            values[run * RUN + i] = element(
                tensor, tensor->layout == order ? first + i : across_layouts(tensor, first + i));
    }
    return taken;
}

void ptq_readings_keep(ptq_readings *readings, const ptq_value *value, const ptq_tensor *tensor)
{
    struct ptq_excerpt *kept = &readings->excerpts[value->id];

    if (!kept->values || kept->sample == readings->sample + 1 || !ptq_dtypes[tensor->type].is_float)
        return;
    *kept = (struct ptq_excerpt){readings->sample + 1, tensor->shape, tensor->layout, kept->values};
    excerpt(tensor, tensor->layout, readings->sample, kept->values);
}

void ptq_readings_compare(ptq_readings *readings, const ptq_value *value, const ptq_tensor *tensor)
{
    const ptq_probe *probe = readings->probes->probes[value->id];
    const struct ptq_excerpt *kept = probe ? &readings->excerpts[probe->reference] : NULL;
    float values[MOST_VALUES];

    if (!kept || kept->sample != readings->sample + 1 ||
        readings->compared[value->id] == kept->sample ||
        !ptq_shape_equal(&kept->shape, &tensor->shape) ||
        (!probe->type && !ptq_dtypes[tensor->type].is_float))
        return;
    readings->compared[value->id] = kept->sample;
    const size_t count = excerpt(tensor, kept->layout, readings->sample, values);
    for (size_t i = 0; probe->type && i < count; i++)
        values[i] = (values[i] - (float)probe->type->zeros[0]) * probe->type->scales[0];
    ptq_measure_add(&readings->measures[value->id], kept->values, values, count);
}
