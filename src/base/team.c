#include "base/team.h"

#include "base/arena.h"

#include <string.h>
#include <time.h>

static const struct timespec pause_between_claims = {.tv_nsec = 2000000};

/* Neighbouring tasks, and room for their results. */
typedef struct part {
    size_t first, end;
    ptq_digest_text key;
    uint8_t *bytes;
    size_t size;
    bool is_done;
} part;

static ptq_status prepare(const ptq_team_tasks *tasks, ptq_digest key, ptq_arena *arena, part *p,
                          ptq_error *err)
{
    for (size_t index = p->first; index < p->end; index++) {
        const ptq_task_results results = tasks->results(tasks->context, index);

        for (size_t i = 0; i < PTQ_MOST_RESULTS; i++)
            p->size += results.of[i].size;
    }
    ptq_digest_add_number(&key, p->first);
    ptq_digest_add_number(&key, p->end);
    ptq_digest_add_number(&key, p->size);
    p->key = ptq_digest_print(key);
    PTQ_RESERVE(p->bytes, arena, p->size, err);
    return PTQ_OK;
}

static void copy_results(const ptq_team_tasks *tasks, const part *p, bool receives)
{
    uint8_t *at = p->bytes;

    for (size_t index = p->first; index < p->end; index++) {
        const ptq_task_results results = tasks->results(tasks->context, index);

        for (size_t i = 0; i < PTQ_MOST_RESULTS && results.of[i].size; at += results.of[i++].size)
            memcpy(receives ? results.of[i].data : at, receives ? at : results.of[i].data,
                   results.of[i].size);
    }
}

static ptq_status try_part(const ptq_team *team, const ptq_team_tasks *tasks, part *p,
                           ptq_error *err)
{
    const ptq_claim_answer claim = team->claim(team->user, p->key.text, p->bytes, p->size);

    p->is_done = claim != PTQ_CLAIM_BUSY;
    if (claim == PTQ_CLAIM_DONE) {
        copy_results(tasks, p, true);
    } else if (p->is_done) {
        PTQ_TRY(tasks->run(tasks->context, p->first, p->end, err));
        copy_results(tasks, p, false);
        team->publish(team->user, p->key.text, p->bytes, p->size);
    }
    return PTQ_OK;
}

/* Each member starts with a part of its own, and then takes any that nobody has claimed. So it
 * waits only for one that is being done. */
static ptq_status share(const ptq_team *team, ptq_pool *pool, const ptq_team_tasks *tasks,
                        ptq_arena *arena, ptq_error *err)
{
    const size_t count = PTQ_MIN(team->members, tasks->count);
    const ptq_digest key = tasks->key(tasks->context);
    part *parts;

    PTQ_NEW(parts, arena, count, err);
    for (size_t i = 0; i < count; i++) {
        const size_t place = (team->member + i) % count;

        parts[i] = (part){place * tasks->count / count, .end = (place + 1) * tasks->count / count};
        PTQ_TRY(prepare(tasks, key, arena, &parts[i], err));
    }
    for (;;) {
        bool is_done = true;

        for (part *p = parts; p < parts + count; p++) {
            if (!p->is_done)
                PTQ_TRY(try_part(team, tasks, p, err));
            is_done &= p->is_done;
        }
        if (is_done)
            return PTQ_OK;
        PTQ_TRY(ptq_pool_poll(pool, err));
        nanosleep(&pause_between_claims, NULL);
    }
}

ptq_status ptq_team_run(const ptq_team *team, ptq_pool *pool, const ptq_team_tasks *tasks,
                        ptq_error *err)
{
    ptq_arena arena = {0};

    if (!team || team->members < 2 || tasks->count < 2)
        return tasks->run(tasks->context, 0, tasks->count, err);

    const ptq_status status = share(team, pool, tasks, &arena, err);
    ptq_arena_free(&arena);
    return status;
}
