#include "job/guard.h"

#include "base/files/memory_file.h"
#include "base/files/output.h"
#include "config/fingerprint.h"
#include "data/annotations/annotations.h"
#include "data/folder.h"
#include "data/samples.h"
#include "formats/gguf/parts.h"
#include "formats/model.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

typedef enum claim_kind {
    READS_FILE,
    READS_MODEL,
    READS_PART_OF_MODEL,
    READS_SAMPLES,
    READS_LABELS,
    WRITES_FILE,
    WRITES_FOLDER,    /* whole, with all that it holds */
    REPLACES_CONTENT, /* a file in such a folder */
    WRITES_REPORT,
    SHARES_REPORT,
} claim_kind;

typedef struct ptq_claim {
    const ptq_options *job;
    const char *job_name;
    claim_kind kind;
    const char *path;
    const char *role;               /* of what is written, for messages */
    struct place *place;            /* of what is written */
    const struct ptq_claim *folder; /* a folder that is written whole, and would hold this */
} claim;

/* A file, however it is named. */
typedef struct place {
    const claim *writer;        /* the first */
    claim reader, other_reader; /* of two jobs; without a path where there is none */
    bool contested;             /* two claims that cannot share it write it */
    bool holds_output;
} place;

bool ptq_key_is_shared(const ptq_key *key)
{
    return strcmp(key->name, "report.junit") == 0 || strcmp(key->name, "report.markdown") == 0;
}

const char *ptq_rejected_path(const char *output, bool is_folder, ptq_arena *arena)
{
    const char *dot = is_folder ? NULL : strrchr(ptq_path_name(output), '.');

    return ptq_arena_printf(arena, "%.*s.rejected%s",
                            (int)(dot ? (size_t)(dot - output) : strlen(output)), output,
                            dot ? dot : "");
}

const char *ptq_resume_path(const char *output, ptq_arena *arena)
{
    output = ptq_path_without_slash(output, arena);
    return output ? ptq_arena_printf(arena, "%s.resume", output) : NULL;
}

static ptq_status add_read(ptq_guard *guard, claim job, claim_kind kind, const char *path,
                           ptq_error *err)
{
    if (path && !ptq_path_in_memory(path))
        PTQ_PUSH(guard->reads, &guard->arena, err,
                 (claim){job.job, job.job_name, kind, .path = path});
    return PTQ_OK;
}

/* A NULL path is a failed allocation. */
static ptq_status add_write(ptq_guard *guard, claim job, claim_kind kind, const char *path,
                            const char *role, ptq_error *err)
{
    PTQ_TRY_MEMORY(path, err);
    PTQ_PUSH(guard->writes, &guard->arena, err,
             (claim){job.job, job.job_name, kind, path, .role = role});
    return PTQ_OK;
}

static ptq_status add_inputs(ptq_guard *guard, claim job, ptq_error *err)
{
    const ptq_options *options = job.job;

    PTQ_TRY(add_read(guard, job, READS_FILE, options->source, err));
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        const char *path = ptq_key_path(key, options);
        const bool is_data = path == options->calibration.data || path == options->check.data;

        if (!ptq_key_is_written(key))
            PTQ_TRY(add_read(guard, job,
                             path == options->model        ? READS_MODEL
                             : is_data                     ? READS_SAMPLES
                             : key->kind == PTQ_KEY_LABELS ? READS_LABELS
                                                           : READS_FILE,
                             path, err));
    }
    return PTQ_OK;
}

static bool can_miss(const ptq_options *options)
{
    const ptq_options defaults = ptq_options_default();
    ptq_digest given = {0}, none = {0};

    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_in_section(key, "check.require") || ptq_key_in_section(key, "check.baseline")) {
            ptq_key_digest(key, options, &given);
            ptq_key_digest(key, &defaults, &none);
        }
    return !ptq_digest_equal(given, none);
}

/* A model that is too large for one file names its external data after itself. */
static ptq_status add_model_file(ptq_guard *guard, claim job, const char *path, const char *role,
                                 ptq_error *err)
{
    PTQ_TRY(add_write(guard, job, WRITES_FILE, path, role, err));
    return add_write(guard, job, WRITES_FILE, ptq_arena_printf(&guard->arena, "%s.data", path),
                     "the output's external data", err);
}

static ptq_status add_folder(ptq_guard *guard, claim job, const char *path, const char *role,
                             ptq_error *err)
{
    ptq_folder inside = {0};

    PTQ_TRY(add_write(guard, job, WRITES_FOLDER, path, role, err));
    if (ptq_is_folder(path) &&
        ptq_folder_list(path, false, &guard->arena, &inside, err) == PTQ_ERR_MEMORY)
        return PTQ_ERR_MEMORY;
    for (size_t i = 0; i < inside.files.count; i++)
        PTQ_TRY(add_write(guard, job, REPLACES_CONTENT, inside.files.items[i], role, err));
    return PTQ_OK;
}

static ptq_status add_later_parts(ptq_guard *guard, claim job, const char *output, ptq_error *err)
{
    const ptq_gguf_part part = ptq_gguf_part_of(output);

    for (size_t number = 2; part.number == 1 && number <= part.count; number++)
        PTQ_TRY(add_write(guard, job, WRITES_FILE,
                          ptq_gguf_part_path(output, number, &guard->arena), "a part of the output",
                          err));
    return PTQ_OK;
}

static ptq_status add_output(ptq_guard *guard, claim job, ptq_error *err)
{
    static const char role[] = "the rejected file";
    /* That becomes a folder or a file, and which is not known before it is read. */
    const bool from_checkpoint = job.job->model && ptq_is_folder(job.job->model);
    const char *output = ptq_path_without_slash(job.job->output, &guard->arena);

    PTQ_TRY_MEMORY(output, err);
    PTQ_TRY((from_checkpoint ? add_folder : add_model_file)(guard, job, output, "the output", err));
    PTQ_TRY(add_later_parts(guard, job, output, err));
    PTQ_TRY(
        add_folder(guard, job, ptq_resume_path(output, &guard->arena), "the resume folder", err));
    if (!can_miss(job.job))
        return PTQ_OK;

    const char *file = ptq_rejected_path(output, false, &guard->arena);
    const char *folder = ptq_rejected_path(output, true, &guard->arena);
    PTQ_TRY_MEMORY(file && folder, err);
    if (!from_checkpoint)
        return add_model_file(guard, job, file, role, err);
    PTQ_TRY(add_folder(guard, job, folder, role, err));
    return strcmp(file, folder) == 0 ? PTQ_OK : add_write(guard, job, WRITES_FILE, file, role, err);
}

ptq_status ptq_guard_add_job(ptq_guard *guard, const char *name, const ptq_options *options,
                             bool only_checks, ptq_error *err)
{
    const claim job = {.job = options, .job_name = name};

    PTQ_TRY(add_inputs(guard, job, err));
    if (only_checks)
        PTQ_TRY(add_read(guard, job, READS_MODEL, options->output, err));
    else if (options->output && !ptq_path_in_memory(options->output))
        PTQ_TRY(add_output(guard, job, err));
    if (!only_checks && options->c_array)
        PTQ_TRY(add_write(guard, job, WRITES_FILE, options->c_array, "c_array", err));
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_in_section(key, "report") && ptq_key_path(key, options))
            PTQ_TRY(add_write(guard, job, ptq_key_is_shared(key) ? SHARES_REPORT : WRITES_REPORT,
                              ptq_key_path(key, options), key->name, err));
    return PTQ_OK;
}

static bool collide(const claim *a, const claim *b)
{
    const bool shared = a->kind == SHARES_REPORT && a->role == b->role;

    return a != b && !shared && a->kind != REPLACES_CONTENT && b->kind != REPLACES_CONTENT;
}

static ptq_status place_write(ptq_guard *guard, claim *write, bool *exists, ptq_error *err)
{
    const ptq_file_identity identity = ptq_path_identity(write->path);
    place *at = ptq_names_get(&guard->by_identity, identity.text);

    if (!at) {
        const char *name = ptq_arena_printf(&guard->arena, "%s", identity.text);

        PTQ_TRY_MEMORY(name, err);
        PTQ_NEW(at, &guard->arena, 1, err);
        PTQ_TRY(ptq_names_set(&guard->by_identity, &guard->arena, name, at, err));
    }
    if (!at->writer || at->writer->kind == REPLACES_CONTENT)
        at->writer = write;
    at->contested |= collide(at->writer, write);
    at->holds_output |= write->kind == WRITES_FILE || write->kind == WRITES_FOLDER;
    write->place = at;
    *exists |= identity.exists;
    return ptq_names_set(&guard->by_path, &guard->arena, write->path, at, err);
}

static ptq_status find_folder_around(ptq_guard *guard, claim *write, ptq_error *err)
{
    const char *resolved = ptq_path_resolve(write->path, &guard->arena);
    char *path = resolved ? ptq_arena_printf(&guard->arena, "%s", resolved) : NULL;

    PTQ_TRY_MEMORY(path, err);
    for (char *slash = strrchr(path, '/'); slash && slash > path; slash = strrchr(path, '/')) {
        *slash = 0;
        const place *above = ptq_names_get(&guard->by_identity, ptq_path_identity(path).text);

        if (above && above->writer->kind == WRITES_FOLDER) {
            write->folder = above->writer;
            write->place->contested = true;
        }
    }
    return PTQ_OK;
}

static void place_read(const ptq_guard *guard, claim read)
{
    place *at = ptq_names_get(&guard->by_identity, ptq_path_identity(read.path).text);

    if (at && !at->reader.path)
        at->reader = read;
    else if (at && at->reader.job != read.job)
        at->other_reader = read;
}

/* A model or a folder that cannot be read is for its job to report. */
static ptq_status place_files_of(ptq_guard *guard, claim read, ptq_error *err)
{
    const bool of_model = read.kind == READS_MODEL;
    const char *name = ptq_arena_printf(
        &guard->arena, "%d %d %d %d %s", read.kind, !read.job->text.tokenizer,
        ptq_images_given(&read.job->images), ptq_audio_given(&read.job->audio), read.path);
    const ptq_samples_spec spec = ptq_samples_spec_for(read.job, read.path, NULL);
    ptq_paths files = {0};

    PTQ_TRY_MEMORY(name, err);
    if (ptq_names_get(&guard->listed, name))
        return PTQ_OK;
    PTQ_TRY(ptq_names_set(&guard->listed, &guard->arena, name, guard, err));

    const ptq_status status = of_model ? ptq_model_list_files(read.path, &guard->arena, &files, err)
                              : read.kind == READS_LABELS
                                  ? ptq_yolo_list_files(read.path, &guard->arena, &files, err)
                                  : ptq_samples_list_files(&spec, &guard->arena, &files, err);
    if (status == PTQ_ERR_MEMORY || status == PTQ_ERR_IO)
        return status;
    read.kind = of_model ? READS_PART_OF_MODEL : READS_FILE;
    for (size_t i = 0; i < files.count; i++) {
        read.path = files.items[i];
        place_read(guard, read);
    }
    return PTQ_OK;
}

ptq_status ptq_guard_survey(ptq_guard *guard, ptq_error *err)
{
    bool replaces = false, writes_folders = false;

    for (size_t i = 0; i < guard->writes.count; i++) {
        PTQ_TRY(place_write(guard, &guard->writes.items[i], &replaces, err));
        writes_folders |= guard->writes.items[i].kind == WRITES_FOLDER;
    }
    for (size_t i = 0; writes_folders && i < guard->writes.count; i++)
        if (guard->writes.items[i].kind != REPLACES_CONTENT)
            PTQ_TRY(find_folder_around(guard, &guard->writes.items[i], err));
    for (size_t i = 0; i < guard->reads.count; i++)
        place_read(guard, guard->reads.items[i]);
    /* The files that a model or a folder leads to exist, so new files cannot be among them. */
    for (size_t i = 0; replaces && i < guard->reads.count; i++)
        if (guard->reads.items[i].kind != READS_FILE)
            PTQ_TRY(place_files_of(guard, guard->reads.items[i], err));
    guard->surveyed = true;
    return PTQ_OK;
}

static ptq_status refuse_reader(const claim *write, const claim *read, ptq_error *err)
{
    const char *model = read->path == read->job->model ? "the model " : "";

    if (read->job != write->job)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s writes %s, which %s reads; have it write elsewhere", write->job_name,
                        write->path, read->job_name);
    if (read->kind == READS_PART_OF_MODEL)
        model = read->job->model && ptq_is_folder(read->job->model) ? "the model's file "
                                                                    : "the model's external data ";
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: %s would overwrite %s%s, which is an input; choose another path",
                    write->job_name, write->role, model, read->path);
}

static ptq_status refuse_writer(const claim *write, const claim *first, ptq_error *err)
{
    if (first->job != write->job)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s and %s both write %s; give each job its own path, in a matrix with "
                        "placeholders such as {model}",
                        first->job_name, write->job_name, write->path);
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: %s is %s too, so one would overwrite the other at %s; choose another path",
                    write->job_name, write->role, first->role, write->path);
}

/* It is the batch that writes a shared report, and not the job. */
static bool matters(const claim *write, const claim *other, bool within_jobs)
{
    return within_jobs || write->job != other->job || write->kind == SHARES_REPORT ||
           other->kind == SHARES_REPORT;
}

static ptq_status check_write(const claim *write, bool within_jobs, ptq_error *err)
{
    const place *at = write->place;

    if (at->reader.path && matters(write, &at->reader, within_jobs))
        return refuse_reader(write, &at->reader, err);
    if (at->other_reader.path)
        return refuse_reader(write, &at->other_reader, err);
    if (collide(at->writer, write) && matters(write, at->writer, within_jobs))
        return refuse_writer(write, at->writer, err);
    if (write->folder && matters(write, write->folder, within_jobs))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: %s is inside %s, which %s replaces whole; choose another path",
                        write->job_name, write->path, write->folder->path, write->folder->job_name);
    return PTQ_OK;
}

static ptq_status check(const ptq_guard *guard, bool within_jobs, ptq_error *err)
{
    for (size_t i = 0; i < guard->writes.count; i++)
        PTQ_TRY(check_write(&guard->writes.items[i], within_jobs, err));
    return PTQ_OK;
}

ptq_status ptq_guard_check(const ptq_guard *guard, ptq_error *err)
{
    return check(guard, true, err);
}

ptq_status ptq_guard_check_between_jobs(const ptq_guard *guard, ptq_error *err)
{
    return check(guard, false, err);
}

static bool is_binary(const char *path)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    uint8_t start[4096];

    if (file < 0)
        return false;
    const ssize_t size = pread(file, start, sizeof start, 0);
    close(file);
    for (ssize_t i = 0; i < size; i++)
        if (start[i] < '\t')
            return true;
    return false;
}

/* A broken config or model may not name all its files, but a binary file is no earlier report. */
ptq_access ptq_guard_access(const ptq_guard *guard, const char *report)
{
    const place *at = report && guard->surveyed ? ptq_names_get(&guard->by_path, report) : NULL;

    if (!at || at->reader.path || at->holds_output || is_binary(report))
        return PTQ_MAY_NOTHING;
    return at->contested ? PTQ_MAY_REMOVE : PTQ_MAY_WRITE;
}

static ptq_status sweep_once(const char *folder, ptq_names *swept, ptq_arena *arena, ptq_error *err)
{
    PTQ_TRY_MEMORY(folder, err);
    if (ptq_names_get(swept, folder))
        return PTQ_OK;
    ptq_staging_sweep(folder);
    return ptq_names_set(swept, arena, folder, swept, err);
}

ptq_status ptq_guard_sweep(const ptq_guard *guard, ptq_names *swept, ptq_arena *arena,
                           ptq_error *err)
{
    for (size_t i = 0; i < guard->writes.count; i++) {
        const claim *write = &guard->writes.items[i];
        const int length = (int)(ptq_path_name(write->path) - write->path);

        PTQ_TRY(
            sweep_once(ptq_arena_printf(arena, "%.*s.", length, write->path), swept, arena, err));
        if (write->kind == WRITES_FOLDER) /* a copy, since `swept` outlives the guard */
            PTQ_TRY(sweep_once(ptq_arena_printf(arena, "%s", write->path), swept, arena, err));
    }
    return PTQ_OK;
}

static ptq_status guard_command(ptq_guard *guard, const ptq_command *command, ptq_error *err)
{
    const ptq_options *options = command->options;
    const claim job = {.job = options,
                       .job_name = options->source ? options->source : command->output};
    ptq_names swept = {0};

    PTQ_TRY(add_inputs(guard, job, err));
    for (size_t i = 0; i < command->input_count; i++)
        PTQ_TRY(add_read(guard, job, READS_SAMPLES, command->inputs[i], err));
    PTQ_TRY(add_write(guard, job, WRITES_FILE, command->output, "the output", err));
    PTQ_TRY(ptq_guard_survey(guard, err));
    PTQ_TRY(ptq_guard_check(guard, err));
    return command->dry_run ? PTQ_OK : ptq_guard_sweep(guard, &swept, &guard->arena, err);
}

ptq_status ptq_guard_command(const ptq_command *command, ptq_error *err)
{
    ptq_guard guard = {0};
    const ptq_status status = guard_command(&guard, command, err);

    ptq_arena_free(&guard.arena);
    return status;
}
