/* The public API on arrays and models in memory. tests/python holds its results to NumPy. */
#include "support/testing.h"

#include <ptq/ptq.h>

#include "base/files/mapping.h"
#include "base/pool.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { IMAGES = 12, PIXELS = 28 * 28 };

typedef struct fixture {
    ptq_context *context;
    ptq_config *config;
    float images[IMAGES][PIXELS];
} fixture;

static const ptq_job_options to_bytes = {sizeof to_bytes, PTQ_JOB_OUTPUT_BYTES};

#define assert_done(f, call)                                            \
    do {                                                                \
        if ((call) != PTQ_OK)                                           \
            fail_now("%s: %s", #call, ptq_context_error((f)->context)); \
    } while (0)

static int open_demo(void **state)
{
    static fixture f;
    uint64_t seed = 1;
    ptq_bytes model;

    f.context = ptq_context_create();
    *state = &f;
    for (size_t i = 0; i < (size_t)IMAGES * PIXELS; i++)
        f.images[i / PIXELS][i % PIXELS] = random_float(&seed, 0, 255);
    assert_ok(ptq_file_map(PTQ_SOURCE_DIR "/configs/demo/fashion.onnx", PTQ_ERR_IO, &model, err));
    assert_done(&f, ptq_config_create(f.context, &f.config));
    assert_done(&f, ptq_config_set_bytes(f.context, f.config, "model", "replaced", 8));
    assert_done(&f, ptq_config_set_bytes(f.context, f.config, "model", model.data, model.size));
    assert_done(&f, ptq_config_parse(f.context, f.config,
                                     "{effort: fast, weights: {type: int8}, check: {labels: y}}"));
    ptq_file_unmap(&model);
    return 0;
}

static int close_demo(void **state)
{
    fixture *f = *state;

    ptq_context_free(f->context);
    ptq_config_free(f->config);
    return 0;
}

static ptq_session *fed_session(fixture *f, int64_t rows)
{
    /* The model takes noise for a bag. */
    static const int32_t labels[IMAGES] = {8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8};
    const int64_t shape[] = {rows, 1, 28, 28};
    ptq_session *session;

    assert_done(f, ptq_session_open(f->context, f->config, &session));
    for (int64_t first = 0; first < IMAGES; first += rows) {
        const ptq_view batch[] = {{f->images[first], PTQ_ELEMENT_FLOAT32, 4, .shape = shape},
                                  {labels + first, PTQ_ELEMENT_INT32, 1, .shape = shape}};

        assert_done(f, ptq_session_push(f->context, session, PTQ_FOR_CALIBRATION, batch, 2));
    }
    return session;
}

static ptq_report *fed_report(fixture *f, int64_t rows)
{
    ptq_session *session = fed_session(f, rows);
    ptq_report *report;

    assert_done(f, ptq_session_finish(f->context, session, &to_bytes, &report));
    ptq_session_free(session);
    return report;
}

typedef struct metric_calls {
    size_t count;
    ptq_status status;
} metric_calls;

/* How many samples have their highest score at class 8, plus 100 for the float model. */
static ptq_status count_bags(void *user, const ptq_metric_input *input, ptq_metric_result *result)
{
    metric_calls *calls = user;

    assert_int_equal(input->is_quantized, calls->count++);
    assert_true(input->sample_count == IMAGES && input->output_count == 1 && !input->file);
    result->value = input->is_quantized ? 0 : 100;
    for (size_t i = 0; i < IMAGES; i++) {
        const ptq_view *view = &input->outputs[i];
        const float *scores = view->data;
        int64_t best = 0;

        assert_true(view->type == PTQ_ELEMENT_FLOAT32 && view->rank == 2 && view->shape[1] == 10);
        assert_string_equal(view->name, "scores");
        assert_true(input->indices[i] == (int64_t)i && strstr(input->names[i], input->files[i]));
        for (int64_t k = 1; k < view->shape[1]; k++)
            best = scores[k] > scores[best] ? k : best;
        result->value += best == 8;
    }
    snprintf(result->message, sizeof result->message, "no references");
    return calls->status;
}

static double number_at(const ptq_report *report, fixture *f, const char *path)
{
    ptq_field *root;

    assert_done(f, ptq_report_fields(f->context, report, &root));

    const double number = ptq_field_number(ptq_field_find(root, path));
    ptq_field_free(root);
    return number;
}

static void a_metric_gets_views_of_the_outputs(void **state)
{
    fixture *f = *state;
    metric_calls calls = {0};

    assert_int_equal(ptq_context_set_metric(f->context, count_bags, &calls, 2), PTQ_ERR_USAGE);
    assert_done(f, ptq_context_set_metric(f->context, count_bags, &calls, 0));

    ptq_report *report = fed_report(f, 4);
    assert_int_equal(calls.count, 2);
    assert_true(number_at(report, f, "metric.float") ==
                100 + round(IMAGES * number_at(report, f, "accuracy.float")));
    assert_true(number_at(report, f, "metric.quantized") ==
                round(IMAGES * number_at(report, f, "accuracy.quantized")));
    ptq_report_free(report);

    ptq_session *session = fed_session(f, 4);
    calls = (metric_calls){.status = PTQ_ERR_CONFIG};
    assert_int_equal(ptq_session_finish(f->context, session, &to_bytes, &report), PTQ_ERR_DATA);
    assert_string_equal(ptq_context_error(f->context),
                        "the metric of the float model: no references");
    ptq_session_free(session);

    assert_done(f, ptq_context_set_metric(f->context, NULL, NULL, 0));
    ptq_report_free(fed_report(f, 4));
    assert_int_equal(calls.count, 1);
}

static void batching_does_not_change_the_model(void **state)
{
    ptq_report *whole = fed_report(*state, IMAGES), *parts = fed_report(*state, 3);
    size_t whole_size, parts_size;
    const void *a = ptq_report_model(whole, &whole_size), *b = ptq_report_model(parts, &parts_size);

    assert_true(whole_size > 0 && whole_size == parts_size);
    assert_memory_equal(a, b, whole_size);
    ptq_report_free(whole);
    ptq_report_free(parts);
}

static void fields_follow_the_json_report(void **state)
{
    fixture *f = *state;
    ptq_report *report = fed_report(f, IMAGES);
    ptq_field *root;
    size_t size;

    ptq_report_model(report, &size);
    assert_done(f, ptq_report_fields(f->context, report, &root));
    ptq_report_free(report);

    const ptq_field *outputs = ptq_field_find(root, "outputs");
    assert_true(ptq_field_number(ptq_field_find(root, "size.quantized_bytes")) == (double)size);
    assert_true(ptq_field_number(ptq_field_find(root, "passed")) == 1);
    assert_int_equal(ptq_field_count(outputs), 1);
    assert_ptr_equal(ptq_field_at(outputs, 0), ptq_field_find(root, "outputs.0"));
    assert_string_equal(ptq_field_text(ptq_field_find(outputs, "0.name")), "scores");
    assert_null(ptq_field_text(ptq_field_find(ptq_field_at(outputs, 1), "name")));
    assert_true(isnan(ptq_field_number(ptq_field_find(root, "size.missing.deeper"))));
    ptq_field_free(root);
}

static void a_bad_view_is_refused(void **state)
{
    fixture *f = *state;
    const int64_t shape[] = {2, -1};
    const ptq_view views[] = {
        {f->images, PTQ_ELEMENT_INT4, 1, .shape = shape},
        {f->images, (ptq_element)99, 1, .shape = shape},
        {f->images, PTQ_ELEMENT_FLOAT32, 2, .shape = shape},
        {f->images, PTQ_ELEMENT_FLOAT32, 9, .shape = shape},
        {f->images, PTQ_ELEMENT_FLOAT32, 1, .shape = NULL},
        {NULL, PTQ_ELEMENT_FLOAT32, 1, .shape = shape},
        {(char *)f->images + 1, PTQ_ELEMENT_FLOAT32, 1, .shape = shape},
    };
    ptq_metrics metrics = PTQ_METRICS_INIT;

    for (const ptq_view *view = views; view < views + PTQ_COUNT(views); view++)
        assert_int_equal(ptq_metrics_measure(f->context, view, view, &metrics), PTQ_ERR_USAGE);
}

static void a_result_fills_only_the_size_that_it_states(void **state)
{
    fixture *f = *state;
    const ptq_view view = {f->images, PTQ_ELEMENT_FLOAT32, .rank = 0};
    ptq_metrics earlier = {offsetof(ptq_metrics, agreement), .agreement = 7};
    struct {
        ptq_metrics known;
        double later;
    } later = {{.size = sizeof later}, 7};

    assert_done(f, ptq_metrics_measure(f->context, &view, &view, &earlier));
    assert_done(f, ptq_metrics_measure(f->context, &view, &view, &later.known));
    assert_true(isinf(earlier.sqnr_db) && earlier.agreement == 7);
    assert_true(later.known.agreement == 1 && later.later == 0);
}

/* Odd sizes, along the last axis, with zero points: every tail of the packing. */
static void check_layer(fixture *f, int bits, ptq_scaling scaling, float input_scale)
{
    enum { DEPTH = 37, OUTPUTS = 5, ROWS = 9, SCALES = OUTPUTS * 3 };
    int8_t codes[DEPTH][OUTPUTS];
    float scales[SCALES], weights[DEPTH][OUTPUTS], got[ROWS][OUTPUTS];
    int32_t zeros[SCALES];
    const int64_t shape[] = {DEPTH, OUTPUTS}, input_shape[] = {ROWS, DEPTH};
    const ptq_view values = {f->images[ROWS], PTQ_ELEMENT_FLOAT32, 2, .shape = shape};
    const ptq_view input = {f->images, PTQ_ELEMENT_FLOAT32, 2, input_shape,
                            .strides = (const int64_t[]){PIXELS, 1}};
    const ptq_quantized tensor = {sizeof tensor, bits,     scaling, 16,   -1, 2,
                                  shape,         codes[0], scales,  zeros};
    const ptq_linear_options options = {sizeof options, 0, NULL, input_scale, -128};
    ptq_linear *linear;

    assert_done(f, ptq_quantize(f->context, &values,
                                &(ptq_quantize_options){sizeof(ptq_quantize_options), 0, &input},
                                &tensor));
    assert_done(f, ptq_dequantize(f->context, &tensor, weights[0]));
    assert_done(f, ptq_linear_create(f->context, &tensor, &options, &linear));
    assert_done(f, ptq_linear_run(f->context, linear, &input, got[0]));
    ptq_linear_free(linear);
    for (size_t i = 0; i < (size_t)ROWS * OUTPUTS; i++) {
        double want = 0;

        for (size_t k = 0; k < DEPTH; k++) {
            const float x = f->images[i / OUTPUTS][k];

            want += (double)(input_scale ? rintf(x) : x) * weights[k][i % OUTPUTS];
        }
        assert_true(fabs(got[i / OUTPUTS][i % OUTPUTS] / want - 1) < 1e-5);
    }
}

static void a_linear_multiplies_by_the_dequantized_weights(void **state)
{
    for (int bits = 4; bits <= 8; bits += 4)
        for (ptq_scaling scaling = 0; scaling <= PTQ_SCALE_PER_BLOCK; scaling++)
            for (int is_static = 0; is_static < 2; is_static++)
                check_layer(*state, bits, scaling, (float)is_static);
}

static void observers_merge_and_keep_their_channels(void **state)
{
    fixture *f = *state;
    const float x[2][2][2] = {{{1, 2}, {-3, 4}}, {{5, 0}, {6, -7}}};
    const ptq_view view = {x, PTQ_ELEMENT_FLOAT32, 3, (const int64_t[]){2, 2, 2}, NULL, "x"};
    ptq_observed_range range = PTQ_OBSERVED_RANGE_INIT;
    ptq_observers *observers;
    float least[2], most[2];

    assert_done(f, ptq_observers_create(f->context, &observers));
    assert_done(f, ptq_observers_add(f->context, observers, &view, 1));
    assert_done(f, ptq_observers_merge(f->context, observers, observers));
    assert_done(f, ptq_observers_range(f->context, observers, "x", NULL, &range));
    assert_done(f, ptq_observers_extremes(f->context, observers, "x", least, most, 2));
    assert_int_equal(range.values, 16);
    assert_true(least[0] == 0 && most[0] == 5 && least[1] == -7 && most[1] == 6);
    ptq_observers_free(observers);
}

static bool is_set(void *flag)
{
    return atomic_load((atomic_bool *)flag);
}

static void the_cancel_callback_stops_one_job(void **state)
{
    fixture *f = *state;
    ptq_session *session = fed_session(f, IMAGES);
    atomic_bool stop = true;
    ptq_report *report;

    ptq_context_set_cancel(f->context, is_set, &stop);
    assert_int_equal(ptq_session_finish(f->context, session, &to_bytes, &report),
                     PTQ_ERR_CANCELLED);
    assert_null(report);
    stop = false;
    assert_done(f, ptq_session_finish(f->context, session, &to_bytes, &report));
    ptq_report_free(report);
    ptq_session_free(session);
}

typedef struct endless {
    ptq_pool *pool;
    atomic_bool started;
} endless;

/* The calling thread's task ends once the other's has begun, which only a cancellation ends. */
static ptq_status work_until_cancelled(void *context, size_t index, size_t worker, ptq_error *err)
{
    endless *work = context;

    (void)index;
    if (worker)
        work->started = true;
    while (worker || !work->started)
        if (worker)
            PTQ_TRY(ptq_pool_poll(work->pool, err));
    return PTQ_OK;
}

static void a_waiting_caller_cancels_the_other_threads(void **state)
{
    endless work = {0};

    (void)state;
    assert_ok(ptq_pool_create(2, &work.pool, err));
    ptq_pool_watch(work.pool, (ptq_cancel){is_set, &work.started});
    assert_fails(ptq_pool_run(work.pool, 2, work_until_cancelled, &work, err), PTQ_ERR_CANCELLED,
                 "cancelled");
    ptq_pool_free(work.pool);
}

#define ON_DEMO(test) cmocka_unit_test_setup_teardown(test, open_demo, close_demo)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEMO(batching_does_not_change_the_model),
        ON_DEMO(a_metric_gets_views_of_the_outputs),
        ON_DEMO(fields_follow_the_json_report),
        ON_DEMO(a_bad_view_is_refused),
        ON_DEMO(a_result_fills_only_the_size_that_it_states),
        ON_DEMO(a_linear_multiplies_by_the_dequantized_weights),
        ON_DEMO(observers_merge_and_keep_their_channels),
        ON_DEMO(the_cancel_callback_stops_one_job),
        cmocka_unit_test(a_waiting_caller_cancels_the_other_threads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
