#include "batch/matrix.h"

#include "base/files/output.h"
#include "config/load.h"

#include <string.h>

enum { MOST_JOBS = 4096 };

static bool is_section(const char *name)
{
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_allowed(key, false) && ptq_key_in_section(key, name))
            return true;
    return false;
}

/* A path goes by its name without the extension, and a mapping or a list by its number. */
static const char *label_of(const char *axis, const yaml_node_t *value, size_t index,
                            ptq_arena *arena)
{
    const ptq_key *key = ptq_key_find(axis, false);
    const char *text = ptq_yaml_text(value);

    if (!text)
        return ptq_arena_printf(arena, "%zu", index + 1);
    if (!key || key->kind != PTQ_KEY_PATH)
        return text;

    char *path = ptq_path_without_slash(text, arena);
    char *dot = path ? strrchr(ptq_path_name(path), '.') : NULL;
    if (dot && strcmp(path, text) == 0)
        *dot = 0;
    return path ? ptq_path_name(path) : NULL;
}

static ptq_status list_values(ptq_document *document, ptq_entry entry, ptq_entries *choices,
                              ptq_error *err)
{
    const yaml_node_item_t *items = entry.value->data.sequence.items.start;

    for (size_t i = 0; items + i < entry.value->data.sequence.items.top && i <= MOST_JOBS; i++) {
        const yaml_node_t *value = yaml_document_get_node(&document->yaml, items[i]);
        const char *label = label_of(entry.name, value, i, &document->arena);

        PTQ_TRY_MEMORY(label, err);
        PTQ_PUSH(*choices, &document->arena, err, (ptq_entry){label, value->start_mark, value});
    }
    return PTQ_OK;
}

static ptq_status add_axis(ptq_job_matrix *matrix, ptq_entry entry, ptq_error *err)
{
    ptq_document *document = &matrix->document;
    ptq_axis axis = {entry.name, .sets_key = entry.value->type == YAML_SEQUENCE_NODE};
    const ptq_key *key;

    if (axis.sets_key) {
        PTQ_TRY(ptq_document_locate(
            document, entry.mark, ptq_setting_key(&(ptq_setting){0}, entry.name, &key, err), err));
        PTQ_TRY(list_values(document, entry, &axis.choices, err));
    } else if (entry.value->type == YAML_MAPPING_NODE) {
        PTQ_TRY(ptq_document_entries(document, entry.value, &axis.choices, err));
    }
    matrix->job_count *= axis.choices.count;
    if (!matrix->job_count)
        return ptq_document_fail(
            document, entry.mark, err,
            "the matrix has no choices for '%s'; give it a list such as [a, b]", entry.name);
    if (matrix->job_count > MOST_JOBS)
        return ptq_document_fail(document, entry.mark, err,
                                 "the matrix makes more than %d jobs; split it", MOST_JOBS);
    PTQ_PUSH(matrix->axes, &document->arena, err, axis);
    return PTQ_OK;
}

/* Sections nest as in the rest of the config, so `weights: {type: [...]}` is `weights.type`. */
static ptq_status add_axes(ptq_job_matrix *matrix, ptq_entry section, ptq_error *err)
{
    ptq_document *document = &matrix->document;
    ptq_entries entries = {0};

    if (section.value->type == YAML_MAPPING_NODE)
        PTQ_TRY(ptq_document_entries(document, section.value, &entries, err));
    if (!entries.count)
        return ptq_document_fail(
            document, section.mark, err,
            "the matrix takes keys with lists, such as model: [a.onnx, b.onnx]");
    for (size_t i = 0; i < entries.count; i++) {
        ptq_entry entry = entries.items[i];

        entry.name = ptq_arena_printf(&document->arena, "%s%s%s", section.name,
                                      *section.name ? "." : "", entry.name);
        PTQ_TRY_MEMORY(entry.name, err);
        PTQ_TRY(entry.value->type == YAML_MAPPING_NODE && *entry.name && is_section(entry.name)
                    ? add_axes(matrix, entry, err)
                    : add_axis(matrix, entry, err));
    }
    return PTQ_OK;
}

ptq_status ptq_matrix_parse(ptq_job_matrix *matrix, ptq_bytes text, ptq_error *err)
{
    ptq_document *document = &matrix->document;
    ptq_entries entries;

    matrix->job_count = 1;
    PTQ_TRY(ptq_document_parse(document, text, err));

    const yaml_node_t *root = yaml_document_get_root_node(&document->yaml);
    if (!root || root->type != YAML_MAPPING_NODE)
        return PTQ_OK; /* reading its one job will say what is wrong */
    PTQ_TRY(ptq_document_entries(document, root, &entries, err));
    for (size_t i = 0; i < entries.count; i++)
        if (strcmp(entries.items[i].name, "matrix") == 0) {
            document->matrix = entries.items[i].value;
            return add_axes(matrix, (ptq_entry){"", entries.items[i].mark, document->matrix}, err);
        }
    return PTQ_OK;
}

static ptq_entry choice_of(const ptq_job_matrix *matrix, size_t job, size_t axis)
{
    const ptq_entries *choices = &matrix->axes.items[axis].choices;

    for (size_t later = axis + 1; later < matrix->axes.count; later++)
        job /= matrix->axes.items[later].choices.count;
    return choices->items[job % choices->count];
}

bool ptq_matrix_has_axis(const ptq_job_matrix *matrix, const char *name)
{
    for (size_t axis = 0; axis < matrix->axes.count; axis++)
        if (strcmp(matrix->axes.items[axis].name, name) == 0)
            return true;
    return false;
}

const char *ptq_matrix_job_labels(const ptq_job_matrix *matrix, size_t job, ptq_arena *arena)
{
    const char *labels = "";

    for (size_t axis = 0; labels && axis < matrix->axes.count; axis++)
        labels = ptq_arena_printf(arena, "%s%s%s", labels, axis ? ", " : "",
                                  choice_of(matrix, job, axis).name);
    return labels;
}

/* The axis whose name `text` starts with, in braces; past the last where there is none. */
static size_t placeholder_at(const ptq_job_matrix *matrix, const char *text)
{
    size_t axis = 0;

    for (; axis < matrix->axes.count; axis++) {
        const char *name = matrix->axes.items[axis].name;

        if (*text == '{' && strncmp(text + 1, name, strlen(name)) == 0 &&
            text[1 + strlen(name)] == '}')
            break;
    }
    return axis;
}

static const char *fill_placeholders(const ptq_job_matrix *matrix, size_t job, const char *path,
                                     ptq_arena *arena)
{
    ptq_buffer filled = {0};

    for (; *path; path++) {
        const size_t axis = placeholder_at(matrix, path);

        if (axis == matrix->axes.count) {
            ptq_buffer_append(&filled, path, 1);
            continue;
        }
        ptq_buffer_printf(&filled, "%s", choice_of(matrix, job, axis).name);
        path += strlen(matrix->axes.items[axis].name) + 1;
    }
    const char *copy = filled.failed ? NULL : ptq_arena_text(arena, filled.data, filled.size);
    ptq_buffer_free(&filled);
    return copy;
}

static ptq_entry entry_of(const ptq_job_matrix *matrix, size_t job, size_t axis)
{
    ptq_entry choice = choice_of(matrix, job, axis);

    choice.name = matrix->axes.items[axis].sets_key ? matrix->axes.items[axis].name : "";
    return choice;
}

static ptq_status read_job(ptq_job_matrix *matrix, size_t job, const ptq_setting *setting,
                           ptq_error *err)
{
    PTQ_TRY(ptq_config_read_root(&matrix->document, setting, NULL, err));
    for (size_t axis = 0; axis < matrix->axes.count; axis++)
        PTQ_TRY(
            ptq_config_read_entry(&matrix->document, setting, entry_of(matrix, job, axis), err));
    return PTQ_OK;
}

/* Reads each key by itself, and passes over those that are wrong. False where a mapping could not
 * be listed, so that keys are unknown. */
static bool salvage(ptq_document *document, const ptq_setting *setting, ptq_entry entry)
{
    const ptq_key *key = NULL;
    ptq_entries entries;
    ptq_error ignored;

    if (*entry.name && ptq_setting_key(setting, entry.name, &key, &ignored) != PTQ_OK)
        return true;
    if (key || entry.value->type != YAML_MAPPING_NODE)
        return ptq_config_read_entry(document, setting, entry, &ignored) != PTQ_ERR_MEMORY;
    if (ptq_document_entries(document, entry.value, &entries, &ignored) != PTQ_OK)
        return false;
    for (size_t i = 0; i < entries.count; i++) {
        ptq_entry inner = entries.items[i];

        if (!*inner.name)
            continue;
        inner.name = ptq_arena_printf(&document->arena, "%s%s%s", entry.name,
                                      *entry.name ? "." : "", inner.name);
        if (!inner.name || !salvage(document, setting, inner))
            return false;
    }
    return true;
}

/* No report may be written while an input is unknown, since it might be that input. */
static void salvage_job(ptq_job_matrix *matrix, size_t job, const ptq_setting *setting)
{
    ptq_document *document = &matrix->document;
    const yaml_node_t *root = yaml_document_get_root_node(&document->yaml);

    document->visits = 0;
    bool whole = root && salvage(document, setting, (ptq_entry){"", root->start_mark, root});
    for (size_t axis = 0; whole && axis < matrix->axes.count; axis++)
        whole = salvage(document, setting, entry_of(matrix, job, axis));
    if (!whole)
        ptq_setting_reset(setting, "report");
}

static ptq_status start_job(const ptq_job_matrix *matrix, ptq_options *options,
                            ptq_setting *setting, ptq_error *err)
{
    const char *source = matrix->source ? matrix->source : "";

    *setting =
        (ptq_setting){options, .folder = ptq_arena_text(&options->arena, source,
                                                        (size_t)(ptq_path_name(source) - source))};
    options->source = ptq_arena_printf(&options->arena, "%s", matrix->document.origin);
    return setting->folder && options->source ? PTQ_OK : ptq_no_memory(err);
}

ptq_status ptq_matrix_job_options(ptq_job_matrix *matrix, size_t job, ptq_options *options,
                                  ptq_error *err)
{
    ptq_setting setting;

    PTQ_TRY(start_job(matrix, options, &setting, err));

    const ptq_status status = read_job(matrix, job, &setting, err);
    if (status != PTQ_OK)
        salvage_job(matrix, job, &setting);
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        const char *path = ptq_key_path(key, options);

        if (!path)
            continue;
        PTQ_TRY_MEMORY(path = fill_placeholders(matrix, job, path, &options->arena), err);
        ptq_key_set_path(key, options, path);
    }
    return status;
}

ptq_status ptq_matrix_broken_options(ptq_job_matrix *matrix, ptq_options *options, ptq_error *err)
{
    ptq_setting setting;

    PTQ_TRY(start_job(matrix, options, &setting, err));
    if (!matrix->document.matrix) /* the fault is in the YAML itself */
        return PTQ_OK;
    matrix->axes.count = 0;
    salvage_job(matrix, 0, &setting);
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        const char *path = ptq_key_path(key, options);

        if (path && strchr(path, '{')) /* a placeholder that nothing fills */
            ptq_key_set_path(key, options, NULL);
    }
    return PTQ_OK;
}
