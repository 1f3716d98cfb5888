/* The shapes of a model for a runtime that compiles it for one. */
#include "rewrite/fixed_shapes.h"
#include "job/stages.h"
#include "job/stream.h"
#include "report/text.h"

static bool is_fixed(const ptq_value *input)
{
    return input->has_shape && ptq_shape_valid(&input->shape);
}

static ptq_status read_first(const ptq_job *job, ptq_source *source, const char *path,
                             ptq_tensor *inputs, ptq_error *err)
{
    ptq_samples_spec spec = ptq_data_spec(job, &source->loaded, path);
    ptq_samples *samples;

    spec.limit = 1;
    PTQ_TRY(ptq_stream_open(&spec, job->options, &source->loaded, job->engine, &samples, err));

    const ptq_status status = ptq_samples_read(samples, 0, &source->arena, inputs, err);
    ptq_samples_close(samples);
    return status;
}

/* Without samples, a batch has one row and the other axes must be fixed already. */
static ptq_status take_declared(const ptq_loaded *loaded, const ptq_value *input,
                                ptq_tensor *tensor, ptq_error *err)
{
    *tensor = (ptq_tensor){.type = input->type, .shape = input->shape};
    if (tensor->shape.rank && tensor->shape.dims[0] < 0)
        tensor->shape.dims[0] = 1;
    if (input->has_shape && ptq_shape_valid(&tensor->shape))
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: %s takes fixed shapes, and input '%s' has none; set calibration.data or "
                    "pass --data, whose first sample gives them",
                    loaded->model->path, loaded->target->name, input->name);
}

static ptq_status warn_of_shapes(const ptq_job *job, ptq_source *source, const ptq_tensor *inputs,
                                 ptq_error *err)
{
    const ptq_values *ports = &source->loaded.model->graph->inputs;
    const char *list = "";

    for (size_t i = 0; i < ports->count; i++)
        if (!is_fixed(ports->items[i]))
            PTQ_TRY_MEMORY(list = ptq_arena_printf(&source->arena, "%s%s input '%s' is now %s",
                                                   list, *list ? "," : "",
                                                   ptq_short_name(ports->items[i]->name).text,
                                                   ptq_shape_print(&inputs[i].shape).text),
                           err);
    return ptq_warn(job->report, false, err, "%s takes fixed shapes, so%s",
                    source->loaded.target->name, list);
}

ptq_status ptq_source_fix_shapes(const ptq_job *job, ptq_source *source, ptq_error *err)
{
    const ptq_options *options = job->options;
    const char *path = options->calibration.data ? options->calibration.data : options->check.data;
    const ptq_loaded *loaded = &source->loaded;
    ptq_graph *graph = loaded->model->graph;
    ptq_tensor *inputs;
    bool varies = false;

    PTQ_NEW(inputs, &source->arena, graph->inputs.count, err);
    for (size_t i = 0; i < graph->inputs.count; i++)
        varies |= !is_fixed(graph->inputs.items[i]);
    source->has_sampled_shapes = varies && path;
    if (source->has_sampled_shapes)
        PTQ_TRY(read_first(job, source, path, inputs, err));
    for (size_t i = 0; !source->has_sampled_shapes && i < graph->inputs.count; i++)
        PTQ_TRY(take_declared(loaded, graph->inputs.items[i], &inputs[i], err));
    if (varies)
        PTQ_TRY(warn_of_shapes(job, source, inputs, err));
    PTQ_TRY_AT(ptq_rewrite_with_fixed_shapes(graph, inputs, loaded->target, job->engine, err), err,
               "%s", loaded->model->path);
    return PTQ_OK;
}
