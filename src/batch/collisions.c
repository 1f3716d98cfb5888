/* Jobs that would write over each other's files. */
#include "base/paths.h"
#include "batch/batch.h"
#include "config/fingerprint.h"

#include <string.h>

typedef struct claim {
    const ptq_batch_job *job;
    const ptq_key *key;
} claim;

/* Of the settings that the bytes of the file under `written` may depend on. */
static ptq_digest recipe_of(const ptq_options *options, const ptq_key *written)
{
    const bool judged =
        strcmp(written->name, "output") != 0 || options->check.on_miss == PTQ_ON_MISS_SEARCH;
    ptq_digest digest = {0};

    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_allowed(key, false) && !ptq_key_in_section(key, "report") &&
            (judged || !ptq_key_in_section(key, "check")))
            ptq_key_digest(key, options, &digest);
    return digest;
}

/* Two jobs may make the same model and only judge it differently. */
static bool agree(claim a, claim b)
{
    return a.key == b.key &&
           (ptq_key_is_shared(a.key) ||
            ptq_digest_equal(recipe_of(&a.job->options, a.key), recipe_of(&b.job->options, b.key)));
}

static bool writes(const ptq_batch *batch, const ptq_key *key)
{
    return ptq_key_is_written(key) && !(batch->only_checks && strcmp(key->name, "output") == 0);
}

/* Settles the collision that `err` describes. A shared file is written last, out of the order. */
static ptq_status tolerate(ptq_batch *batch, bool is_shared, const char *remedy, ptq_error *err)
{
    const ptq_error collision = *err;
    bool in_order = !is_shared;

    for (size_t i = 0; i < batch->jobs.count; i++)
        in_order &= batch->jobs.items[i]->plain;
    if (!in_order)
        return ptq_fail(err, PTQ_ERR_CONFIG, "%s; %s", collision.message, remedy);

    const char *text =
        ptq_arena_printf(&batch->arena, "%s; they run in the order given", collision.message);
    PTQ_TRY_MEMORY(text, err);
    PTQ_PUSH(batch->collisions, &batch->arena, err, (ptq_warning){text, false});
    return PTQ_OK;
}

static ptq_status claim_output(ptq_batch *batch, ptq_names *claims, claim mine, const char *place,
                               ptq_arena *arena, ptq_error *err)
{
    const claim *other = ptq_names_get(claims, place);
    claim *kept = ptq_arena_copy(arena, &mine, sizeof mine);

    if (other && !agree(*other, mine) && (other->job != mine.job || ptq_key_is_shared(mine.key))) {
        ptq_error_set(err, "%s and %s both write %s", other->job->outcome.name,
                      mine.job->outcome.name, ptq_key_path(mine.key, &mine.job->options));
        return tolerate(batch, ptq_key_is_shared(mine.key) || ptq_key_is_shared(other->key),
                        "give each job its own path, in a matrix with placeholders such as {model}",
                        err);
    }
    PTQ_TRY_MEMORY(kept, err);
    return other ? PTQ_OK : ptq_names_set(claims, arena, place, kept, err);
}

/* A job that would write over its own input fails by itself, and the rest can run. But it is the
 * batch that writes shared files. */
static ptq_status spare_input(ptq_batch *batch, const ptq_names *claims, const ptq_batch_job *job,
                              const char *path, ptq_arena *arena, ptq_error *err)
{
    const char *place = path ? ptq_path_resolve(path, arena) : "";

    PTQ_TRY_MEMORY(place, err);
    const claim *writer = ptq_names_get(claims, place);
    if (!writer || (writer->job == job && !ptq_key_is_shared(writer->key)))
        return PTQ_OK;
    ptq_error_set(err, "%s writes %s, which %s reads", writer->job->outcome.name, path,
                  job->outcome.name);
    return tolerate(batch, ptq_key_is_shared(writer->key), "have it write elsewhere", err);
}

static ptq_status check(ptq_batch *batch, ptq_arena *arena, ptq_error *err)
{
    ptq_names claims = {0};

    for (size_t i = 0; i < batch->jobs.count; i++)
        for (const ptq_key *key = ptq_keys; key->name; key++) {
            const ptq_batch_job *job = batch->jobs.items[i];
            const char *path = ptq_key_path(key, &job->options);

            if (!path || !writes(batch, key) || (job->unreadable && !ptq_key_is_shared(key)))
                continue;
            PTQ_TRY_MEMORY(path = ptq_path_resolve(path, arena), err);
            PTQ_TRY(claim_output(batch, &claims, (claim){job, key}, path, arena, err));
        }
    for (size_t i = 0; i < batch->jobs.count; i++) {
        const ptq_batch_job *job = batch->jobs.items[i];

        PTQ_TRY(spare_input(batch, &claims, job, job->options.source, arena, err));
        for (const ptq_key *key = ptq_keys; key->name; key++)
            if (!writes(batch, key))
                PTQ_TRY(
                    spare_input(batch, &claims, job, ptq_key_path(key, &job->options), arena, err));
    }
    return PTQ_OK;
}

ptq_status ptq_batch_check_collisions(ptq_batch *batch, ptq_error *err)
{
    ptq_arena arena = {0};

    batch->collisions.count = 0;
    const ptq_status status = check(batch, &arena, err);

    ptq_arena_free(&arena);
    return status;
}
