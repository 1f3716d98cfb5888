/* Tasks that the members of a team divide between them. All have the same inputs, so only the
 * results travel. */
#ifndef PTQ_BASE_TEAM_H
#define PTQ_BASE_TEAM_H

#include <ptq/team.h>

#include "base/digest.h"
#include "base/pool.h"

/* A zeroed one is a single machine. */
typedef struct ptq_team {
    size_t member, members;
    ptq_claim_callback claim;
    ptq_publish_callback publish;
    void *user;
} ptq_team;

enum { PTQ_MOST_RESULTS = 3 };

/* Plain memory that one task fills. */
typedef struct ptq_task_results {
    struct {
        void *data;
        size_t size;
    } of[PTQ_MOST_RESULTS];
} ptq_task_results;

typedef struct ptq_team_tasks {
    size_t count;
    ptq_status (*run)(void *context, size_t first, size_t end, ptq_error *err);
    ptq_task_results (*results)(void *context, size_t index);
    /* Of all that the results depend on. It is not called on a single machine. */
    ptq_digest (*key)(void *context);
    void *context;
} ptq_team_tasks;

/* Afterwards all the tasks' results are there, whoever ran them. `team` may be NULL. The pool only
 * tells of a cancellation. */
ptq_status ptq_team_run(const ptq_team *team, ptq_pool *pool, const ptq_team_tasks *tasks,
                        ptq_error *err);

#endif
