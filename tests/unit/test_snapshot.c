#include "support/testing.h"

#include "report/json.h"
#include "report/snapshot.h"

#include <math.h>

/* Putting a report also checks that the tables list every member of report.h. */
static void a_report_comes_back_whole(void **state)
{
    ptq_layer_report layers[] = {{.name = "first", .op = "Conv", .weights = "", .sqnr_db = NAN},
                                 {.name = "second", .reason = "a rule", .drop_db = INFINITY}};
    ptq_warning warning = {"careful", true};
    const ptq_report report = {.model = "m.onnx",
                               .passed = true,
                               .size.quantized_bytes = 1234,
                               .layers = {layers, 2, 2},
                               .warnings = {&warning, 1, 1}};
    ptq_buffer bytes = {0}, want = {0}, got = {0};

    (void)state;
    assert_ok(ptq_report_put(&bytes, &report, err));
    assert_ok(ptq_report_json(&report, &want, err));
    for (size_t size = 0; size <= bytes.size; size++) {
        ptq_cursor in = {.rest = {(const uint8_t *)bytes.data, size}};
        ptq_report again = {0};

        assert_ok(ptq_report_take(&in, &again, err));
        assert_int_equal(in.failed, size < bytes.size);
        if (!in.failed) {
            assert_ok(ptq_report_json(&again, &got, err));
            assert_true(again.warnings.items[0].prominent);
        }
        ptq_arena_free(&again.arena);
    }
    assert_string_equal(got.data, want.data);
    ptq_buffer_free(&bytes);
    ptq_buffer_free(&want);
    ptq_buffer_free(&got);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_report_comes_back_whole)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
