/* usage: fail_each [--all] CONFIG OUTPUT [CONFIG OUTPUT]...
 *
 * Runs each job again and again, failing its first, second, nth allocation or write, or cancelling
 * it. Each run must say so and keep the earlier output, or else give the right one; and leave
 * nothing behind. A call that the same functions have made before is passed over, unless --all is
 * given. A config with "metric" in its name is run with one. */
#include "faults.h"

#include "base/files/mapping.h"
#include "base/files/output.h"
#include "base/hash.h"
#include "plan/weight_cache.h"

#include <ptq/ptq.h>

#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CALLS = 1 << 20, CALLERS = 7 };

static const char earlier[] = "the earlier output";

static struct {
    bool all;
    size_t calls, failing;  /* counted from 1 in each run */
    bool tried[MOST_CALLS]; /* by a hash of a call's callers */
    bool wanted[MOST_CALLS];
    size_t failed[FAULT_CANCEL + 1]; /* by kind */
    void *callers[CALLERS];
} plan;

/* These libraries use some of what malloc returns without a look. */
static bool is_unchecked(void *const *callers)
{
    static const char *const libraries[] = {"openblas", "libsndfile", "libsoxr"};
    Dl_info caller;

    for (size_t i = 0; i < CALLERS; i++)
        for (size_t j = 0; j < PTQ_COUNT(libraries) && dladdr(callers[i], &caller); j++)
            if (strstr(caller.dli_fname, libraries[j]))
                return true;
    return false;
}

/* libyaml 0.2 loses a new mapping when its list of nodes cannot grow. To suppress that leak would
 * also hide a document that we lost. */
static bool grows_a_yaml_list(void *const *callers)
{
    Dl_info caller;

    for (size_t i = 0; i < CALLERS && dladdr(callers[i], &caller); i++)
        if (caller.dli_sname && strcmp(caller.dli_sname, "yaml_stack_extend") == 0)
            return true;
    return false;
}

static bool survey(fault_kind kind)
{
    void *callers[CALLERS] = {0};
    uint64_t place = 0;

    (void)kind;
    backtrace(callers, CALLERS);
    for (size_t i = 0; i < CALLERS; i++)
        place = ptq_hash_pair(place, (uintptr_t)callers[i]);
    if (++plan.calls < MOST_CALLS)
        plan.wanted[plan.calls] = (plan.all || !plan.tried[place % MOST_CALLS]) &&
                                  !is_unchecked(callers) && !grows_a_yaml_list(callers);
    plan.tried[place % MOST_CALLS] = true;
    return false;
}

static bool strike(fault_kind kind)
{
    if (++plan.calls != plan.failing)
        return false;
    backtrace(plan.callers, CALLERS);
    plan.failed[kind]++;
    return true;
}

typedef struct outcome {
    ptq_status status;
    char message[1024];
} outcome;

static ptq_status score(void *user, const ptq_metric_input *input, ptq_metric_result *result)
{
    (void)user;
    result->value = access(input->file, R_OK) == 0 ? 1 : NAN;
    return PTQ_OK;
}

static ptq_status load_and_run(ptq_context *context, const char *path, ptq_config **config,
                               ptq_report **report)
{
    ptq_context_set_progress(context, faults_progress, NULL);
    PTQ_TRY(ptq_context_set_threads(context, 1));
    if (strstr(ptq_path_name(path), "metric"))
        PTQ_TRY(ptq_context_set_metric(context, score, NULL, PTQ_METRIC_FILE));
    PTQ_TRY(ptq_config_create(context, config));
    PTQ_TRY(ptq_config_load(context, *config, path));
    return ptq_run(context, *config, NULL, report);
}

/* A checkpoint's job keeps its finished layers on purpose, and the next run would skip them. */
static void remove_finished_layers(const char *config)
{
    char pattern[PATH_MAX];
    glob_t found;

    snprintf(pattern, sizeof pattern, "%.*sout/*.resume", (int)(ptq_path_name(config) - config),
             config);
    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        ptq_weight_cache_close(&(ptq_weight_cache){.folder = found.gl_pathv[i]}, false);
    globfree(&found);
}

static outcome run_job(const char *path, bool (*fails)(fault_kind))
{
    ptq_config *config = NULL;
    ptq_report *report = NULL;
    outcome result;

    plan.calls = 0;
    faults_set(fails);
    ptq_context *context = ptq_context_create();
    result.status = context ? load_and_run(context, path, &config, &report) : PTQ_ERR_MEMORY;
    faults_set(NULL);
    snprintf(result.message, sizeof result.message, "%s", ptq_context_error(context));
    ptq_report_free(report);
    ptq_config_free(config);
    ptq_context_free(context);
    remove_finished_layers(path);
    return result;
}

/* Reports come and go, as a job fails and can or cannot say so. */
static size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    size_t count = 0;

    if (!folder)
        return 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        count += !ptq_path_has_extension(entry->d_name, ".json") &&
                 !ptq_path_has_extension(entry->d_name, ".xml");
    closedir(folder);
    return count;
}

static bool holds(const char *path, const void *data, size_t size)
{
    ptq_bytes file = {0};
    ptq_error err;
    const bool same = ptq_file_map(path, PTQ_ERR_IO, &file, &err) == PTQ_OK && file.size == size &&
                      memcmp(file.data, data, size) == 0;

    ptq_file_unmap(&file);
    return same;
}

/* Removes it, since a job that cannot even read its config would leave it. */
static bool take_passing_report(const char *folder)
{
    static const char verdict[] = "\"passed\": true";
    char path[PATH_MAX + sizeof "/report.json"];
    ptq_bytes file = {0};
    ptq_error err;

    snprintf(path, sizeof path, "%s/report.json", folder);
    const bool passes = ptq_file_map(path, PTQ_ERR_IO, &file, &err) == PTQ_OK &&
                        memmem(file.data, file.size, verdict, strlen(verdict));
    ptq_file_unmap(&file);
    unlink(path);
    return passes;
}

/* What a run without faults leaves. */
typedef struct expectation {
    const char *config, *output;
    char folder[PATH_MAX];
    ptq_bytes content;
    size_t files, descriptors;
} expectation;

/* NULL for a run that went as it should. */
static const char *judge(const expectation *job, ptq_status status)
{
    if (status && status != PTQ_ERR_MEMORY && status != PTQ_ERR_IO && status != PTQ_ERR_CANCELLED)
        return "the input is blamed";
    if (status && !holds(job->output, earlier, sizeof earlier))
        return "the earlier output is gone";
    if (take_passing_report(job->folder) && status)
        return "the report says that it passed";
    if (!status && !holds(job->output, job->content.data, job->content.size))
        return "the output is wrong";
    if (count_entries(job->folder) != job->files)
        return "a file is left behind";
    return count_entries("/proc/self/fd") != job->descriptors ? "a file is left open" : NULL;
}

static ptq_status fail_each_call(expectation *job, size_t *faults, ptq_error *err)
{
    const size_t calls = PTQ_MIN(plan.calls, MOST_CALLS - 1);

    for (plan.failing = 1; plan.failing <= calls; plan.failing++) {
        if (!plan.wanted[plan.failing])
            continue;
        if (!holds(job->output, earlier, sizeof earlier))
            PTQ_TRY(ptq_file_replace(job->output, earlier, sizeof earlier, err));
        job->files = count_entries(job->folder);
        job->descriptors = count_entries("/proc/self/fd");

        const outcome result = run_job(job->config, strike);
        const char *fault =
            result.status && !*result.message ? "there is no message" : judge(job, result.status);
        if (fault) {
            fprintf(stderr, "%s, call %zu: %s (%s)\n", job->config, plan.failing, fault,
                    result.message);
            backtrace_symbols_fd(plan.callers, CALLERS, fileno(stderr));
            ++*faults;
        }
    }
    return PTQ_OK;
}

static ptq_status try_job(const char *config, const char *output, size_t *faults, ptq_error *err)
{
    expectation job = {.config = config, .output = output};

    /* A first run lets the other libraries set themselves up, which they do only once. */
    run_job(config, NULL);
    const outcome result = run_job(config, survey);
    if (result.status)
        return ptq_fail(err, result.status, "%s", result.message);
    snprintf(job.folder, sizeof job.folder, "%.*s.", (int)(ptq_path_name(output) - output), output);
    take_passing_report(job.folder);
    PTQ_TRY(ptq_file_map(output, PTQ_ERR_IO, &job.content, err));

    const ptq_status status = fail_each_call(&job, faults, err);
    ptq_file_unmap(&job.content);
    return status;
}

int main(int argc, char **argv)
{
    size_t faults = 0;
    ptq_error err;

    plan.all = argc > 1 && strcmp(argv[1], "--all") == 0;
    for (int i = 1 + plan.all; i + 1 < argc; i += 2)
        if (try_job(argv[i], argv[i + 1], &faults, &err)) {
            fprintf(stderr, "%s\n", err.message);
            return 2;
        }
    printf("%zu allocations, %zu writes, %zu cancellations\n", plan.failed[FAULT_MEMORY],
           plan.failed[FAULT_DISK], plan.failed[FAULT_CANCEL]);
    return faults > 0;
}
