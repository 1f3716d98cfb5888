/* The public API, through its own headers. */
#include "support/testing.h"

#include <ptq/ptq.h>

#define DEMO PTQ_SOURCE_DIR "/configs/demo"

typedef struct fixture {
    ptq_context *context;
    ptq_config *config;
} fixture;

static int open_demo(void **state)
{
    static fixture f;

    f.context = ptq_context_create();
    *state = &f;
    return ptq_config_create(f.context, &f.config) ||
           ptq_config_load(f.context, f.config, DEMO ".yaml");
}

static int close_demo(void **state)
{
    fixture *f = *state;

    ptq_context_free(f->context);
    ptq_config_free(f->config);
    return 0;
}

static void misuse_is_a_status_with_a_message(void **state)
{
    fixture *f = *state;
    char *text;

    assert_string_equal(ptq_context_error(f->context), "");
    assert_int_equal(ptq_config_load(NULL, f->config, "job.yaml"), PTQ_ERR_USAGE);
    assert_int_equal(ptq_run(f->context, f->config, NULL, NULL), PTQ_ERR_USAGE);
    assert_contains(ptq_context_error(f->context), "ptq_run: a required argument is NULL");
    assert_int_equal(ptq_config_set(f->context, f->config, "effort", "a\nb"), PTQ_ERR_CONFIG);
    assert_contains(ptq_context_error(f->context), "found 'a\\x0ab'");
    assert_int_equal(ptq_inspect(f->context, f->config, PTQ_STYLE_LINE, &text), PTQ_ERR_USAGE);
    assert_null(text);
}

static ptq_status infer(const fixture *f, const ptq_job_options *options)
{
    return ptq_infer(f->context, f->config, options, DEMO "/test.npz", DEMO "/never.npz");
}

static void options_of_a_later_version_work_until_they_are_used(void **state)
{
    struct {
        ptq_job_options known;
        uint64_t later;
    } options = {{sizeof options, PTQ_JOB_DRY_RUN}, 0};

    assert_int_equal(infer(*state, &options.known), PTQ_OK);
    options.later = 1;
    assert_int_equal(infer(*state, &options.known), PTQ_ERR_USAGE);
    options.known = (ptq_job_options){sizeof options.known, PTQ_JOB_DRY_RUN | 1U << 20};
    assert_int_equal(infer(*state, &options.known), PTQ_ERR_USAGE);
    options.known = (ptq_job_options){0, PTQ_JOB_DRY_RUN};
    assert_int_equal(infer(*state, &options.known), PTQ_ERR_USAGE);
}

static bool cancel(void *calls, const char *stage, size_t done, size_t total)
{
    (void)stage, (void)done, (void)total;
    ++*(int *)calls;
    return false;
}

static void a_cancelled_job_leaves_the_context_usable(void **state)
{
    fixture *f = *state;
    int calls = 0;
    char *text;

    ptq_context_set_progress(f->context, cancel, &calls);
    assert_int_equal(infer(f, NULL), PTQ_ERR_CANCELLED);
    assert_int_equal(calls, 1);
    assert_int_equal(ptq_inspect(f->context, f->config, PTQ_STYLE_JSON, &text), PTQ_OK);
    assert_contains(text, "\"unsupported\": []");
    ptq_text_free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(misuse_is_a_status_with_a_message, open_demo, close_demo),
        cmocka_unit_test_setup_teardown(options_of_a_later_version_work_until_they_are_used,
                                        open_demo, close_demo),
        cmocka_unit_test_setup_teardown(a_cancelled_job_leaves_the_context_usable, open_demo,
                                        close_demo),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
