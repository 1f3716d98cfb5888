#include "config/load.h"

#include "base/files/mapping.h"
#include "base/files/output.h"
#include "base/limits.h"
#include "config/numbers.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

static ptq_status read_value(ptq_document *document, const ptq_setting *setting, ptq_entry entry,
                             ptq_error *err);

static const char *unquoted_text(const yaml_node_t *node)
{
    const char *text = ptq_yaml_text(node);

    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE ? text : NULL;
}

static bool is_null(const yaml_node_t *node)
{
    const char *text = unquoted_text(node);

    return text && (strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

static bool is_blank(const yaml_node_t *node)
{
    const char *text = unquoted_text(node);

    return text && !*text;
}

static ptq_status wrong_type(ptq_document *document, const ptq_setting *setting, ptq_entry entry,
                             ptq_error *err)
{
    const char *found = ptq_yaml_text(entry.value) ? "a single value" : "a zero byte";

    if (entry.value->type != YAML_SCALAR_NODE)
        found = entry.value->type == YAML_MAPPING_NODE ? "a mapping" : "a list";
    return ptq_document_locate(document, entry.mark,
                               ptq_setting_refuse(setting, entry.name, found, err), err);
}

static ptq_status read_section(ptq_document *document, const ptq_setting *setting,
                               ptq_entry section, ptq_error *err)
{
    ptq_entries entries;

    if (is_blank(section.value))
        return PTQ_OK;
    if (section.value->type != YAML_MAPPING_NODE)
        return wrong_type(document, setting, section, err);
    PTQ_TRY(ptq_document_entries(document, section.value, &entries, err));
    for (size_t i = 0; i < entries.count; i++) {
        ptq_entry entry = entries.items[i];

        if (!*section.name && !setting->rule && strcmp(entry.name, "matrix") == 0) {
            if (entry.value == document->matrix)
                continue;
            return ptq_document_fail(document, entry.mark, err,
                                     "a matrix makes several jobs, so it belongs at the top of a "
                                     "config for 'quantize run', 'quantize check' or a batch");
        }
        /* With two spellings, a key could be given twice unnoticed. */
        if (strchr(entry.name, '.'))
            return ptq_document_locate(
                document, entry.mark,
                ptq_fail(err, PTQ_ERR_CONFIG, "unknown key '%s'; in YAML, write a.b as a: {b: ...}",
                         entry.name),
                err);
        entry.name = ptq_arena_printf(&document->arena, "%s%s%s", section.name,
                                      *section.name ? "." : "", entry.name);
        PTQ_TRY_MEMORY(entry.name, err);
        PTQ_TRY(read_value(document, setting, entry, err));
    }
    return PTQ_OK;
}

static ptq_status read_rule(ptq_document *document, const ptq_setting *outer,
                            const yaml_node_t *node, ptq_error *err)
{
    ptq_options *options = outer->options;
    ptq_rule rule = {.place = ptq_document_place(document, node->start_mark, &options->arena)};
    const ptq_setting setting = {options, &rule, .folder = outer->folder};

    PTQ_TRY_MEMORY(rule.place, err);
    PTQ_TRY(read_section(document, &setting, (ptq_entry){"", node->start_mark, node}, err));
    if (!rule.given)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the rule changes nothing; give it 'weights' or 'activations'",
                        rule.place);
    PTQ_PUSH(options->rules, &options->arena, err, rule);
    return PTQ_OK;
}

static ptq_status read_rules(ptq_document *document, const ptq_setting *setting, ptq_entry rules,
                             ptq_error *err)
{
    if (is_blank(rules.value))
        return PTQ_OK;
    if (rules.value->type != YAML_SEQUENCE_NODE)
        return wrong_type(document, setting, rules, err);
    ptq_setting_reset(setting, rules.name);
    for (const yaml_node_item_t *item = rules.value->data.sequence.items.start;
         item < rules.value->data.sequence.items.top; item++)
        PTQ_TRY(read_rule(document, setting, yaml_document_get_node(&document->yaml, *item), err));
    return PTQ_OK;
}

/* As the text "[1, 2]", which is how the setters take a list. */
static ptq_status read_list(ptq_document *document, const ptq_setting *setting, const ptq_key *key,
                            ptq_entry entry, ptq_error *err)
{
    enum { MOST_SHOWN = 16 }; /* more than any key takes */
    const yaml_node_item_t *items = entry.value->data.sequence.items.start;
    const size_t count = (size_t)(entry.value->data.sequence.items.top - items);
    ptq_buffer text = {0};

    ptq_buffer_printf(&text, "[");
    for (size_t i = 0; i < PTQ_MIN(count, MOST_SHOWN); i++) {
        const char *item = ptq_yaml_text(yaml_document_get_node(&document->yaml, items[i]));

        ptq_buffer_printf(&text, "%s%s", i ? ", " : "", item && *item ? item : "?");
    }
    ptq_buffer_printf(&text, "]");

    const ptq_status status =
        text.failed ? ptq_no_memory(err) : ptq_setting_parse(setting, key, text.data, err);
    ptq_buffer_free(&text);
    return ptq_document_locate(document, entry.mark, status, err);
}

/* The entry's name is the pair's own. */
static ptq_status read_pair(ptq_document *document, const ptq_setting *setting, const ptq_key *key,
                            ptq_entry entry, ptq_error *err)
{
    ptq_arena *arena = &setting->options->arena;
    ptq_name_pairs *pairs = (ptq_name_pairs *)((char *)setting->options + key->offset);
    const char *text = ptq_yaml_text(entry.value);

    if (!text)
        return wrong_type(document, setting, (ptq_entry){key->name, entry.mark, entry.value}, err);

    const ptq_name_pair pair = {ptq_arena_printf(arena, "%s", entry.name),
                                ptq_arena_printf(arena, "%s", text)};
    PTQ_TRY_MEMORY(pair.name && pair.value, err);
    PTQ_PUSH(*pairs, arena, err, pair);
    return PTQ_OK;
}

static ptq_status read_constant_number(ptq_document *document, const yaml_node_t *node,
                                       ptq_constant_input *constant, ptq_arena *arena,
                                       ptq_error *err)
{
    static const ptq_key any_number = {.kind = PTQ_KEY_REAL, .min = -DBL_MAX, .max = DBL_MAX};
    const char *text = ptq_yaml_text(node);
    double number = NAN;

    if (text && (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0))
        number = strcasecmp(text, "true") == 0;
    else if (text)
        PTQ_TRY(ptq_number_read(&any_number, text, strlen(text), &number, err));
    if (isnan(number))
        return ptq_document_locate(
            document, node->start_mark,
            ptq_fail(err, PTQ_ERR_CONFIG,
                     "calibration.constants: input '%s' takes a number, true or false, or a flat "
                     "list of them, such as 16000 or [1, 0.5]",
                     constant->name),
            err);
    if (constant->numbers.count == PTQ_MOST_CONSTANT_NUMBERS)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: calibration.constants: input '%s' has more than %d numbers; save them "
                        "with the data",
                        constant->place, constant->name, PTQ_MOST_CONSTANT_NUMBERS);
    PTQ_PUSH(constant->numbers, arena, err, number);
    return PTQ_OK;
}

/* The entry's name is the input's. */
static ptq_status read_constant(ptq_document *document, ptq_options *options, ptq_entry entry,
                                ptq_error *err)
{
    ptq_arena *arena = &options->arena;
    const yaml_node_t *node = entry.value;
    ptq_constant_input constant = {
        ptq_arena_printf(arena, "%s", entry.name), ptq_document_place(document, entry.mark, arena),
        .is_list = node->type == YAML_SEQUENCE_NODE &&
                   node->data.sequence.items.start < node->data.sequence.items.top};

    PTQ_TRY_MEMORY(constant.name && constant.place, err);
    if (!constant.is_list)
        PTQ_TRY(read_constant_number(document, node, &constant, arena, err));
    else
        for (const yaml_node_item_t *item = node->data.sequence.items.start;
             item < node->data.sequence.items.top; item++)
            PTQ_TRY(read_constant_number(document, yaml_document_get_node(&document->yaml, *item),
                                         &constant, arena, err));
    PTQ_PUSH(options->calibration.constants, arena, err, constant);
    return PTQ_OK;
}

/* The entry's name is the figure's. Its value is read as the requirement on all outputs is. */
static ptq_status read_output_figure(ptq_document *document, const ptq_setting *setting,
                                     const char *output, ptq_entry entry, ptq_error *err)
{
    ptq_options *options = setting->options;
    const ptq_requirements general = options->check.require;
    ptq_output_figure figure = 0;

    while (figure < PTQ_REQUIRABLE_COUNT && strcmp(entry.name, ptq_figure_names[figure].key) != 0)
        figure++;
    if (figure == PTQ_REQUIRABLE_COUNT)
        return ptq_document_locate(document, entry.mark,
                                   ptq_fail(err, PTQ_ERR_CONFIG,
                                            "unknown key '%s' for output '%s'; it takes 'sqnr_db', "
                                            "'agreement', 'decisions_kept' and its other figures",
                                            entry.name, output),
                                   err);
    PTQ_TRY_MEMORY(entry.name = ptq_arena_printf(&document->arena, "check.require.%s", entry.name),
                   err);
    PTQ_TRY(read_value(document, setting, entry, err));

    const ptq_output_requirement own = {ptq_arena_printf(&options->arena, "%s", output),
                                        ptq_document_place(document, entry.mark, &options->arena),
                                        figure, options->check.require.figures[figure]};
    options->check.require = general;
    PTQ_TRY_MEMORY(own.output && own.place, err);
    PTQ_PUSH(options->check.require.outputs, &options->arena, err, own);
    return PTQ_OK;
}

/* The entry's name is one of ptq_output_keys. */
static ptq_status read_output_setting(ptq_document *document, const ptq_setting *outer,
                                      const char *output, ptq_entry entry, ptq_error *err)
{
    ptq_options *options = outer->options;
    ptq_output_setting own = ptq_options_of_output(options, output);
    const ptq_setting setting = {options, .folder = outer->folder, .output = &own};
    const ptq_key *key = ptq_output_key_find(entry.name);

    if (!key)
        return ptq_document_locate(document, entry.mark,
                                   ptq_fail(err, PTQ_ERR_CONFIG,
                                            "unknown key '%s' for output '%s'; it takes 'kind', "
                                            "'axis', 'first', 'count', 'threshold', 'columns', "
                                            "'units' and 'nms_iou'",
                                            entry.name, output),
                                   err);
    if (!ptq_yaml_text(entry.value))
        return wrong_type(document, &setting, entry, err);
    PTQ_TRY(ptq_document_locate(document, entry.mark,
                                ptq_setting_parse(&setting, key, ptq_yaml_text(entry.value), err),
                                err));
    own.name = ptq_arena_printf(&options->arena, "%s", output);
    own.place = ptq_document_place(document, entry.mark, &options->arena);
    PTQ_TRY_MEMORY(own.name && own.place, err);
    PTQ_PUSH(options->outputs, &options->arena, err, own);
    return PTQ_OK;
}

/* The entry's name is the output's, and from a setting it may go on with a key inside it. */
static ptq_status read_output(ptq_document *document, const ptq_setting *setting,
                              const ptq_key *key, ptq_entry output, ptq_error *err)
{
    const char *dot = strrchr(output.name, '.');
    ptq_status (*read_inner)(ptq_document *, const ptq_setting *, const char *, ptq_entry,
                             ptq_error *) =
        key->kind == PTQ_KEY_KINDS ? read_output_setting : read_output_figure;
    ptq_entries inner;

    if (dot && ptq_yaml_text(output.value)) {
        const char *name =
            ptq_arena_text(&document->arena, output.name, (size_t)(dot - output.name));

        PTQ_TRY_MEMORY(name, err);
        return read_inner(document, setting, name, (ptq_entry){dot + 1, output.mark, output.value},
                          err);
    }
    if (output.value->type != YAML_MAPPING_NODE)
        return wrong_type(document, setting, (ptq_entry){key->name, output.mark, output.value},
                          err);
    PTQ_TRY(ptq_document_entries(document, output.value, &inner, err));
    for (size_t i = 0; i < inner.count; i++)
        PTQ_TRY(read_inner(document, setting, output.name, inner.items[i], err));
    return PTQ_OK;
}

static ptq_status read_named(ptq_document *document, const ptq_setting *setting, const ptq_key *key,
                             ptq_entry entry, ptq_error *err)
{
    if (key->kind == PTQ_KEY_CONSTANTS)
        return read_constant(document, setting->options, entry, err);
    return (key->kind == PTQ_KEY_PAIRS ? read_pair : read_output)(document, setting, key, entry,
                                                                  err);
}

static ptq_status read_all_named(ptq_document *document, const ptq_setting *setting,
                                 const ptq_key *key, ptq_entry whole, ptq_error *err)
{
    ptq_entries entries;

    PTQ_TRY(ptq_document_entries(document, whole.value, &entries, err));
    ptq_setting_reset(setting, whole.name);
    for (size_t i = 0; i < entries.count; i++)
        PTQ_TRY(read_named(document, setting, key, entries.items[i], err));
    return PTQ_OK;
}

/* The entry's name is in full, with its sections. */
static ptq_status read_value(ptq_document *document, const ptq_setting *setting, ptq_entry entry,
                             ptq_error *err)
{
    const char *text = ptq_yaml_text(entry.value);
    const ptq_key *key;

    for (key = ptq_keys; !setting->rule && key->name; key++) {
        const size_t length = strlen(key->name);

        if (ptq_key_has_own_names(key) && strncmp(entry.name, key->name, length) == 0 &&
            entry.name[length] == '.')
            return read_named(document, setting, key,
                              (ptq_entry){entry.name + length + 1, entry.mark, entry.value}, err);
    }
    PTQ_TRY(ptq_document_locate(document, entry.mark,
                                ptq_setting_key(setting, entry.name, &key, err), err));
    if (is_null(entry.value)) {
        ptq_setting_reset(setting, entry.name);
        return PTQ_OK;
    }
    if (!key)
        return read_section(document, setting, entry, err);
    if (key->kind == PTQ_KEY_RULES)
        return read_rules(document, setting, entry, err);
    if ((key->kind == PTQ_KEY_SIDES || key->kind == PTQ_KEY_CHANNELS ||
         key->kind == PTQ_KEY_TARGETS) &&
        entry.value->type == YAML_SEQUENCE_NODE)
        return read_list(document, setting, key, entry, err);
    if (ptq_key_has_own_names(key) && entry.value->type == YAML_MAPPING_NODE)
        return read_all_named(document, setting, key, entry, err);
    if (!text)
        return wrong_type(document, setting, entry, err);
    return ptq_document_locate(document, entry.mark, ptq_setting_parse(setting, key, text, err),
                               err);
}

ptq_status ptq_config_read_entry(ptq_document *document, const ptq_setting *setting,
                                 ptq_entry entry, ptq_error *err)
{
    return (*entry.name ? read_value : read_section)(document, setting, entry, err);
}

ptq_status ptq_config_read_root(ptq_document *document, const ptq_setting *setting,
                                const char *name, ptq_error *err)
{
    const yaml_node_t *root = yaml_document_get_root_node(&document->yaml);

    document->visits = 0; /* each job of a matrix may take as many */
    if (!root || is_blank(root))
        return ptq_fail(err, PTQ_ERR_CONFIG, "%s: %s", document->origin,
                        name ? "no value; give one, or null for the default"
                             : "the config is empty; 'quantize init MODEL' prints one");
    if (name)
        return read_value(document, setting, (ptq_entry){name, root->start_mark, root}, err);
    return read_section(document, setting, (ptq_entry){"", root->start_mark, root}, err);
}

static ptq_status apply(ptq_document *document, ptq_bytes text, const ptq_setting *setting,
                        const char *name, ptq_error *err)
{
    ptq_options before = *setting->options;
    ptq_status status = ptq_document_parse(document, text, err);

    if (status == PTQ_OK)
        status = ptq_config_read_root(document, setting, name, err);
    if (status != PTQ_OK) {
        before.arena = setting->options->arena;
        *setting->options = before;
    }
    ptq_document_free(document);
    return status;
}

ptq_status ptq_options_load(ptq_options *options, const char *path, ptq_error *err)
{
    const size_t folder_length = (size_t)(ptq_path_name(path) - path);
    const ptq_setting setting = {options,
                                 .folder = ptq_arena_text(&options->arena, path, folder_length)};
    const char *source = ptq_arena_text(&options->arena, path, strlen(path));
    ptq_document document = {.origin = path, .has_lines = true};
    ptq_bytes text;

    PTQ_TRY_MEMORY(setting.folder && source, err);
    PTQ_TRY(ptq_file_map(path, PTQ_ERR_CONFIG, &text, err));
    const ptq_status status = apply(&document, text, &setting, NULL, err);
    ptq_file_unmap(&text);
    if (status == PTQ_OK)
        options->source = source;
    return status;
}

ptq_status ptq_options_parse(ptq_options *options, const char *yaml, ptq_error *err)
{
    const ptq_setting setting = {.options = options, .folder = ""};
    ptq_document document = {.origin = "the YAML text", .has_lines = true};

    return apply(&document, (ptq_bytes){(const uint8_t *)yaml, strlen(yaml)}, &setting, NULL, err);
}

ptq_status ptq_options_set_yaml(ptq_options *options, const char *name, const char *yaml,
                                ptq_error *err)
{
    const ptq_setting setting = {.options = options, .folder = ""};
    ptq_document document = {.origin = ptq_arena_printf(&options->arena, "the setting '%s'", name)};

    PTQ_TRY_MEMORY(document.origin, err);
    return apply(&document, (ptq_bytes){(const uint8_t *)yaml, strlen(yaml)}, &setting, name, err);
}
