#include "job/inference.h"

#include "check/ports.h"
#include "exec/runner.h"
#include "tensor/convert.h"
#include "tensor/strided.h"

#include <string.h>

typedef struct worker {
    ptq_runner *runner;
    ptq_arena sample_arena, results;
} worker;

typedef struct running {
    const ptq_inference *inference;
    ptq_port *inputs, *outputs;
    worker *workers;
} running;

/* In a type that NumPy has, so that every piece is whole bytes. */
static ptq_status keep(const ptq_port *port, const ptq_tensor *output, ptq_arena *arena,
                       ptq_tensor *kept, ptq_error *err)
{
    if (port->type)
        return ptq_port_decode(port, output, arena, kept, err);
    *kept = (ptq_tensor){.type = ptq_numpy_type(output->type), .shape = output->shape};
    PTQ_TRY(ptq_tensor_alloc(kept, arena, err));
    if (ptq_tensor_count(kept))
        ptq_convert(kept->data, kept->type, output->data, output->type, ptq_tensor_count(kept));
    return PTQ_OK;
}

static ptq_status run_sample(void *context, size_t turn, size_t worker_index, ptq_error *err)
{
    const running *run = context;
    const ptq_inference *inference = run->inference;
    const ptq_graph *graph = inference->reference;
    const size_t sample = ptq_inference_sample(inference, turn);
    worker *self = &run->workers[worker_index];
    ptq_tensor *inputs, *encoded;

    if (!self->runner)
        PTQ_TRY(ptq_runner_create(inference->model.program, &self->runner, err));
    ptq_arena_free(&self->sample_arena);
    PTQ_NEW(inputs, &self->sample_arena, graph->inputs.count, err);
    PTQ_NEW(encoded, &self->sample_arena, graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read(inference->samples, sample, &self->sample_arena, inputs, err));
    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_TRY(ptq_port_encode(&run->inputs[i], &inputs[i], &self->sample_arena,
                                &encoded[run->inputs[i].index], err));
    PTQ_TRY_AT(ptq_runner_run(self->runner, encoded, NULL, err), err, "on sample %zu (%s)", sample,
               ptq_samples_place(inference->samples, sample).text);
    for (size_t i = 0; i < graph->outputs.count; i++)
        PTQ_TRY(keep(&run->outputs[i], &ptq_runner_outputs(self->runner)[run->outputs[i].index],
                     &self->results, &inference->results[turn * graph->outputs.count + i], err));
    return PTQ_OK;
}

ptq_status ptq_inference_run(ptq_inference *inference, const char *stage, const ptq_engine *engine,
                             ptq_error *err)
{
    const ptq_graph *reference = inference->reference, *own = inference->model.graph;
    ptq_arena *arena = &inference->arena;
    running run = {.inference = inference};

    PTQ_TRY(ptq_ports_pair(&reference->inputs, &own->inputs, "inputs", arena, &run.inputs, err));
    PTQ_TRY(
        ptq_ports_pair(&reference->outputs, &own->outputs, "outputs", arena, &run.outputs, err));
    inference->results =
        ptq_arena_alloc(arena, inference->count, own->outputs.count * sizeof *inference->results);
    PTQ_TRY_MEMORY(inference->results, err);
    PTQ_NEW(run.workers, arena, ptq_pool_size(engine->pool), err);

    const ptq_status status = ptq_progress_run(&engine->progress, stage, engine->pool,
                                               inference->count, run_sample, &run, err);
    for (size_t i = 0; i < ptq_pool_size(engine->pool); i++) {
        ptq_runner_free(run.workers[i].runner);
        ptq_arena_free(&run.workers[i].sample_arena);
        ptq_arena_adopt(arena, &run.workers[i].results);
    }
    return status;
}

/* What a sample's output adds along axis 0. */
static ptq_status piece_of(const ptq_inference *inference, size_t turn, size_t output,
                           ptq_tensor *piece, ptq_error *err)
{
    const ptq_tensor *result =
        &inference->results[turn * inference->reference->outputs.count + output];
    const ptq_shape *shape = &result->shape;

    *piece = *result;
    if (shape->rank && ptq_samples_cut_of(inference->samples) != PTQ_CUT_ROWS)
        return PTQ_OK;
    if (shape->rank == PTQ_MAX_RANK)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it has too many axes to stack; run one sample at a time");
    piece->shape = (ptq_shape){shape->rank + 1, {1}};
    memcpy(piece->shape.dims + 1, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    return PTQ_OK;
}

/* False where the piece does not fit. */
static bool make_room(ptq_tensor *joined, const ptq_tensor *piece, bool pads)
{
    if (piece->type != joined->type || piece->shape.rank != joined->shape.rank)
        return false;
    joined->shape.dims[0] += piece->shape.dims[0];
    for (int axis = 1; axis < piece->shape.rank; axis++) {
        if (!pads && piece->shape.dims[axis] != joined->shape.dims[axis])
            return false;
        joined->shape.dims[axis] = PTQ_MAX(joined->shape.dims[axis], piece->shape.dims[axis]);
    }
    return ptq_shape_valid(&joined->shape);
}

static ptq_status join(ptq_inference *inference, size_t output, bool pads, ptq_tensor *joined,
                       ptq_error *err)
{
    const size_t stride = inference->reference->outputs.count;
    const ptq_tensor *parts = &inference->results[output];
    ptq_tensor piece;

    *joined = parts[0];
    if (inference->count == 1 && ptq_samples_cut_of(inference->samples) == PTQ_CUT_NONE && !pads)
        return PTQ_OK;
    PTQ_TRY(piece_of(inference, 0, output, joined, err));
    for (size_t turn = 1; turn < inference->count; turn++) {
        const size_t sample = ptq_inference_sample(inference, turn);

        PTQ_TRY(piece_of(inference, turn, output, &piece, err));
        if (!make_room(joined, &piece, pads))
            return ptq_fail(
                err, PTQ_ERR_DATA,
                "it is %s for sample %zu and %s for sample %zu (%s), which do not stack; run "
                "them separately",
                ptq_shape_print(&parts[0].shape).text, ptq_inference_sample(inference, 0),
                ptq_shape_print(&parts[turn * stride].shape).text, sample,
                ptq_samples_place(inference->samples, sample).text);
    }
    PTQ_TRY(ptq_tensor_alloc(joined, &inference->arena, err));

    const size_t element = ptq_dtype_size(joined->type);
    const size_t row_bytes = ptq_shape_span(&joined->shape, 1, joined->shape.rank) * element;
    const ptq_strides to_strides = ptq_tensor_strides(joined);
    char *to = joined->data;
    for (size_t turn = 0; turn < inference->count; turn++) {
        PTQ_TRY(piece_of(inference, turn, output, &piece, err));

        const ptq_strides from_strides = ptq_tensor_strides(&piece);
        ptq_copy_strided(to, &to_strides, piece.data, &from_strides, &piece.shape, element);
        to += (size_t)piece.shape.dims[0] * row_bytes;
    }
    return PTQ_OK;
}

ptq_status ptq_inference_join(ptq_inference *inference, size_t output, bool pads,
                              ptq_npz_array *joined, ptq_error *err)
{
    *joined = (ptq_npz_array){.name = inference->reference->outputs.items[output]->name};
    PTQ_TRY_AT(join(inference, output, pads, &joined->tensor, err), err, "output '%s'",
               joined->name);
    return PTQ_OK;
}
