/* Keeps the table in docs/config.md in step with the keys. PTQ_UPDATE_DOCS=1 rewrites it. */
#include "support/testing.h"

#include "config/values.h"
#include "support/pages.h"

#include <math.h>
#include <string.h>

static const char page_path[] = PTQ_SOURCE_DIR "/docs/config.md";
static const char heading[] = "\n## Keys\n";

static void print_default(const ptq_key *key, ptq_buffer *out)
{
    const ptq_options defaults = ptq_options_default();
    const void *owner = key->owner == PTQ_OF_SCHEME ? (const void *)&defaults.scheme : &defaults;
    const void *field = (const char *)owner + key->offset;

    if (key->choices)
        ptq_buffer_printf(out, "%s",
                          key->zero_word ? key->zero_word : key->choices[*(const int *)field]);
    else if (key->kind == PTQ_KEY_FLAG)
        ptq_buffer_printf(out, "%s", *(const bool *)field ? "true" : "false");
    else if (key->kind == PTQ_KEY_COUNT && key->zero_word && !*(const int64_t *)field)
        ptq_buffer_printf(out, "%s", key->zero_word);
    else if (key->kind == PTQ_KEY_COUNT)
        ptq_buffer_printf(out, "%lld", (long long)*(const int64_t *)field);
    else if ((key->kind == PTQ_KEY_REAL || key->kind == PTQ_KEY_BYTES) &&
             !isnan(*(const double *)field))
        ptq_buffer_printf(out, "%g", *(const double *)field);
}

static void print_key(const ptq_key *key, const char *prefix, ptq_buffer *out)
{
    ptq_buffer_printf(out, "| `%s%s` | ", prefix, key->name);
    ptq_key_describe(key, out);
    ptq_buffer_printf(out, " | ");
    if (key->owner != PTQ_OF_OUTPUT)
        print_default(key, out);
    ptq_buffer_printf(out, " | %s |\n", key->help);
}

static void print_reference(ptq_buffer *out)
{
    ptq_buffer_printf(out, "%s\n| Key | Takes | Default | Meaning |\n|---|---|---|---|\n", heading);
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        print_key(key, key->owner == PTQ_OF_RULE ? "rules[]." : "", out);
        for (const ptq_key *inner = ptq_output_keys; key->kind == PTQ_KEY_KINDS && inner->name;
             inner++)
            print_key(inner, "outputs.NAME.", out);
    }
}

static void the_page_ends_with_the_table_of_keys(void **state)
{
    (void)state;
    assert_page_ends_with(page_path, heading, print_reference);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_ends_with_the_table_of_keys)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
