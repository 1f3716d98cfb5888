#include "support/testing.h"

#include "report/json.h"
#include "report/summary.h"
#include "report/text.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

#define LIST_OF(array)                              \
    {                                               \
        (array), PTQ_COUNT(array), PTQ_COUNT(array) \
    }

static const char hostile[] = "a\"\n\x1b[2J\xff\xc3\xa9";

static ptq_output_report outputs[] = {
    {"logits", "classes",
     .figures.of = {[PTQ_OF_SQNR] = {12.25, {NAN, NAN}},
                    [PTQ_OF_AGREEMENT] = {0.75, {0.6, 0.85}},
                    [PTQ_OF_COSINE] = {.value = 0.97},
                    [PTQ_OF_MAX_ABS_ERROR] = {.value = 0.5}}},
    {hostile, "signal",
     .figures.of = {[PTQ_OF_SQNR] = {INFINITY, {INFINITY, INFINITY}},
                    [PTQ_OF_AGREEMENT] = {1, {NAN, NAN}},
                    [PTQ_OF_COSINE] = {.value = NAN}}}};
static ptq_layer_report layers[] = {
    {"mild", "Conv", "int8 per channel", "uint8", "uint8", 9, .weight_sqnr_db = 40, .sqnr_db = 30,
     .drop_db = 17, .blame = 0.1, .reason = NULL},
    {"worst", "Conv", "int8 per channel", "uint8", "uint8", 9, .weight_sqnr_db = 35, .sqnr_db = 13,
     .drop_db = 2, .blame = 0.9, .reason = NULL},
    {"f1", "Erf", NULL, "float", "float", 0, .weight_sqnr_db = NAN, .sqnr_db = NAN, .drop_db = NAN,
     .reason = "no integer kernel"},
    {hostile, "Gemm", "float", "float", "float", 4, .weight_sqnr_db = NAN, .sqnr_db = NAN,
     .drop_db = NAN, .reason = "a rule"},
    {"f2", "Erf", NULL, "float", "float", 0, .weight_sqnr_db = NAN, .sqnr_db = NAN, .drop_db = NAN,
     .reason = "no integer kernel"},
    {"f3", "Erf", NULL, "float", "float", 0, .weight_sqnr_db = NAN, .sqnr_db = NAN, .drop_db = NAN,
     .reason = "no integer kernel"},
    {"f4", "Erf", NULL, "float", "float", 0, .weight_sqnr_db = NAN, .sqnr_db = NAN, .drop_db = NAN,
     .reason = "no integer kernel"},
};
static ptq_requirement_report requirements[] = {
    {"sqnr_db", "logits", 20, 12.25, {NAN, NAN}, .decided = true}};
static ptq_warning warnings[] = {{"unusable", true}, {"few samples", false}};

static const ptq_report missed = {
    .model = "m.onnx",
    .output = "q.rejected.onnx",
    .target = "onnxruntime",
    .check_samples = 4,
    .size = {4000000, 1000000, 8.25},
    .accuracy = {.of_float = 0.9, .of_quantized = 0.875, .drop_interval = {0.01, 0.04}},
    .next_step = "try again",
    .study.blame_samples = 4,
    .outputs = LIST_OF(outputs),
    .layers = LIST_OF(layers),
    .requirements = LIST_OF(requirements),
    .warnings = LIST_OF(warnings),
};

static void controls_and_broken_utf8_are_escaped(void **state)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"caf\xc3\xa9 \xe4\xb8\xad \xf0\x9f\x98\x80", "caf\xc3\xa9 \xe4\xb8\xad \xf0\x9f\x98\x80"},
        {"\x1b[0m\r\n\x7f", "\\x1b[0m\\x0d\\x0a\\x7f"},
        {"\xc2\x9b\xe2\x80\xa8", "\\u009b\\u2028"},
        {"\xc0\xaf", "\\xc0\\xaf"},                   /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* past the last code point */
        {"\xff\xe4\xb8", "\\xff\\xe4\\xb8"},          /* cut short */
    };

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(cases); i++) {
        ptq_buffer out = {0};

        ptq_text_escape(&out, cases[i][0]);
        assert_string_equal(out.data, cases[i][1]);
        ptq_buffer_free(&out);
    }
}

static void json_holds_every_figure_and_name(void **state)
{
    ptq_buffer out = {0};
    const char *name, *reason, *warning;
    double bits, accuracy, sqnr, errorless;
    json_int_t bytes;
    int passed;

    (void)state;
    assert_ok(ptq_report_json(&missed, &out, err));
    json_t *root = json_loads(out.data, 0, NULL);
    assert_int_equal(
        json_unpack(root, "{sb s{sI sf} s{sf} s[{sf} {ss sf sn}] s[{sn} {} {ss}] s[s]}", "passed",
                    &passed, "size", "quantized_bytes", &bytes, "bits_per_weight", &bits,
                    "accuracy", "quantized", &accuracy, "outputs", "sqnr_db", &sqnr, "name", &name,
                    "sqnr_db", &errorless, "cosine", "layers", "reason", "reason", &reason,
                    "warnings", &warning),
        0);
    assert_true(!passed && bytes == 1000000 && bits == 8.25 && accuracy == 0.875);
    assert_true(sqnr == 12.25 && errorless == 300);
    assert_string_equal(name, "a\"\n\x1b[2J\\xff\xc3\xa9");
    assert_string_equal(reason, "no integer kernel");
    assert_string_equal(warning, "unusable");
    json_decref(root);
    ptq_buffer_free(&out);
}

static void the_summary_ranks_groups_and_ends_with_the_result(void **state)
{
    static const char ending[] =
        "Size         4.0 MB -> 1.0 MB, 25% of the float model, 8.25 bits per weight\n"
        "Accuracy     90.00% -> 87.50%; the drop is 1.0% to 4.0%, with 95% confidence\n"
        "Next         try again\n";
    ptq_buffer out = {0};

    (void)state;
    assert_ok(ptq_report_summary(&missed, &out, err));
    assert_contains(strstr(out.data, "worst (Conv)"), "mild (Conv)");
    assert_contains(out.data, "5 of 7 layers stayed float:\n"
                              "  no integer kernel\n    f1, f2, f3 and 1 more\n  a rule\n");
    assert_contains(out.data, "MISSED  sqnr_db is 12.25 at logits (required: 20)");
    assert_contains(out.data, "!\nWARNING: unusable\n!");
    assert_null(strchr(out.data, '\x1b'));
    assert_string_equal(out.data + out.size - strlen(ending), ending);
    ptq_buffer_free(&out);
}

static void a_job_without_samples_says_unchecked(void **state)
{
    ptq_report report = missed;
    ptq_buffer out = {0};

    (void)state;
    report.passed = true;
    report.check_samples = report.outputs.count = report.requirements.count = 0;
    report.accuracy.of_float = report.accuracy.of_quantized = NAN;
    assert_ok(ptq_report_line(&report, &out, err));
    assert_string_equal(out.data, "UNCHECKED, q.rejected.onnx, 4.0 MB -> 1.0 MB\n");
    assert_ok(ptq_report_json(&report, &out, err));
    assert_contains(out.data, "\"data\": \"unchecked\"");
    ptq_buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(controls_and_broken_utf8_are_escaped),
        cmocka_unit_test(json_holds_every_figure_and_name),
        cmocka_unit_test(the_summary_ranks_groups_and_ends_with_the_result),
        cmocka_unit_test(a_job_without_samples_says_unchecked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
