#include "exec/runner.h"

#include "exec/chain.h"
#include "exec/flow.h"
#include "exec/late_memory.h"

#include <stdlib.h>
#include <string.h>

struct ptq_runner {
    const ptq_program *program;
    ptq_arena plan_arena;
    ptq_late_memory late;
    bool planned, chains;
    bool narrowed; /* taps need only the values in `tapped` */
    const bool *tapped;
    ptq_cell *inputs;
    ptq_cell **cells; /* by ptq_program_entry */
    ptq_binding *bindings;
    ptq_tensor *outputs;
    ptq_block buffers, checkpoint; /* the latter as they stood before step `resumes_at` */
    size_t step, resumes_at;
    ptq_flow_run *flow; /* of the step that is running, where that has subgraphs */
    size_t flow_count;
    ptq_flow_run flows[]; /* one for each step */
};

ptq_status ptq_runner_create(const ptq_program *program, ptq_runner **runner, ptq_error *err)
{
    *runner = calloc(1, sizeof **runner + program->steps.count * sizeof *(*runner)->flows);
    PTQ_TRY_MEMORY(*runner, err);
    (*runner)->program = program;
    (*runner)->flow_count = program->steps.count;
    return PTQ_OK;
}

void ptq_runner_free(ptq_runner *runner)
{
    if (!runner)
        return;
    for (size_t i = 0; i < runner->flow_count; i++)
        ptq_flow_run_free(&runner->flows[i]);
    ptq_late_memory_clear(&runner->late);
    ptq_arena_free(&runner->plan_arena);
    free(runner);
}

void ptq_runner_narrow_taps(ptq_runner *runner, const bool *tapped)
{
    runner->planned = false;
    runner->narrowed = true;
    runner->tapped = tapped;
}

/* A step that is bound later may hand its inputs on as views, so they stay to the end. */
static void keep_inputs(const ptq_binder *binder, const ptq_node *node)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];
        const ptq_cell *cell = input ? *ptq_cell_of(binder, input) : NULL;

        if (cell && cell->lifetime)
            cell->lifetime->last = SIZE_MAX;
    }
}

static ptq_status plan_step(ptq_binder *binder, const ptq_step *step, ptq_binding *binding,
                            ptq_error *err)
{
    if (step->timing == PTQ_AS_REACHED) {
        keep_inputs(binder, step->node);
        return PTQ_OK;
    }
    binder->at_once = step->timing == PTQ_WHILE_PLANNING;
    PTQ_TRY(ptq_bind(binder, step, binding, err));
    if (!binder->at_once)
        return PTQ_OK;
    PTQ_TRY(ptq_binding_run(binding, err));
    for (size_t slot = 0; slot < binding->call.out_count; slot++)
        binding->results[slot]->ready = true;
    return PTQ_OK;
}

static ptq_status plan(ptq_runner *runner, const ptq_tensor *inputs, ptq_error *err)
{
    const ptq_program *program = runner->program;
    ptq_arena *arena = &runner->plan_arena;

    runner->planned = false;
    runner->late = (ptq_late_memory){0};
    ptq_arena_free(arena);
    PTQ_TRY(ptq_late_memory_plan(&runner->late, program, arena, err));
    PTQ_NEW(runner->inputs, arena, program->inputs.count, err);
    PTQ_NEW(runner->cells, arena, program->entry_count, err);
    PTQ_NEW(runner->bindings, arena, program->steps.count, err);
    PTQ_NEW(runner->outputs, arena, program->outputs.count, err);
    for (size_t i = 0; i < program->inputs.count; i++) {
        runner->inputs[i].tensor = inputs[i];
        runner->cells[ptq_program_entry(program, program->inputs.items[i])] = &runner->inputs[i];
    }

    ptq_binder binder = {.program = program, .cells = runner->cells, .arena = arena};
    for (; binder.step_index < program->steps.count; binder.step_index++) {
        const ptq_step *step = &program->steps.items[binder.step_index];
        ptq_binding *binding = &runner->bindings[binder.step_index];

        PTQ_TRY(ptq_step_locate(step, plan_step(&binder, step, binding, err), err));
    }
    if (runner->chains)
        PTQ_TRY(ptq_chains_find(&binder, runner->bindings, runner->tapped, err));
    PTQ_TRY(ptq_buffers_place(binder.buffers.items, binder.buffers.count, arena, &runner->buffers,
                              err));
    runner->checkpoint = (ptq_block){0};
    runner->planned = true;
    return PTQ_OK;
}

static bool fits_plan(const ptq_runner *runner, const ptq_tensor *inputs)
{
    for (size_t i = 0; runner->planned && i < runner->program->inputs.count; i++) {
        const ptq_tensor *planned = &runner->inputs[i].tensor;

        if (planned->type != inputs[i].type || planned->layout != inputs[i].layout ||
            !ptq_shape_equal(&planned->shape, &inputs[i].shape))
            return false;
    }
    return runner->planned;
}

/* Passes an operator's finished tiles to its chain, and then to the tap. */
typedef struct relay {
    const ptq_binding *binding;
    ptq_follower chain;
    const ptq_tap *tap;
} relay;

static void pass_on(void *context, size_t ready)
{
    const relay *r = context;
    const ptq_binding *binding = r->binding;

    ptq_hand_over(&r->chain, ready);

    const ptq_value *value = binding->chain ? ptq_chain_progress(binding->chain, &ready)
                                            : binding->call.node->outputs.items[0];
    r->tap->after_tile(r->tap->user, value, binding->call.out, ready);
}

static ptq_status run_binding(ptq_binding *binding, const ptq_tap *tap, ptq_error *err)
{
    enum { FITS_THE_CACHE = 1 << 15 };
    ptq_call *call = &binding->call;
    relay r = {binding, call->follower, tap};

    if (tap && tap->after_tile && call->out->type == PTQ_F32 &&
        ptq_tensor_count(call->out) > FITS_THE_CACHE)
        call->follower = (ptq_follower){pass_on, &r};

    const ptq_status status = (binding->chain ? ptq_chain_run : ptq_binding_run)(binding, err);
    call->follower = r.chain;
    return status;
}

static ptq_status run_step(ptq_runner *runner, const ptq_step *step, ptq_binding *binding,
                           const ptq_tap *tap, ptq_error *err)
{
    if (step->timing == PTQ_AS_REACHED) {
        ptq_binder binder = {.program = runner->program,
                             .cells = runner->cells,
                             .arena = ptq_late_memory_of(&runner->late, runner->step),
                             .at_once = true,
                             .state = runner->flow};

        PTQ_TRY(ptq_bind(&binder, step, binding, err));
    }
    return binding->chained ? PTQ_OK : run_binding(binding, tap, err);
}

static const ptq_tensor *results_of(const ptq_binding *binding)
{
    for (size_t slot = 0; slot < binding->call.out_count; slot++)
        binding->shown[slot] = binding->results[slot]->tensor;
    return binding->shown;
}

static ptq_status run_steps(ptq_runner *runner, size_t first, size_t end, const ptq_tap *tap,
                            ptq_error *err)
{
    const ptq_program *program = runner->program;

    for (size_t i = first; i < end; i++) {
        const ptq_step *step = &program->steps.items[i];

        if (step->timing == PTQ_WHILE_PLANNING)
            continue;
        PTQ_TRY(ptq_pool_poll(program->pool, err));
        runner->step = i;
        runner->flow = step->flow ? &runner->flows[i] : NULL;
        if (step->flow) {
            runner->flow->flow = step->flow;
            runner->flow->tap = tap;
        }
        PTQ_TRY(ptq_step_locate(step, run_step(runner, step, &runner->bindings[i], tap, err), err));
        if (tap && !step->delivers)
            PTQ_TRY(tap->after_node(tap->user, step->node, results_of(&runner->bindings[i]), err));
        ptq_late_memory_after(&runner->late, i);
    }
    return PTQ_OK;
}

static ptq_status start(ptq_runner *runner, const ptq_tensor *inputs, const ptq_tap *tap,
                        ptq_error *err)
{
    const bool chains = !tap || runner->narrowed;

    runner->planned &= runner->chains == chains;
    runner->chains = chains;
    ptq_late_memory_clear(&runner->late);
    if (!fits_plan(runner, inputs))
        PTQ_TRY(plan(runner, inputs, err));
    for (size_t i = 0; i < runner->program->inputs.count; i++)
        runner->inputs[i].tensor.data = inputs[i].data;
    return PTQ_OK;
}

static ptq_status finish(ptq_runner *runner, size_t first, const ptq_tap *tap, ptq_error *err)
{
    const ptq_program *program = runner->program;

    PTQ_TRY(run_steps(runner, first, program->steps.count, tap, err));
    for (size_t i = 0; i < program->outputs.count; i++)
        runner->outputs[i] =
            runner->cells[ptq_program_entry(program, program->outputs.items[i])]->tensor;
    return PTQ_OK;
}

ptq_status ptq_runner_run(ptq_runner *runner, const ptq_tensor *inputs, const ptq_tap *tap,
                          ptq_error *err)
{
    PTQ_TRY(start(runner, inputs, tap, err));
    runner->resumes_at = 0;
    return finish(runner, 0, tap, err);
}

ptq_status ptq_runner_show_plan(ptq_runner *runner, const ptq_tensor *inputs,
                                ptq_plan_visitor *visit, void *user, ptq_error *err)
{
    runner->chains = false;
    PTQ_TRY(plan(runner, inputs, err));
    for (size_t i = 0; i < runner->program->steps.count; i++) {
        const ptq_step *step = &runner->program->steps.items[i];

        if (!step->delivers)
            PTQ_TRY(visit(user, step->node,
                          step->timing == PTQ_AS_REACHED ? NULL : results_of(&runner->bindings[i]),
                          step->timing == PTQ_WHILE_PLANNING, err));
    }
    return PTQ_OK;
}

size_t ptq_runner_step(const ptq_runner *runner)
{
    return runner->step;
}

/* A step that is bound as the run reaches it has buffers outside the block. */
ptq_status ptq_runner_rerun(ptq_runner *runner, const ptq_tensor *inputs, size_t first,
                            const ptq_tap *tap, ptq_error *err)
{
    const ptq_step *steps = runner->program->steps.items;
    ptq_block *kept = &runner->checkpoint;

    PTQ_TRY(start(runner, inputs, tap, err));
    if (!kept->data || first < runner->resumes_at)
        runner->resumes_at = 0;
    if (runner->resumes_at)
        memcpy(runner->buffers.data, kept->data, kept->bytes);

    size_t end = runner->resumes_at;
    while (end < first && steps[end].timing != PTQ_AS_REACHED)
        end++;
    if (end > runner->resumes_at) {
        PTQ_TRY(run_steps(runner, runner->resumes_at, end, NULL, err));
        if (!kept->data)
            PTQ_NEW(kept->data, &runner->plan_arena, kept->bytes = runner->buffers.bytes, err);
        memcpy(kept->data, runner->buffers.data, kept->bytes);
        runner->resumes_at = end;
    }
    return finish(runner, end, tap, err);
}

const ptq_tensor *ptq_runner_outputs(const ptq_runner *runner)
{
    return runner->outputs;
}

const ptq_tensor *ptq_runner_peek(const ptq_runner *runner, const ptq_value *input)
{
    while (runner->flow && runner->flow->running)
        runner = runner->flow->running;

    const ptq_cell *cell = runner->cells[ptq_program_entry(runner->program, input)];
    return cell ? &cell->tensor : NULL;
}
