/* docs/operators.md names exactly the operators that exist, in its tables' first column. */
#include "support/testing.h"

#include "ops/op.h"

#include <stdio.h>
#include <string.h>

enum { MOST_OPERATORS = 1024 };

static void count_mention(const char *name, int *mentions)
{
    for (size_t i = 0; i < MOST_OPERATORS && ptq_op_at(i); i++)
        if (strcmp(ptq_op_at(i)->name, name) == 0) {
            mentions[i]++;
            return;
        }
    fail_now("docs/operators.md lists %s, which does not exist", name);
}

static void the_page_lists_each_operator_once(void **state)
{
    FILE *page = fopen(PTQ_SOURCE_DIR "/docs/operators.md", "r");
    int mentions[MOST_OPERATORS] = {0};
    char line[2048];

    (void)state;
    assert_non_null(page);
    while (fgets(line, sizeof line, page)) {
        if (strncmp(line, "| `", 3) != 0)
            continue;
        line[1 + strcspn(line + 1, "|")] = 0;
        for (const char *name = strtok(line, "|` "); name; name = strtok(NULL, "` "))
            count_mention(name, mentions);
    }
    fclose(page);
    for (size_t i = 0; i < MOST_OPERATORS && ptq_op_at(i); i++)
        if (mentions[i] != 1)
            fail_now("docs/operators.md lists %s %d times", ptq_op_at(i)->name, mentions[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_lists_each_operator_once)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
