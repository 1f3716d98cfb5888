#include "support/testing.h"

#include "base/files/output.h"
#include "config/load.h"
#include "config/values.h"

#include <locale.h>
#include <math.h>
#include <string.h>

typedef struct fixture {
    ptq_options options;
    ptq_staging file;
} fixture;

static int set_up(void **state)
{
    static fixture made;

    made.options = ptq_options_default();
    assert_ok(ptq_staging_open(&made.file, P_tmpdir "/job.yaml", err));
    *state = &made;
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;

    ptq_options_free(&f->options);
    ptq_staging_close(&f->file);
    return 0;
}

static ptq_status load(fixture *f, const char *yaml, ptq_error *err)
{
    PTQ_TRY(ptq_file_replace(f->file.path, yaml, strlen(yaml), err));
    return ptq_options_load(&f->options, f->file.path, err);
}

static void assert_beside_config(const fixture *f, const char *path, const char *name)
{
    assert_memory_equal(path, f->file.folder, strlen(f->file.folder));
    assert_string_equal(path + strlen(f->file.folder), name);
}

static void every_kind_of_key_is_read(void **state)
{
    fixture *f = *state;
    const ptq_options *options = &f->options;

    assert_ok(load(f,
                   "\xef\xbb\xbf---\r\n"
                   "model: m.onnx\r\n"
                   "output: /out/q.onnx\r\n"
                   "target: LiteRT-Micro\r\n"
                   "effort: BEST\r\n"
                   "weights: {type: Int4, granularity: block, block_size: \"64\"}\r\n"
                   "activations:\r\n  type: dynamic\r\n  symmetric: Yes\r\n"
                   "calibration: {samples: 1e3, method: mse, signature: encode}\r\n"
                   "check: {labels: y.csv, require: {sqnr_db: '20.5', agreement: .98}}\r\n"
                   "report:\r\n---\r\n",
                   err));
    assert_beside_config(f, options->model, "m.onnx");
    assert_string_equal(options->output, "/out/q.onnx");
    assert_int_equal(options->target, PTQ_TARGET_LITERT_MICRO);
    assert_int_equal(options->effort, PTQ_EFFORT_BEST);
    assert_int_equal(options->scheme.weights.type, PTQ_WEIGHTS_INT4);
    assert_int_equal(options->scheme.weights.granularity, PTQ_BY_BLOCK);
    assert_int_equal(options->scheme.weights.block_size, 64);
    assert_int_equal(options->scheme.activations.type, PTQ_ACTIVATIONS_DYNAMIC);
    assert_true(options->scheme.activations.symmetric);
    assert_int_equal(options->calibration.samples, 1000);
    assert_int_equal(options->calibration.method, PTQ_RANGE_MSE);
    assert_true(options->calibration.percentile == 99.99);
    assert_string_equal(options->calibration.signature, "encode");
    assert_string_equal(options->check.labels, "y.csv");
    assert_beside_config(f, options->check.labels_path, "y.csv");
    assert_true(options->check.require.figures[PTQ_OF_SQNR] == 20.5);
    assert_true(options->check.require.figures[PTQ_OF_AGREEMENT] == 0.98);
    assert_true(isnan(options->check.require.accuracy_drop));
}

static void a_rule_changes_only_the_keys_that_it_gives(void **state)
{
    fixture *f = *state;
    ptq_scheme scheme = {{PTQ_WEIGHTS_INT4, PTQ_BY_BLOCK, .block_size = 16},
                         {PTQ_ACTIVATIONS_INT16, .symmetric = true}};

    assert_ok(load(f,
                   "rules:\n"
                   "  - match: {name: '/fc/*', op: Gemm}\n"
                   "    weights: {type: int8}\n"
                   "    activations: {symmetric: false}\n",
                   err));
    const ptq_rule *rule = &f->options.rules.items[0];
    assert_string_equal(rule->name, "/fc/*");
    assert_string_equal(rule->op, "Gemm");
    assert_beside_config(f, rule->place, "job.yaml:2");
    ptq_rule_apply(rule, &scheme);
    assert_int_equal(scheme.weights.type, PTQ_WEIGHTS_INT8);
    assert_int_equal(scheme.weights.granularity, PTQ_BY_BLOCK);
    assert_int_equal(scheme.weights.block_size, 16);
    assert_int_equal(scheme.activations.type, PTQ_ACTIVATIONS_INT16);
    assert_false(scheme.activations.symmetric);
}

static void own_keys_and_earlier_merges_win(void **state)
{
    fixture *f = *state;

    assert_ok(load(f,
                   "rules:\n"
                   "  - &a {match: {op: Conv}, weights: {type: int4, block_size: 8}}\n"
                   "  - &b {match: {op: Add}, activations: {type: float}}\n"
                   "  - {<<: [*a, *b], weights: {type: float}}\n",
                   err));
    const ptq_rule *rule = &f->options.rules.items[2];
    ptq_scheme scheme = f->options.scheme;
    ptq_rule_apply(rule, &scheme);
    assert_string_equal(rule->op, "Conv");
    assert_int_equal(scheme.weights.type, PTQ_WEIGHTS_FLOAT);
    assert_int_equal(scheme.weights.block_size, 32);
    assert_int_equal(scheme.activations.type, PTQ_ACTIVATIONS_FLOAT);
}

static void mistakes_name_the_line_and_the_remedy(void **state)
{
    static const char *const cases[][2] = {
        {"model: m\nwieghts: {}", "job.yaml:2: unknown key 'wieghts'; the nearest are 'weights'"},
        {"check:\n  sqnr_db: 3",
         ":2: unknown key 'check.sqnr_db'; the nearest are 'check.require.s"},
        {"rules:\n- match: {nmae: x}",
         ":2: unknown key 'match.nmae' in a rule; the nearest are 'ma"},
        {"match: {name: x}", ":1: unknown key 'match'"},
        {"'': 1", ":1: unknown key ''"},
        {"weights.type: int8", ":1: unknown key 'weights.type'; in YAML"},
        {"\neffort: fats", ":2: effort takes standard, fast or best; found 'fats'"},
        {"model: a\n\nmodel: b", ":3: 'model' is given twice, first on line 1"},
        {"model: [a]", ":1: model takes a path; found a list"},
        {"model:", ":1: model takes a path; found no value"},
        {"model: \"a\\0b\"", "found a zero byte"},
        {"weights: int8", ":1: weights takes keys with values, such as 'type'"},
        {"- model", ":1: a config takes keys with values"},
        {"rules: {match: {op: Conv}}", ":1: rules takes a list of rules; found a mapping"},
        {"rules:\n- match: {op: Conv}", ":2: the rule changes nothing"},
        {"check: {require: {agreement: 98}}", "a number from 0 to 1"},
        {"check: {require: {agreement: '0,98'}}", "such as 0.98; found '0,98'"},
        {"check: {require: {sqnr_db: nan}}", "found 'nan'"},
        {"calibration: {samples: 1.000}", "a whole number"},
        {"calibration: {samples: 0}", "or all"},
        {"activations: {symmetric: maybe}", "true or false"},
        {"images: {resize: [1, 2, 3]}",
         ":1: images.resize takes a whole number or [height, width]"},
        {"images: {resize: '1,024'}", "found '1,024'"},
        {"images: {crop: 0.875}", "found '0.875'"},
        {"images: {mean: [0,485, 0,456, 0,406]}", "such as [0.485, 0.456, 0.406]; found '[0, 485,"},
        {"images: {mean: [1, [2], 3]}", "found '[1, ?, 3]'"},
        {"images: {std: [1, 0, 1]}", "images.std takes a number or a list of three, from 1e-06"},
        {"weights:\n\ttype: int8", ":2: bad YAML"},
        {"model: 'm\noutput: q", "a quoted scalar from line 1"},
        {"model: m\noutput: \xe9\n", ":2: not YAML text"},
        {"model: a\n---\nmodel: b", ":3: a second YAML document"},
        {"# nothing\n", "the config is empty"},
        {"model: *nowhere", ":1: bad YAML at column 8: found undefined alias"},
        {"&a {<<: *a}", "refer to themselves"},
        {"&a {weights: *a}", "unknown key 'weights.weights'"},
        {"<<: 3", "takes a mapping"},
        {"model: {{model}}", "model takes a path"},
        {"model: [[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]", "nested more than"},
    };
    fixture *f = *state;

    for (size_t i = 0; i < PTQ_COUNT(cases); i++) {
        assert_fails(load(f, cases[i][0], err), PTQ_ERR_CONFIG, cases[i][1]);
        assert_null(f->options.model);
    }
}

static void alias_expansion_is_bounded(void **state)
{
    ptq_buffer yaml = {0};

    ptq_buffer_printf(&yaml, "<<:\n- &a0 {effort: fast}\n");
    for (int level = 1; level < 14; level++) {
        ptq_buffer_printf(&yaml, "- &a%d {<<: [", level);
        for (int i = 0; i < 10; i++)
            ptq_buffer_printf(&yaml, "*a%d, ", level - 1);
        ptq_buffer_printf(&yaml, "]}\n");
    }
    assert_fails(load(*state, yaml.data, err), PTQ_ERR_CONFIG, "aliases expand too far");
    ptq_buffer_free(&yaml);
}

static void setters_override_key_by_key(void **state)
{
    fixture *f = *state;
    ptq_options *options = &f->options;

    assert_ok(load(f,
                   "weights: {granularity: tensor}\ncalibration: {samples: 5}\n"
                   "check: {labels: y, require: {sqnr_db: 3}}\n"
                   "rules: [{weights: {type: int4}}, {weights: {type: int8}}]",
                   err));
    assert_ok(ptq_options_set_yaml(options, "weights", "{type: float}", err));
    assert_ok(ptq_options_set_yaml(options, "calibration.samples", "All", err));
    assert_ok(ptq_options_set_yaml(options, "check", "null", err));
    assert_ok(ptq_options_set_yaml(options, "output", "'a b.onnx'", err));
    assert_ok(ptq_options_set(options, "model", "[a]: #1.onnx", err));
    assert_ok(
        ptq_options_set_yaml(options, "rules", "[{match: {op: A}, weights: {type: int4}}]", err));
    assert_fails(ptq_options_set_yaml(options, "rules", "[3]", err), PTQ_ERR_CONFIG,
                 "a rule takes");
    assert_fails(ptq_options_set_yaml(options, "effort", "", err), PTQ_ERR_CONFIG, "no value");
    assert_fails(ptq_options_set_yaml(options, "images.crop", "[]", err), PTQ_ERR_CONFIG,
                 "found '[]'");
    assert_fails(ptq_options_set(options, "weights", "int4", err), PTQ_ERR_CONFIG, "takes keys");

    assert_int_equal(options->scheme.weights.type, PTQ_WEIGHTS_FLOAT);
    assert_int_equal(options->scheme.weights.granularity, PTQ_BY_TENSOR);
    assert_int_equal(options->calibration.samples, 0);
    assert_true(isnan(options->check.require.figures[PTQ_OF_SQNR]));
    assert_null(options->check.labels_path);
    assert_string_equal(options->output, "a b.onnx");
    assert_string_equal(options->model, "[a]: #1.onnx");
    assert_int_equal(options->rules.count, 1);
    assert_string_equal(options->rules.items[0].op, "A");
}

static void every_example_is_valid(void **state)
{
    fixture *f = *state;

    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (key->example)
            assert_ok(ptq_options_set_yaml(&f->options, key->name, key->example, err));
    assert_int_equal(f->options.rules.count, 1);
}

static void numbers_ignore_the_locale(void **state)
{
    fixture *f = *state;

    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8"))
        skip();
    assert_ok(ptq_options_set(&f->options, "check.require.agreement", "0.5", err));
    setlocale(LC_NUMERIC, "C");
    assert_true(f->options.check.require.figures[PTQ_OF_AGREEMENT] == 0.5);
}

#define with_fixture(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_fixture(every_kind_of_key_is_read),
        with_fixture(a_rule_changes_only_the_keys_that_it_gives),
        with_fixture(own_keys_and_earlier_merges_win),
        with_fixture(mistakes_name_the_line_and_the_remedy),
        with_fixture(alias_expansion_is_bounded),
        with_fixture(setters_override_key_by_key),
        with_fixture(every_example_is_valid),
        with_fixture(numbers_ignore_the_locale),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
