#include "search/sensitivity.h"

#include "search/gradients/first_order.h"
#include "search/replay.h"

#include <math.h>

enum {
    FEWEST_RUNS = 8,
    FEW_SAMPLES = 4,
    USUAL_SAMPLES = 32,
    MOST_SAMPLES = 128,
    FEW_FRAMES = 8,
    MOST_FRAMES = 32
};

/* Parts that are quantized together. */
typedef struct group {
    size_t first, end;
} group;

/* A sample that stands for `weight` of the trial's. */
typedef struct pick {
    size_t sample;
    double weight;
    ptq_arena arena;
    ptq_part_reading *readings;
} pick;

typedef struct study {
    const ptq_sensitivity_task *task;
    const ptq_engine *engine;
    ptq_arena arena;
    ptq_padding padding;
    ptq_runner **runners; /* for each worker */
    pick picks[MOST_SAMPLES];
    size_t pick_count, frames;
    group *groups;
    size_t group_count, shares; /* a task takes one share of the groups, for one pick */
    ptq_energy *energies;       /* by pick, group and measure */
    size_t first_run, end_run;  /* those of this machine, counted by pick and group */
} study;

/* Systematic sampling. Half of a sample's chance is its share of the interest, and its weight makes
 * up for that (Horvitz and Thompson). */
static void pick_samples(study *s, size_t count)
{
    const double *interest = s->task->interest;
    const size_t all = s->task->trial->chosen_count;
    double total = 0, reached = 0;

    for (size_t i = 0; interest && i < all; i++)
        total += interest[i];
    for (size_t i = 0, picked = 0; i < all; i++) {
        const double even = 1 / (double)all;
        const double chance = total > 0 && count < all ? (even + interest[i] / total) / 2 : even;
        const size_t before = picked;

        reached += chance * (double)count;
        while (picked < count && (double)picked + 0.5 < reached)
            picked++;
        if (picked > before)
            s->picks[s->pick_count++] =
                (pick){s->task->trial->chosen[i], .weight = (double)(picked - before) / chance};
    }
}

static ptq_status start_replay(study *s, size_t worker, const pick *p, ptq_part_reading *readings,
                               ptq_replay *replay, ptq_error *err)
{
    const ptq_trial *trial = s->task->trial;

    if (!s->runners[worker])
        PTQ_TRY(ptq_runner_create(trial->reference.program, &s->runners[worker], err));
    *replay = (ptq_replay){trial, s->task->parts, &s->padding, .runner = s->runners[worker]};
    return ptq_replay_start(replay, p->sample, readings ? 1 : s->frames, readings, err);
}

static ptq_status read_parts(void *context, size_t index, size_t worker, ptq_error *err)
{
    study *s = context;
    pick *p = &s->picks[index];
    ptq_replay replay = {0};

    PTQ_NEW(p->readings, &p->arena, s->task->parts->list.count, err);

    const ptq_status status = start_replay(s, worker, p, p->readings, &replay, err);
    ptq_replay_free(&replay);
    return status;
}

static ptq_status measure_own_errors(study *s, ptq_sensitivity *found, ptq_error *err)
{
    PTQ_TRY(ptq_progress_run(&s->engine->progress, "running for reference", s->engine->pool,
                             s->pick_count, read_parts, s, err));
    for (size_t i = 0; i < s->task->parts->list.count; i++) {
        ptq_energy total = {0};

        for (const pick *p = s->picks; p < s->picks + s->pick_count; p++) {
            ptq_energy_add(&total, p->readings[i].energy);
            ptq_spread_merge(&found[i].input, &p->readings[i].input);
            ptq_spread_merge(&found[i].output, &p->readings[i].output);
        }
        found[i].own_db = 10 * log10(total.signal / total.noise);
    }
    return PTQ_OK;
}

static ptq_energy *energies_of(const study *s, size_t group_index, size_t pick_index)
{
    return &s->energies[(pick_index * s->group_count + group_index) * s->task->measure_count];
}

static ptq_status try_share(study *s, size_t index, size_t worker, ptq_replay *replay,
                            ptq_error *err)
{
    const size_t turn = s->first_run / s->group_count + index / s->shares;
    const size_t before = turn * s->group_count;
    ptq_output_noise *outputs;

    PTQ_TRY(start_replay(s, worker, &s->picks[turn], NULL, replay, err));
    PTQ_NEW(outputs, &replay->arena, s->task->trial->reference.graph->outputs.count, err);
    for (size_t g = PTQ_MAX(s->first_run, before) - before + index % s->shares;
         g < PTQ_MIN(s->group_count, s->end_run - before); g += s->shares) {
        PTQ_TRY(ptq_replay_run(replay, s->groups[g].first, s->groups[g].end, outputs, err));
        for (size_t m = 0; m < s->task->measure_count; m++) {
            const ptq_noise_measure *measure = &s->task->measures[m];
            const ptq_output_noise *own = &outputs[measure->output];

            energies_of(s, g, turn)[m] = measure->of_task ? own->of_task : own->plain;
        }
    }
    return PTQ_OK;
}

static ptq_status try_groups(void *context, size_t index, size_t worker, ptq_error *err)
{
    ptq_replay replay = {0};
    const ptq_status status = try_share(context, index, worker, &replay, err);

    ptq_replay_free(&replay);
    return status;
}

static double noise_of_group(const study *s, size_t group_index, size_t measure)
{
    ptq_energy total = {0};

    for (size_t turn = 0; turn < s->pick_count; turn++) {
        const double weight = s->picks[turn].weight;
        ptq_energy own = energies_of(s, group_index, turn)[measure];

        if (s->task->measures[measure].by_sample && own.signal > 0)
            own = (ptq_energy){1, fmin(own.noise / own.signal, 1)};
        ptq_energy_add(&total, (ptq_energy){weight * own.signal, weight * own.noise});
    }
    return total.signal > 0 ? fmin(total.noise / total.signal, 1e30) : 0;
}

/* Never zero, so that a group's noise always has somewhere to go. */
static double own_noise(const ptq_sensitivity *part)
{
    return fmin(fmax(pow(10, -part->own_db / 10), 1e-30), 1e30);
}

static ptq_status do_runs(void *context, size_t first, size_t end, ptq_error *err)
{
    study *s = context;
    const size_t picks = ptq_divide_up(end, s->group_count) - first / s->group_count;

    s->first_run = first;
    s->end_run = end;
    s->shares = PTQ_MIN(ptq_divide_up(ptq_pool_size(s->engine->pool), picks),
                        PTQ_MIN(s->group_count, end - first));
    return ptq_progress_run(&s->engine->progress, "trying each layer", s->engine->pool,
                            s->shares * picks, try_groups, s, err);
}

static ptq_task_results results_of_run(void *context, size_t index)
{
    const study *s = context;
    const size_t count = s->task->measure_count;

    return (ptq_task_results){{{s->energies + index * count, count * sizeof *s->energies}}};
}

static ptq_digest key_of_runs(void *context)
{
    const study *s = context;
    ptq_digest key = ptq_parts_digest(s->task->parts, s->task->trial);

    ptq_digest_add(&key, s->groups, s->group_count * sizeof *s->groups);
    ptq_digest_add_number(&key, s->frames);
    for (size_t i = 0; i < s->pick_count; i++)
        ptq_digest_add_number(&key, s->picks[i].sample);
    for (size_t m = 0; m < s->task->measure_count; m++)
        ptq_digest_add_number(&key, 2 * s->task->measures[m].output + s->task->measures[m].of_task);
    return key;
}

static ptq_status measure_groups(study *s, ptq_sensitivity *found, ptq_error *err)
{
    const ptq_team_tasks runs = {s->pick_count * s->group_count, do_runs, results_of_run,
                                 key_of_runs, s};

    PTQ_TRY(ptq_team_run(&s->engine->team, s->engine->pool, &runs, err));
    for (size_t g = 0; g < s->group_count; g++) {
        const group *own = &s->groups[g];
        double all = 0;

        for (size_t i = own->first; i < own->end; i++) {
            all += own_noise(&found[i]);
            found[i].estimated = own->end - own->first > 1;
        }
        for (size_t m = 0; m < s->task->measure_count; m++)
            for (size_t i = own->first; i < own->end; i++)
                found[i].noise[m] = noise_of_group(s, g, m) * own_noise(&found[i]) / all;
    }
    return PTQ_OK;
}

/* A part's own error may hide its harm, so it is also suspected of an even share of its group's. */
static void suspect(const study *s, const ptq_sensitivity *found, double *suspicion)
{
    for (const group *g = s->groups; g < s->groups + s->group_count; g++) {
        double all = 0;

        for (size_t i = g->first; i < g->end; i++)
            for (size_t m = 0; m < s->task->measure_count; m++) {
                suspicion[i] += found[i].noise[m];
                all += found[i].noise[m];
            }
        for (size_t i = g->first; i < g->end; i++)
            suspicion[i] =
                found[i].estimated ? suspicion[i] + all / (double)(g->end - g->first) : -1;
    }
}

/* Makes a group of each of the most suspected parts that have only an estimate, in their order. */
static void single_out(study *s, double *suspicion)
{
    const size_t count = s->task->parts->list.count;
    const double singled = -2;

    for (size_t taken = 0; taken < s->group_count; taken++) {
        size_t worst = 0;

        for (size_t i = 1; i < count; i++)
            worst = suspicion[i] > suspicion[worst] ? i : worst;
        suspicion[worst] = singled;
    }
    s->group_count = 0;
    for (size_t i = 0; i < count; i++)
        if (suspicion[i] == singled)
            s->groups[s->group_count++] = (group){i, i + 1};
}

/* Frames and samples give way first, down to a few. Then parts go into groups. */
static void divide_work(study *s)
{
    const ptq_trial *trial = s->task->trial;
    const size_t count = s->task->parts->list.count;
    /* A rerun starts at its first part, which on average is halfway. */
    const double whole = fmax(s->task->most_work / s->task->parts->work, s->task->least_runs);
    size_t runs = (size_t)fmax(whole * (trial->state_sources ? 1 : 2), FEWEST_RUNS);

    s->frames = 1;
    if (trial->state_sources)
        s->frames = PTQ_MIN(PTQ_MAX(runs / count / FEW_SAMPLES, FEW_FRAMES), (size_t)MOST_FRAMES);
    runs = PTQ_MAX(runs / s->frames, FEWEST_RUNS);

    const size_t samples = PTQ_MAX(runs / count, PTQ_MIN(runs / FEWEST_RUNS, (size_t)FEW_SAMPLES));
    pick_samples(s, PTQ_MIN(PTQ_MIN(samples, trial->chosen_count),
                            s->task->takes_many ? (size_t)MOST_SAMPLES : USUAL_SAMPLES));
    const size_t affordable = runs / PTQ_MAX(s->pick_count, (size_t)1);
    s->group_count = count <= affordable ? count : affordable / 2;
}

static ptq_status measure(study *s, ptq_sensitivity *found, ptq_error *err)
{
    const size_t count = s->task->parts->list.count;
    double *suspicion;

    divide_work(s);
    PTQ_NEW(s->runners, &s->arena, ptq_pool_size(s->engine->pool), err);
    PTQ_NEW(s->groups, &s->arena, s->group_count, err);
    PTQ_NEW(s->energies, &s->arena, s->group_count * s->pick_count * s->task->measure_count, err);
    PTQ_NEW(suspicion, &s->arena, count, err);
    PTQ_TRY(ptq_padding_find(s->task->trial->reference.graph, &s->arena, &s->padding, err));
    PTQ_TRY(measure_own_errors(s, found, err));
    for (size_t i = 0; i < s->group_count; i++)
        s->groups[i] = (group){i * count / s->group_count, (i + 1) * count / s->group_count};
    PTQ_TRY(measure_groups(s, found, err));
    if (s->group_count == count)
        return PTQ_OK;
    suspect(s, found, suspicion);
    single_out(s, suspicion);
    return measure_groups(s, found, err);
}

ptq_status ptq_sensitivity_measure(const ptq_sensitivity_task *task, const ptq_engine *engine,
                                   ptq_arena *arena, ptq_sensitivity **found, size_t *sample_count,
                                   ptq_error *err)
{
    const size_t count = task->parts->list.count;
    study s = {.task = task, .engine = engine};

    PTQ_NEW(*found, arena, count, err);
    for (size_t i = 0; i < count; i++)
        PTQ_NEW((*found)[i].noise, arena, task->measure_count, err);

    const ptq_status status = count ? measure(&s, *found, err) : PTQ_OK;
    *sample_count = s.pick_count;
    for (size_t i = 0; s.runners && i < ptq_pool_size(engine->pool); i++)
        ptq_runner_free(s.runners[i]);
    for (size_t i = 0; i < s.pick_count; i++)
        ptq_arena_free(&s.picks[i].arena);
    ptq_arena_free(&s.arena);
    return status;
}

static ptq_status list_unpredicted(const ptq_sensitivity_task *task, const double *predicted,
                                   ptq_arena *arena, ptq_parts *rest, ptq_error *err)
{
    *rest = (ptq_parts){.work = task->parts->work};
    PTQ_NEW(rest->giving, arena, ptq_program_value_count(task->trial->reference.program), err);
    for (size_t i = 0; i < task->parts->list.count; i++) {
        const ptq_part *part = &task->parts->list.items[i];

        if (predicted[i] > 0)
            continue;
        PTQ_PUSH(rest->list, arena, err, *part);
        rest->giving[part->result.original->id] = rest->list.count;
    }
    return PTQ_OK;
}

ptq_status ptq_sensitivity_predict(const ptq_sensitivity_task *task, const ptq_engine *engine,
                                   ptq_arena *arena, ptq_sensitivity **found, ptq_error *err)
{
    const size_t count = task->parts->list.count;
    ptq_sensitivity_task of_rest = *task;
    ptq_sensitivity *measured;
    ptq_parts rest;
    double *predicted;
    size_t samples;

    PTQ_TRY(ptq_predict_noise(task, engine, arena, &predicted, err));
    PTQ_TRY(list_unpredicted(task, predicted, arena, &rest, err));
    of_rest.parts = &rest;
    of_rest.most_work *= (double)rest.list.count / fmax((double)count, 1);
    PTQ_TRY(ptq_sensitivity_measure(&of_rest, engine, arena, &measured, &samples, err));
    PTQ_NEW(*found, arena, count, err);
    for (size_t i = 0; i < count; i++) {
        if (predicted[i] == 0) {
            (*found)[i].noise = measured++->noise;
            continue;
        }
        PTQ_NEW((*found)[i].noise, arena, task->measure_count, err);
        for (size_t m = 0; m < task->measure_count; m++)
            (*found)[i].noise[m] =
                predicted[i] / (double)task->trial->reference.graph->outputs.count;
    }
    return PTQ_OK;
}
