/* Tasks that a team divides. */
#include "support/testing.h"

#include "base/team.h"

#include <string.h>

enum { TASKS = 7, MEMBERS = 3 };

typedef struct exchange {
    ptq_digest_text keys[MEMBERS];
    uint8_t results[MEMBERS][TASKS * sizeof(size_t)];
    size_t count;
    int busy_answers;
} exchange;

typedef struct squares {
    size_t of[TASKS], runs;
} squares;

static ptq_claim_answer claim(void *user, const char *key, void *result, size_t size)
{
    exchange *e = user;

    if (e->busy_answers-- > 0)
        return PTQ_CLAIM_BUSY;
    for (size_t i = 0; i < e->count; i++)
        if (strcmp(e->keys[i].text, key) == 0) {
            memcpy(result, e->results[i], size);
            return PTQ_CLAIM_DONE;
        }
    return PTQ_CLAIM_GRANTED;
}

static void publish(void *user, const char *key, const void *result, size_t size)
{
    exchange *e = user;

    assert_true(e->count < MEMBERS);
    memcpy(e->keys[e->count].text, key, sizeof e->keys->text);
    memcpy(e->results[e->count++], result, size);
}

static ptq_status square(void *context, size_t first, size_t end, ptq_error *err)
{
    squares *s = context;

    (void)err;
    for (size_t i = first; i < end; i++, s->runs++)
        s->of[i] = i * i;
    return PTQ_OK;
}

static ptq_task_results result_of(void *context, size_t index)
{
    return (ptq_task_results){{{&((squares *)context)->of[index], sizeof(size_t)}}};
}

static ptq_digest key_of(void *context)
{
    (void)context;
    return (ptq_digest){0};
}

static size_t tasks_run_by(size_t member, exchange *e)
{
    squares s = {0};

    assert_ok(ptq_team_run(&(ptq_team){member, MEMBERS, claim, publish, e}, NULL,
                           &(ptq_team_tasks){TASKS, square, result_of, key_of, &s}, err));
    for (size_t i = 0; i < TASKS; i++)
        assert_int_equal(s.of[i], i * i);
    return s.runs;
}

static void a_member_runs_only_the_parts_that_no_other_has(void **state)
{
    exchange e = {0};

    (void)state;
    assert_int_equal(tasks_run_by(1, &e), TASKS);
    e.busy_answers = 2 * MEMBERS;
    assert_int_equal(tasks_run_by(2, &e), 0);
    e.count--; /* member 1 did the first part last */
    assert_int_equal(tasks_run_by(0, &e), TASKS / MEMBERS);
}

static bool always(void *user)
{
    (void)user;
    return true;
}

static void a_member_that_waits_can_be_cancelled(void **state)
{
    exchange e = {.busy_answers = INT32_MAX};
    squares s = {0};
    ptq_pool *pool;
    ptq_error failure;

    (void)state;
    assert_ok(ptq_pool_create(1, &pool, err));
    ptq_pool_watch(pool, (ptq_cancel){always, NULL});
    assert_int_equal(ptq_team_run(&(ptq_team){0, MEMBERS, claim, publish, &e}, pool,
                                  &(ptq_team_tasks){TASKS, square, result_of, key_of, &s},
                                  &failure),
                     PTQ_ERR_CANCELLED);
    ptq_pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_runs_only_the_parts_that_no_other_has),
        cmocka_unit_test(a_member_that_waits_can_be_cancelled),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
