/* on_miss: search. Each try is a whole job with a few more rules, judged on its written file, so
 * the rules that it prints give the same bytes again. */
#include "config/keys.h"
#include "job/raises.h"
#include "job/verdict.h"

typedef struct search {
    const ptq_engine *engine;
    const ptq_options *given;
    ptq_arena *arena;
    ptq_raises raises;
    bool *taken;         /* for each raise */
    ptq_options *raised; /* the given options, with a rule for each layer that is raised */
} search;

static bool is_highest_taken(const search *s, size_t index)
{
    for (size_t later = index + 1; later < s->raises.count; later++)
        if (s->taken[later] && s->raises.items[later].layer == s->raises.items[index].layer)
            return false;
    return s->taken[index];
}

static ptq_status write_rules(const search *s, ptq_error *err)
{
    const uint32_t types = ptq_key_bit(ptq_key_find("weights.type", true)) |
                           ptq_key_bit(ptq_key_find("activations.type", true));

    s->raised->rules.count = 0;
    for (size_t i = 0; i < s->given->rules.count; i++)
        PTQ_PUSH(s->raised->rules, s->arena, err, s->given->rules.items[i]);
    for (size_t i = 0; i < s->raises.count; i++) {
        const ptq_raise *raise = &s->raises.items[i];

        if (is_highest_taken(s, i))
            PTQ_PUSH(s->raised->rules, s->arena, err,
                     (ptq_rule){raise->name, raise->op, "on_miss: search", raise->scheme, types});
    }
    return PTQ_OK;
}

static ptq_status try_taken(const search *s, bool *passes, ptq_error *err)
{
    ptq_report report = {0};
    ptq_job job = {.engine = s->engine, .options = s->raised, .report = &report};

    PTQ_TRY(write_rules(s, err));

    const ptq_status status = ptq_job_attempt(&job, err);
    *passes = status == PTQ_OK && ptq_is_accurate_enough(&report); /* size only grows */
    ptq_job_discard(&job);
    ptq_arena_free(&report.arena);
    return status == PTQ_ERR_MODEL ? PTQ_OK : status; /* a mix that the format cannot hold */
}

static void take_first(const search *s, size_t count)
{
    for (size_t i = 0; i < s->raises.count; i++)
        s->taken[i] = i < count;
}

/* The ranking is only a prediction, so the dearest raises are tried without. */
static ptq_status drop_needless(const search *s, size_t count, ptq_error *err)
{
    enum { TRIES = 4 };
    bool *tried;

    PTQ_NEW(tried, s->arena, count, err);
    for (size_t round = 0; round < TRIES; round++) {
        size_t dearest = count;
        bool passes;

        /* Without the last, the rest are known to miss. */
        for (size_t i = 0; i + 1 < count; i++)
            if (!tried[i] && is_highest_taken(s, i) &&
                (dearest == count || s->raises.items[i].cost > s->raises.items[dearest].cost))
                dearest = i;
        if (dearest == count)
            break;
        tried[dearest] = true;
        s->taken[dearest] = false;
        PTQ_TRY(try_taken(s, &passes, err));
        s->taken[dearest] = !passes;
    }
    return PTQ_OK;
}

static ptq_status find_fewest(const search *s, size_t most, bool *found, ptq_error *err)
{
    size_t misses = 0, passing = most;

    *found = false;
    take_first(s, most);
    if (most)
        PTQ_TRY(try_taken(s, found, err));
    while (*found && passing - misses > 1) {
        const size_t count = misses + (passing - misses + 2) / 3; /* few raises are the likelier */
        bool passes;

        take_first(s, count);
        PTQ_TRY(try_taken(s, &passes, err));
        *(passes ? &passing : &misses) = count;
    }
    take_first(s, passing);
    return *found ? drop_needless(s, passing, err) : PTQ_OK;
}

static ptq_status report_rules(const search *s, ptq_report *report, ptq_error *err)
{
    for (size_t i = s->given->rules.count; i < s->raised->rules.count; i++) {
        const ptq_rule *rule = &s->raised->rules.items[i];
        const ptq_rule_report entry = {
            ptq_arena_printf(&report->arena, "%s", rule->name),
            ptq_arena_printf(&report->arena, "%s", rule->op),
            ptq_key_find("weights.type", true)->choices[rule->scheme.weights.type],
            ptq_key_find("activations.type", true)->choices[rule->scheme.activations.type],
        };

        PTQ_TRY_MEMORY(entry.name && entry.op, err);
        PTQ_PUSH(report->rules, &report->arena, err, entry);
    }
    return PTQ_OK;
}

ptq_status ptq_job_search(ptq_job *job, ptq_arena *arena, ptq_error *err)
{
    const bool ends_in_float = !job->reference.target->integer_only;
    search s = {.engine = job->engine, .given = job->options, .arena = arena};
    ptq_report *report = job->report;
    bool found;

    PTQ_TRY(ptq_list_raises(&job->draft.plan, arena, &s.raises, err));
    PTQ_NEW(s.taken, arena, s.raises.count, err);
    PTQ_TRY_MEMORY(s.raised = ptq_arena_copy(arena, s.given, sizeof *s.given), err);
    s.raised->rules.items = NULL;
    s.raised->rules.capacity = 0;
    PTQ_TRY(find_fewest(&s, s.raises.count - (ends_in_float && s.raises.count), &found, err));
    if (!found)
        return ptq_job_warn(
            job, true, err,
            "the search found no model that meets the requirements%s; relax check.require",
            ends_in_float ? ", short of the float model itself"
                          : ", even with int16 activations throughout");

    const double started = job->started;
    PTQ_TRY(write_rules(&s, err));
    ptq_job_discard(job);
    ptq_arena_free(&report->arena);
    *report = (ptq_report){0};
    *job = (ptq_job){.engine = s.engine, .options = s.raised, .report = report};
    PTQ_TRY(ptq_job_attempt(job, err));
    job->started = started;
    return report_rules(&s, report, err);
}
