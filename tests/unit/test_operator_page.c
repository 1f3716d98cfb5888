/* Keeps docs/operators.md in step with the engine. PTQ_UPDATE_DOCS=1 rewrites its last table. */
#include "support/testing.h"

#include "backends/registry.h"
#include "base/buffer.h"
#include "ops/op.h"
#include "support/pages.h"

#include <stdio.h>
#include <string.h>

enum { MOST_OPERATORS = 1024 };

static const char page_path[] = PTQ_SOURCE_DIR "/docs/operators.md";
static const char heading[] = "\n## All operators\n";
static const ptq_target *const targets[] = {
    &ptq_target_onnxruntime, &ptq_target_openvino,     &ptq_target_qnn,    &ptq_target_tensorrt,
    &ptq_target_litert,      &ptq_target_litert_micro, &ptq_target_ethos_u};

static bool runs_on_integers(const char *name, const ptq_target *target)
{
    for (size_t i = 0; i < target->rule_count + target->shared_rule_count; i++) {
        const ptq_integer_rule *rule = i < target->rule_count
                                           ? &target->rules[i]
                                           : &target->shared_rules[i - target->rule_count];

        if (strcmp(rule->op, name) == 0)
            return !rule->absent;
    }
    return false;
}

static unsigned integer_targets(const char *name)
{
    unsigned set = 0;

    for (size_t i = 0; i < PTQ_COUNT(targets); i++)
        set = 2 * set + runs_on_integers(name, targets[i]);
    return set;
}

static int by_targets_and_name(const void *a, const void *b)
{
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    const int order = (int)integer_targets(second) - (int)integer_targets(first);

    return order ? order : strcmp(first, second);
}

/* A row has operators with the same targets, and among the many with none, the same initial. */
static bool share_a_row(const char *a, const char *b)
{
    return integer_targets(a) == integer_targets(b) && (integer_targets(a) || a[0] == b[0]);
}

static void print_table(ptq_buffer *out)
{
    const char *names[MOST_OPERATORS];
    size_t count = 0;

    for (; count < MOST_OPERATORS && ptq_op_at(count); count++)
        names[count] = ptq_op_at(count)->name;
    qsort((void *)names, count, sizeof *names, by_targets_and_name);
    ptq_buffer_printf(
        out,
        "%s\n| Operators | Targets that can give them static integer activations |\n|---|---|\n",
        heading);
    for (size_t i = 0; i < count; i++) {
        ptq_buffer_printf(out, "%s `%s`", i && share_a_row(names[i - 1], names[i]) ? "" : "|",
                          names[i]);
        if (i + 1 < count && share_a_row(names[i], names[i + 1]))
            continue;
        ptq_buffer_printf(out, " |");
        for (size_t t = 0; t < PTQ_COUNT(targets); t++)
            if (runs_on_integers(names[i], targets[t]))
                ptq_buffer_printf(out, " `%s`", targets[t]->name);
        ptq_buffer_printf(out, " |\n");
    }
}

static void the_page_ends_with_the_table_of_operators(void **state)
{
    (void)state;
    assert_page_ends_with(page_path, heading, print_table);
}

static void the_notes_are_about_operators_that_exist(void **state)
{
    FILE *page = fopen(page_path, "r");
    char line[2048];

    (void)state;
    assert_non_null(page);
    while (fgets(line, sizeof line, page)) {
        if (strncmp(line, "| `", 3) != 0)
            continue;
        line[1 + strcspn(line + 1, "|")] = 0;
        for (const char *name = strtok(line, "|` "); name; name = strtok(NULL, "` "))
            if (!ptq_op_find(name))
                fail_now("docs/operators.md lists %s, which does not exist", name);
    }
    fclose(page);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_page_ends_with_the_table_of_operators),
        cmocka_unit_test(the_notes_are_about_operators_that_exist),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
