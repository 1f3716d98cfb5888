#include "search/replay.h"

#include "check/detections/matching.h"
#include "check/task_view.h"
#include "check/token_mask.h"

#include <string.h>

static ptq_status copy_tensor(const ptq_tensor *from, ptq_arena *arena, ptq_tensor *to,
                              ptq_error *err)
{
    *to = *from;
    PTQ_TRY_MEMORY(to->data = ptq_arena_copy(arena, from->data, ptq_tensor_bytes(from)), err);
    return PTQ_OK;
}

static ptq_status load_output(const ptq_replay *r, const ptq_frame *frame, size_t index,
                              ptq_arena *arena, ptq_tensor *output, ptq_error *err)
{
    const ptq_tensor *given = &ptq_runner_outputs(r->runner)[index];
    const ptq_token_mask mask = ptq_token_mask_of_output(
        r->padding, frame->inputs, r->trial->reference.graph->outputs.items[index], &given->shape);

    PTQ_TRY(ptq_tensor_load(given, PTQ_F32, arena, output, err));
    return ptq_blank_padding(&mask, output, arena, err);
}

static ptq_partial_run partial_run(const ptq_replay *r, const ptq_tensor *inputs, size_t first,
                                   size_t end)
{
    return (ptq_partial_run){&r->trial->reference, r->parts, r->padding, inputs, first, end,
                             .steps = r->steps};
}

static ptq_status run_float(ptq_replay *r, size_t index, ptq_part_reading *readings, ptq_error *err)
{
    const ptq_graph *graph = r->trial->reference.graph;
    ptq_frame *frame = &r->frames[index];
    ptq_partial_run partial =
        partial_run(r, r->inputs, 0, readings || r->errors ? r->parts->list.count : 0);

    PTQ_NEW(frame->inputs, &r->arena, graph->inputs.count, err);
    PTQ_NEW(frame->outputs, &r->arena, graph->outputs.count, err);
    PTQ_TRY(ptq_samples_read(r->trial->samples, r->first_sample + index, &r->arena, frame->inputs,
                             err));
    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_TRY(copy_tensor(&frame->inputs[i], &r->arena, &r->inputs[i], err));
    partial.readings = readings;
    partial.errors = r->errors;
    PTQ_TRY(ptq_run_partly_quantized(&partial, r->runner, err));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        ptq_tensor output;

        PTQ_TRY(load_output(r, frame, i, &r->scratch, &output, err));
        PTQ_TRY(copy_tensor(&output, &r->arena, &frame->outputs[i], err));
    }
    ptq_arena_free(&r->scratch);
    return PTQ_OK;
}

ptq_status ptq_replay_start(ptq_replay *r, size_t sample, size_t frames, ptq_part_reading *readings,
                            ptq_error *err)
{
    for (r->frame_count = 1; r->frame_count < frames; r->frame_count++)
        if (ptq_samples_starts_stream(r->trial->samples, sample + 1 - r->frame_count))
            break;
    r->first_sample = sample + 1 - r->frame_count;
    PTQ_NEW(r->frames, &r->arena, r->frame_count, err);
    PTQ_NEW(r->inputs, &r->arena, r->trial->reference.graph->inputs.count, err);
    PTQ_NEW(r->steps, &r->arena, ptq_program_value_count(r->trial->reference.program), err);
    for (size_t i = 0; i < r->frame_count; i++)
        PTQ_TRY(run_float(r, i, i + 1 == r->frame_count ? readings : NULL, err));
    return PTQ_OK;
}

void ptq_replay_free(ptq_replay *replay)
{
    ptq_arena_free(&replay->arena);
    ptq_arena_free(&replay->scratch);
}

static ptq_status add_noise(ptq_replay *r, const ptq_frame *frame, ptq_output_noise *outputs,
                            ptq_error *err)
{
    const size_t count = r->trial->reference.graph->outputs.count;
    const ptq_detector *detector = r->trial->detector;
    ptq_tensor *got;

    PTQ_NEW(got, &r->scratch, count, err);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(load_output(r, frame, i, &r->scratch, &got[i], err));
    for (size_t i = 0; i < count; i++) {
        const ptq_output_view *view = &r->trial->views[i];
        ptq_output_pair pair;
        ptq_energy plain;

        if (view->is_state)
            continue;
        PTQ_TRY(ptq_output_pair_make(view, &frame->outputs[i], &got[i], &r->scratch, &pair, err));
        if (view->detector && view->has_chosen_rows)
            PTQ_TRY(ptq_tally_detections(
                &(ptq_detector_run){detector,
                                    ptq_image_port_batch(&detector->image, frame->inputs),
                                    {frame->outputs, got}},
                &r->scratch, &pair.detections, err));
        ptq_plain_energy(&pair, &plain);
        ptq_energy_add(&outputs[i].plain, plain);
        ptq_energy_add(&outputs[i].of_task, ptq_task_energy(&pair, plain));
    }
    return PTQ_OK;
}

/* Each state comes from the frame before, as the runner still has it. */
static ptq_status feed_frame(ptq_replay *r, size_t index, ptq_arena *arena, ptq_error *err)
{
    for (size_t i = 0; i < r->trial->reference.graph->inputs.count; i++) {
        const size_t source = index ? r->trial->state_sources[i] : PTQ_NOT_CARRIED;
        ptq_tensor input = r->frames[index].inputs[i];

        if (source != PTQ_NOT_CARRIED)
            PTQ_TRY(ptq_tensor_load(&ptq_runner_outputs(r->runner)[source], input.type, arena,
                                    &input, err));
        PTQ_TRY(copy_tensor(&input, arena, &r->inputs[i], err));
    }
    return PTQ_OK;
}

static ptq_status run_frames(ptq_replay *r, const ptq_partial_run *partial,
                             ptq_output_noise *outputs, ptq_error *err)
{
    for (size_t i = 0; i < r->frame_count; i++) {
        PTQ_TRY(feed_frame(r, i, &r->scratch, err));
        PTQ_TRY(ptq_run_partly_quantized(partial, r->runner, err));
        PTQ_TRY(add_noise(r, &r->frames[i], outputs, err));
    }
    return PTQ_OK;
}

ptq_status ptq_replay_run(ptq_replay *r, size_t first, size_t end, ptq_output_noise *outputs,
                          ptq_error *err)
{
    ptq_partial_run partial = partial_run(r, r->inputs, first, end);

    ptq_arena_free(&r->scratch);
    memset(outputs, 0, r->trial->reference.graph->outputs.count * sizeof *outputs);
    if (r->frame_count > 1)
        return run_frames(r, &partial, outputs, err);
    for (size_t i = 0; i < r->trial->reference.graph->inputs.count; i++)
        if (ptq_tensor_count(&r->inputs[i]))
            memcpy(r->inputs[i].data, r->frames->inputs[i].data, ptq_tensor_bytes(&r->inputs[i]));
    partial.reruns = true;
    PTQ_TRY(ptq_run_partly_quantized(&partial, r->runner, err));
    return add_noise(r, r->frames, outputs, err);
}
