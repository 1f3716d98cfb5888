#include "base/pool.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const double poll_seconds = 0.02;
/* Waking a thread takes longer than many a task, so one stays awake this long for the next. */
static const double spin_seconds = 2e-4;

typedef struct worker {
    ptq_pool *pool;
    pthread_t thread;
} worker;

struct ptq_pool {
    ptq_cancel cancel;
    pthread_t watcher; /* the one thread that asks it */
    double next_poll;
    atomic_bool cancelled;
    atomic_uint changes; /* counts the broadcasts */

    pthread_mutex_t lock; /* guards everything below */
    pthread_cond_t changed;
    bool closing;

    ptq_task task;
    void *context;
    size_t next, count, running;
    size_t failed_index;
    ptq_status status;
    ptq_error *err;

    size_t size;
    worker workers[];
};

double ptq_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void ptq_pool_watch(ptq_pool *pool, ptq_cancel cancel)
{
    if (!pool)
        return;
    pool->cancel = cancel;
    pool->watcher = pthread_self();
    pool->next_poll = 0;
    pool->cancelled = false;
}

ptq_status ptq_pool_poll(ptq_pool *pool, ptq_error *err)
{
    if (!pool)
        return PTQ_OK;
    if (pool->cancel.is_asked && !pool->cancelled && pthread_equal(pool->watcher, pthread_self()) &&
        ptq_seconds() >= pool->next_poll) {
        if (pool->cancel.is_asked(pool->cancel.user))
            pool->cancelled = true;
        pool->next_poll = ptq_seconds() + poll_seconds;
    }
    return pool->cancelled ? ptq_fail(err, PTQ_ERR_CANCELLED, "cancelled") : PTQ_OK;
}

static ptq_status run_task(ptq_pool *pool, ptq_task task, void *context, size_t index,
                           size_t worker_index, ptq_error *err)
{
    PTQ_TRY(ptq_pool_poll(pool, err));

    const ptq_status status = task(context, index, worker_index, err);
    if (pool && status == PTQ_ERR_CANCELLED)
        pool->cancelled = true; /* so that the tasks beside it stop too */
    return status;
}

static void announce(ptq_pool *pool)
{
    pool->changes++;
    pthread_cond_broadcast(&pool->changed);
}

/* Whether an announcement came within a moment. Called, and returns, with the lock held. */
static bool spin_for_change(ptq_pool *pool)
{
    const unsigned seen = pool->changes;
    const double until = ptq_seconds() + spin_seconds;

    pthread_mutex_unlock(&pool->lock);
    while (pool->changes == seen && ptq_seconds() < until)
        sched_yield();
    pthread_mutex_lock(&pool->lock);
    return pool->changes != seen;
}

/* Takes tasks until none is left. Called, and returns, with the lock held. */
static void drain(ptq_pool *pool, size_t worker_index)
{
    while (pool->next < pool->count) {
        const size_t index = pool->next++;
        ptq_error err;

        pool->running++;
        pthread_mutex_unlock(&pool->lock);
        const ptq_status status =
            run_task(pool, pool->task, pool->context, index, worker_index, &err);
        pthread_mutex_lock(&pool->lock);
        pool->running--;
        if (status != PTQ_OK && index < pool->failed_index) {
            pool->failed_index = index;
            pool->status = status;
            *pool->err = err;
            pool->next = pool->count;
        }
        if (pool->next == pool->count && !pool->running)
            announce(pool);
    }
}

static void *serve(void *argument)
{
    const worker *self = argument;
    ptq_pool *pool = self->pool;

    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        if (pool->next < pool->count)
            drain(pool, (size_t)(self - pool->workers));
        else if (!spin_for_change(pool))
            pthread_cond_wait(&pool->changed, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

ptq_status ptq_pool_create(size_t threads, ptq_pool **pool, ptq_error *err)
{
    enum { MOST_THREADS = 1024 };

    if (threads > MOST_THREADS)
        return ptq_fail(err, PTQ_ERR_USAGE, "%zu threads are too many; ask for at most %d", threads,
                        MOST_THREADS);
    threads = threads ? threads : ptq_usable_cpus();

    ptq_pool *made = calloc(1, sizeof *made + threads * sizeof(worker));
    if (!made)
        return ptq_no_memory(err);
    made->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    pthread_cond_init(&made->changed, NULL);
    for (made->size = 1; made->size < threads; made->size++) {
        worker *next = &made->workers[made->size];

        next->pool = made;
        const int failure = pthread_create(&next->thread, NULL, serve, next);
        if (failure) {
            ptq_pool_free(made);
            return ptq_fail(err, PTQ_ERR_MEMORY, "cannot start %zu threads: %s; ask for fewer",
                            threads, strerror(failure));
        }
    }
    *pool = made;
    return PTQ_OK;
}

void ptq_pool_free(ptq_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    announce(pool);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 1; i < pool->size; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

size_t ptq_pool_size(const ptq_pool *pool)
{
    return pool ? pool->size : 1;
}

/* Called, and returns, with the lock held. */
static void await_tasks(ptq_pool *pool)
{
    if (pool->running)
        spin_for_change(pool);
    while (pool->running) {
        const double until = ptq_seconds() + poll_seconds;
        const struct timespec deadline = {(time_t)until, (long)(fmod(until, 1) * 1e9)};
        ptq_error seen_by_the_tasks;

        if (pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &deadline) == 0)
            continue;
        pthread_mutex_unlock(&pool->lock);
        ptq_pool_poll(pool, &seen_by_the_tasks);
        pthread_mutex_lock(&pool->lock);
    }
}

ptq_status ptq_pool_run(ptq_pool *pool, size_t count, ptq_task task, void *context, ptq_error *err)
{
    if (ptq_pool_size(pool) == 1 || count == 1) {
        for (size_t index = 0; index < count; index++)
            PTQ_TRY(run_task(pool, task, context, index, 0, err));
        return PTQ_OK;
    }

    pthread_mutex_lock(&pool->lock);
    pool->task = task;
    pool->context = context;
    pool->next = 0;
    pool->count = pool->failed_index = count;
    pool->status = PTQ_OK;
    pool->err = err;
    announce(pool);
    drain(pool, 0);
    await_tasks(pool);
    pthread_mutex_unlock(&pool->lock);
    return pool->status;
}
