#include "config/values.h"

#include "base/files/output.h"
#include "config/nearest.h"
#include "config/numbers.h"

#include <assert.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static const ptq_key *first_of_section(const char *section, bool in_rule)
{
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_allowed(key, in_rule) && ptq_key_in_section(key, section))
            return key;
    return NULL;
}

static ptq_status unknown_key(const char *name, bool in_rule, ptq_error *err)
{
    ptq_nearest nearest = {.wanted = name};

    if (strncmp(name, "rules.", strlen("rules.")) == 0)
        return ptq_fail(err, PTQ_ERR_CONFIG, "unknown key '%s'; set 'rules' as a whole list", name);
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        if (!ptq_key_allowed(key, in_rule))
            continue;
        for (const char *dot = strchr(key->name, '.'); dot; dot = strchr(dot + 1, '.'))
            ptq_nearest_offer(&nearest, key->name, (size_t)(dot - key->name));
        ptq_nearest_offer(&nearest, key->name, strlen(key->name));
    }
    return ptq_fail(err, PTQ_ERR_CONFIG, "unknown key '%s'%s; the nearest are %s", name,
                    in_rule ? " in a rule" : "", ptq_nearest_print(&nearest).text);
}

ptq_status ptq_setting_key(const ptq_setting *setting, const char *name, const ptq_key **key,
                           ptq_error *err)
{
    *key = ptq_key_find(name, setting->rule);
    if (*key || (*name && first_of_section(name, setting->rule)))
        return PTQ_OK;
    return unknown_key(name, setting->rule, err);
}

void ptq_key_describe(const ptq_key *key, ptq_buffer *out)
{
    static const char *const kinds[] = {
        [PTQ_KEY_PATH] = "a path",
        [PTQ_KEY_TEXT] = "text",
        [PTQ_KEY_LABELS] = "a name or path",
        [PTQ_KEY_CHOICE] = "",
        [PTQ_KEY_TARGETS] = "",
        [PTQ_KEY_FLAG] = "true or false",
        [PTQ_KEY_COUNT] = "a whole number",
        [PTQ_KEY_REAL] = "a number",
        [PTQ_KEY_BYTES] = "bytes, or a number with kB, MB, GB, KiB, MiB or GiB,",
        [PTQ_KEY_RULES] = "a list of rules",
        [PTQ_KEY_SIDES] = "a whole number or [height, width],",
        [PTQ_KEY_CHANNELS] = "a number or a list of three,",
        [PTQ_KEY_PAIRS] = "pairs of names",
        [PTQ_KEY_CONSTANTS] = "inputs, each with a number or a list of numbers",
        [PTQ_KEY_OUTPUTS] = "outputs, each with sqnr_db or agreement",
        [PTQ_KEY_KINDS] = "outputs, each with kind, axis or threshold",
    };

    ptq_buffer_printf(out, "%s", kinds[key->kind]);
    for (const char *const *choice = key->choices; choice && *choice; choice++)
        ptq_buffer_printf(out, "%s%s",
                          choice == key->choices ? ""
                          : choice[1]            ? ", "
                                                 : " or ",
                          *choice);
    if (key->kind == PTQ_KEY_TARGETS)
        ptq_buffer_printf(out, ", or a list of them");
    if (key->min < key->max)
        ptq_buffer_printf(out, " from %.10g to %.10g", key->min, key->max);
    if (key->zero_word)
        ptq_buffer_printf(out, ", or %s", key->zero_word);
}

ptq_status ptq_setting_refuse(const ptq_setting *setting, const char *name, const char *found,
                              ptq_error *err)
{
    const ptq_key *key =
        setting->output ? ptq_output_key_find(name) : ptq_key_find(name, setting->rule);
    const char *const whole = setting->rule ? "a rule" : "a config";
    ptq_buffer wanted = {0};

    if (key) {
        ptq_key shown = *key;

        shown.zero_word = setting->rule && key->choices ? NULL : key->zero_word;
        ptq_key_describe(&shown, &wanted);
    } else {
        ptq_buffer_printf(&wanted, "keys with values, such as '%s'",
                          first_of_section(name, setting->rule)->name + strlen(name) + !!*name);
    }
    if (key && (key->kind == PTQ_KEY_REAL || key->kind == PTQ_KEY_BYTES ||
                key->kind == PTQ_KEY_CHANNELS || ptq_key_has_own_names(key)))
        ptq_buffer_printf(&wanted, ", such as %s", key->example);

    const ptq_status status = wanted.failed ? ptq_no_memory(err)
                                            : ptq_fail(err, PTQ_ERR_CONFIG, "%s takes %s; found %s",
                                                       *name ? name : whole, wanted.data, found);
    ptq_buffer_free(&wanted);
    return status;
}

static ptq_status refuse_text(const ptq_setting *setting, const ptq_key *key, const char *text,
                              ptq_error *err)
{
    const char *found = ptq_arena_printf(&setting->options->arena, "'%.200s'", text);

    PTQ_TRY_MEMORY(found, err);
    return ptq_setting_refuse(setting, key->name, *text ? found : "no value", err);
}

static void *owner_of(const ptq_key *key, ptq_options *options, ptq_rule *rule)
{
    if (key->owner == PTQ_OF_SCHEME)
        return rule ? &rule->scheme : &options->scheme;
    return rule ? (void *)rule : options;
}

static void store(const ptq_setting *setting, const ptq_key *key, const void *value, size_t size)
{
    char *owner =
        setting->output ? (void *)setting->output : owner_of(key, setting->options, setting->rule);

    assert(size == key->size);
    memcpy(owner + key->offset, value, size);
    if (setting->rule && key->owner == PTQ_OF_SCHEME)
        setting->rule->given |= ptq_key_bit(key);
    else if (key->owner == PTQ_OF_SCHEME)
        *(key->choices && key->zero_word ? &setting->options->named : &setting->options->given) |=
            ptq_key_bit(key);
}

/* -1 where it is absent. */
static int index_of(const char *word, const char *const *words)
{
    for (int i = 0; words && words[i]; i++)
        if (strcasecmp(word, words[i]) == 0)
            return i;
    return -1;
}

static ptq_status parse_choice(const ptq_setting *setting, const ptq_key *key, const char *text,
                               ptq_error *err)
{
    const int choice = index_of(text, key->choices);

    if (!setting->rule && key->zero_word && strcasecmp(text, key->zero_word) == 0) {
        ptq_setting_reset(setting, key->name);
        return PTQ_OK;
    }
    if (choice < 0)
        return refuse_text(setting, key, text, err);
    store(setting, key, &choice, sizeof choice);
    return PTQ_OK;
}

/* Takes the word at the start of `*text`, and moves on to the next. NULL when memory runs out. */
static const char *take_word(const char **text, ptq_arena *arena)
{
    static const char separators[] = "[], \t";
    const char *start = *text + strspn(*text, separators);
    const size_t length = strcspn(start, separators);

    *text = start + length + strspn(start + length, separators);
    return ptq_arena_text(arena, start, length);
}

/* From "a", "a,b" or "[a, b]". */
static ptq_status parse_targets(const ptq_setting *setting, const ptq_key *key, const char *text,
                                ptq_error *err)
{
    ptq_options *options = setting->options;
    PTQ_LIST(ptq_target_name) all = {0};

    while (*text) {
        const char *word = take_word(&text, &options->arena);

        PTQ_TRY_MEMORY(word, err);
        const int choice = index_of(word, key->choices);
        if (choice < 0)
            return *word ? refuse_text(setting, key, word, err)
                         : ptq_setting_refuse(setting, key->name, "an empty list", err);
        if (choice == PTQ_TARGET_FROM_FORMAT && (all.count || *text))
            return ptq_fail(err, PTQ_ERR_CONFIG,
                            "target cannot have auto in a list; name each runtime");
        for (size_t i = 0; i < all.count; i++)
            if (all.items[i] == (ptq_target_name)choice)
                return ptq_fail(err, PTQ_ERR_CONFIG, "target lists %s twice; keep one",
                                key->choices[choice]);
        PTQ_PUSH(all, &options->arena, err, (ptq_target_name)choice);
    }
    options->target = all.items[0];
    options->more_targets.items = all.items + 1;
    options->more_targets.count = all.count - 1;
    return PTQ_OK;
}

static ptq_status parse_flag(const ptq_setting *setting, const ptq_key *key, const char *text,
                             ptq_error *err)
{
    static const char *const pairs[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    const int at = index_of(text, pairs);
    const bool flag = at % 2;

    if (at < 0)
        return refuse_text(setting, key, text, err);
    store(setting, key, &flag, sizeof flag);
    return PTQ_OK;
}

static ptq_status parse_number(const ptq_setting *setting, const ptq_key *key, const char *text,
                               ptq_error *err)
{
    double number = 0;

    if (!key->zero_word || strcasecmp(text, key->zero_word) != 0) {
        PTQ_TRY(ptq_number_read(key, text, strlen(text), &number, err));
        if (isnan(number))
            return refuse_text(setting, key, text, err);
    }
    if (key->kind == PTQ_KEY_COUNT)
        store(setting, key, &(int64_t){(int64_t)number}, sizeof(int64_t));
    else
        store(setting, key, &number, sizeof number);
    return PTQ_OK;
}

static ptq_status parse_numbers(const ptq_setting *setting, const ptq_key *key, const char *text,
                                ptq_error *err)
{
    ptq_tuple numbers;

    PTQ_TRY(ptq_tuple_read(key, text, &numbers, err));
    if (!numbers.count)
        return refuse_text(setting, key, text, err);
    store(setting, key, &numbers, sizeof numbers);
    return PTQ_OK;
}

/* "configs/" and "../out" make "out", unless configs is a link, whose parent lies elsewhere. */
static const char *join_path(const char *folder, const char *path, ptq_arena *arena)
{
    char *start = ptq_arena_printf(arena, "%s", *path == '/' ? "" : folder);

    while (start && *start && strncmp(path, "../", 3) == 0 && path[3] && path[3] != '/') {
        char *slash = start + strlen(start) - 1;
        struct stat status;

        *slash = 0;
        char *name = start + (ptq_path_name(start) - start);
        if (!*name || *name == '.' || lstat(start, &status) != 0 || !S_ISDIR(status.st_mode)) {
            *slash = '/';
            break;
        }
        *name = 0;
        path += 3;
    }
    return start ? ptq_arena_printf(arena, "%s%s", start, path) : NULL;
}

static ptq_status parse_text(const ptq_setting *setting, const ptq_key *key, const char *text,
                             ptq_error *err)
{
    ptq_arena *arena = &setting->options->arena;
    const char *path = join_path(setting->folder, text, arena);
    const char *value =
        key->kind == PTQ_KEY_PATH ? path : ptq_arena_text(arena, text, strlen(text));

    PTQ_TRY_MEMORY(path && value, err);
    store(setting, key, (const void *)&value, sizeof value);
    if (key->kind == PTQ_KEY_LABELS)
        setting->options->check.labels_path = path;
    return PTQ_OK;
}

ptq_status ptq_setting_parse(const ptq_setting *setting, const ptq_key *key, const char *text,
                             ptq_error *err)
{
    if (!*text)
        return refuse_text(setting, key, text, err);
    switch (key->kind) {
    case PTQ_KEY_PATH:
    case PTQ_KEY_TEXT:
    case PTQ_KEY_LABELS:
        return parse_text(setting, key, text, err);
    case PTQ_KEY_CHOICE:
        return parse_choice(setting, key, text, err);
    case PTQ_KEY_TARGETS:
        return parse_targets(setting, key, text, err);
    case PTQ_KEY_FLAG:
        return parse_flag(setting, key, text, err);
    case PTQ_KEY_COUNT:
    case PTQ_KEY_REAL:
    case PTQ_KEY_BYTES:
        return parse_number(setting, key, text, err);
    case PTQ_KEY_SIDES:
    case PTQ_KEY_CHANNELS:
        return parse_numbers(setting, key, text, err);
    default:
        return refuse_text(setting, key, text, err);
    }
}

void ptq_setting_reset(const ptq_setting *setting, const char *name)
{
    ptq_options defaults = ptq_options_default();

    /* A rule starts with nothing given, and no key is set twice in it. */
    if (setting->rule)
        return;
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        if (!ptq_key_allowed(key, false) ||
            (strcmp(key->name, name) != 0 && !ptq_key_in_section(key, name)))
            continue;
        ptq_key_copy(key, owner_of(key, setting->options, NULL), owner_of(key, &defaults, NULL));
        if (key->owner == PTQ_OF_SCHEME)
            setting->options->named &= ~ptq_key_bit(key);
        if (key->kind == PTQ_KEY_LABELS)
            setting->options->check.labels_path = NULL;
        if (key->kind == PTQ_KEY_TARGETS)
            setting->options->more_targets.count = 0;
    }
}

ptq_status ptq_options_set(ptq_options *options, const char *name, const char *text, ptq_error *err)
{
    const ptq_setting setting = {.options = options, .folder = ""};
    const ptq_key *key;

    PTQ_TRY(ptq_setting_key(&setting, name, &key, err));
    if (!key)
        return ptq_setting_refuse(&setting, name, "a single value", err);
    return ptq_setting_parse(&setting, key, text, err);
}
