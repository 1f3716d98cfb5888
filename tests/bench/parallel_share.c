/* Prints how each job that it is given would use 32 threads. The linker sends the pool's calls
 * here: the job divides its work for that many, and its tasks are run and timed one at a time. */
#include "config/load.h"
#include "job/job.h"

#include <stdio.h>
#include <time.h>

enum { THREADS = 32 };

/* CPU seconds. */
static struct tally {
    double parallel; /* in sections of two tasks or more */
    double wide;     /* in those with a task for each thread */
    double elapsed;  /* that the parallel sections would take */
} tally;

static double cpu_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

size_t pool_size(const ptq_pool *pool) __asm__("__wrap_ptq_pool_size");
ptq_status pool_run(ptq_pool *pool, size_t count, ptq_task task, void *context,
                    ptq_error *err) __asm__("__wrap_ptq_pool_run");

size_t pool_size(const ptq_pool *pool)
{
    return pool ? THREADS : 1;
}

/* Each task goes to the thread that would be free first. */
ptq_status pool_run(ptq_pool *pool, size_t count, ptq_task task, void *context, ptq_error *err)
{
    const bool is_parallel = pool && count > 1;
    double busy[THREADS] = {0}, total = 0, longest = 0, last = is_parallel ? cpu_seconds() : 0;

    for (size_t index = 0; index < count; index++) {
        size_t next = 0;

        PTQ_TRY(task(context, index, 0, err));
        if (!is_parallel)
            continue;

        const double seconds = cpu_seconds() - last;
        for (size_t thread = 1; thread < THREADS; thread++)
            next = busy[thread] < busy[next] ? thread : next;
        busy[next] += seconds;
        longest = PTQ_MAX(longest, busy[next]);
        total += seconds;
        last += seconds;
    }
    tally.parallel += total;
    tally.wide += count >= THREADS ? total : 0;
    tally.elapsed += longest;
    return PTQ_OK;
}

static ptq_status measure(const ptq_engine *engine, const ptq_options *options, ptq_error *err)
{
    const double started = cpu_seconds();
    ptq_report report = {0};

    tally = (struct tally){0};

    const ptq_status status = ptq_job_quantize(engine, options, false, &report, err);
    const double all = cpu_seconds() - started;
    ptq_arena_free(&report.arena);
    if (status == PTQ_OK)
        printf("%s: %.2f s, %.1f%% parallel, %.1f%% with %d tasks or more, %.1f times as fast\n",
               options->source, all, 100 * tally.parallel / all, 100 * tally.wide / all, THREADS,
               all / (all - tally.parallel + tally.elapsed));
    return status;
}

int main(int argc, char **argv)
{
    ptq_engine engine = {.kernels = ptq_kernels_for(PTQ_ISA_COUNT)};
    ptq_error err;
    ptq_status status = ptq_pool_create(1, &engine.pool, &err);

    for (int i = 1; i < argc && status == PTQ_OK; i++) {
        ptq_options options = ptq_options_default();

        status = ptq_options_load(&options, argv[i], &err);
        if (status == PTQ_OK)
            status = measure(&engine, &options, &err);
        ptq_options_free(&options);
    }
    ptq_pool_free(engine.pool);
    if (status != PTQ_OK)
        fprintf(stderr, "%s\n", err.message);
    return status != PTQ_OK;
}
