#include "exec/late_memory.h"

#include "ops/transformer/experts.h"

typedef struct ptq_late_step {
    ptq_arena arena;
    struct ptq_late_step *first_ended, *next_ended; /* the steps whose last reader this is */
} ptq_late_step;

static bool has_experts(const ptq_program *program)
{
    for (size_t i = 0; i < program->steps.count; i++)
        if (program->steps.items[i].op == &ptq_op_dispatch)
            return true;
    return false;
}

ptq_status ptq_late_memory_plan(ptq_late_memory *memory, const ptq_program *program,
                                ptq_arena *arena, ptq_error *err)
{
    size_t *last_readers; /* by value id */

    if (!has_experts(program))
        return PTQ_OK;
    PTQ_NEW(last_readers, arena, program->value_count, err);
    PTQ_NEW(memory->steps, arena, program->steps.count, err);
    memory->count = program->steps.count;
    for (size_t i = memory->count; i-- > 0;) {
        const ptq_step *step = &program->steps.items[i];
        const ptq_values *inputs = &step->node->inputs, *outputs = &step->node->outputs;
        size_t last = step->delivers ? SIZE_MAX : i;

        for (size_t slot = 0; slot < outputs->count; slot++)
            last =
                outputs->items[slot] ? PTQ_MAX(last, last_readers[outputs->items[slot]->id]) : last;

        /* Without a `run`, its result is its input's memory. */
        const size_t reach = step->op->run ? i : last;
        for (size_t slot = 0; slot < inputs->count; slot++)
            if (inputs->items[slot] && last_readers[inputs->items[slot]->id] < reach)
                last_readers[inputs->items[slot]->id] = reach;
        if (last < memory->count) {
            memory->steps[i].next_ended = memory->steps[last].first_ended;
            memory->steps[last].first_ended = &memory->steps[i];
        }
    }
    return PTQ_OK;
}

ptq_arena *ptq_late_memory_of(ptq_late_memory *memory, size_t step)
{
    return memory->steps ? &memory->steps[step].arena : &memory->shared;
}

void ptq_late_memory_after(ptq_late_memory *memory, size_t step)
{
    if (!memory->steps)
        return;
    for (ptq_late_step *ended = memory->steps[step].first_ended; ended; ended = ended->next_ended)
        ptq_arena_free(&ended->arena);
}

void ptq_late_memory_clear(ptq_late_memory *memory)
{
    for (size_t i = 0; i < memory->count; i++)
        ptq_arena_free(&memory->steps[i].arena);
    ptq_arena_free(&memory->shared);
}
