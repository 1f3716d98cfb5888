#include "support/graphs.h"

#include "exec/buffers.h"

#include <string.h>

static void live_buffers_never_overlap(void **state)
{
    enum { COUNT = 200, MOST_BYTES = 1000, LONGEST_LIFE = 6 };
    ptq_lifetime buffers[COUNT], *list[COUNT];
    void *data[COUNT];
    ptq_arena arena = {0};
    uint64_t seed = 3;

    (void)state;
    for (size_t i = 0; i < COUNT; i++) {
        buffers[i] = (ptq_lifetime){.data = &data[i], .first = i / 2};
        buffers[i].bytes = i % 9 ? (size_t)random_int(&seed, 1, MOST_BYTES) : 0;
        buffers[i].last = i == 7 ? SIZE_MAX : i / 2 + (size_t)random_int(&seed, 0, LONGEST_LIFE);
        list[i] = &buffers[i];
    }
    assert_ok(ptq_buffers_place(list, COUNT, &arena, &(ptq_block){0}, err));
    for (size_t i = 0; i < COUNT; i++) {
        const uintptr_t start = (uintptr_t)data[i], end = start + buffers[i].bytes;

        assert_int_equal(start % PTQ_ALIGNMENT, 0);
        assert_in_range(buffers[i].offset, 0, 2 * LONGEST_LIFE * MOST_BYTES);
        memset(data[i], 1, buffers[i].bytes);
        for (size_t j = i + 1; j < COUNT && buffers[j].first <= buffers[i].last; j++)
            assert_true(end <= (uintptr_t)data[j] ||
                        (uintptr_t)data[j] + buffers[j].bytes <= start);
    }
    ptq_arena_free(&arena);
}

typedef struct session {
    test_graph *g;
    ptq_value *x;
    ptq_program *program;
    ptq_runner *runner;
} session;

static int open_session(void **state)
{
    session *s = test_calloc(1, sizeof *s);

    s->g = graph_new();
    s->x = graph_input(s->g, "x", PTQ_F32, SHAPE(-1, -1));
    *state = s;
    return 0;
}

static int close_session(void **state)
{
    session *s = *state;

    ptq_runner_free(s->runner);
    ptq_program_free(s->program);
    graph_free(s->g);
    test_free(s);
    return 0;
}

static ptq_status start(session *s, const ptq_range *range, ptq_error *err)
{
    PTQ_TRY(ptq_program_create(s->g->graph, range, &ptq_target_onnxruntime, &s->g->engine,
                               &s->program, err));
    return ptq_runner_create(s->program, &s->runner, err);
}

#define FLOATS(s, shape, ...) graph_tensor((s)->g, PTQ_F32, shape, (float[]){__VA_ARGS__})

static void run(const session *s, ptq_tensor input)
{
    assert_ok(ptq_runner_run(s->runner, &input, NULL, err));
}

static void assert_output(const session *s, size_t index, ptq_tensor want)
{
    assert_tensors_close(&want, &ptq_runner_outputs(s->runner)[index], 0);
}

static ptq_value *indices(const session *s, ptq_shape shape, const int64_t *items)
{
    return graph_constant(s->g, PTQ_I64, shape, items);
}

static void a_range_runs_only_its_own_nodes(void **state)
{
    session *s = *state;
    ptq_value *given = graph_call(s->g, "Unknown", VALUES(s->x));
    ptq_value *wanted = graph_call(s->g, "Neg", VALUES(graph_call(s->g, "Abs", VALUES(given))));
    ptq_value *beside = graph_call(s->g, "Add", VALUES(wanted, s->x));

    graph_output(s->g, beside);
    assert_fails(start(s, NULL, err), PTQ_ERR_MODEL, "Unknown node");
    assert_fails(start(s, &(ptq_range){.inputs = &given, &beside, 1, 1}, err), PTQ_ERR_MODEL,
                 "nothing computes its input 'x'");
    assert_ok(start(s, &(ptq_range){.inputs = &given, (ptq_value *[]){wanted, given}, 1, 2}, err));
    run(s, FLOATS(s, SHAPE(2), 1, -2));
    assert_output(s, 0, FLOATS(s, SHAPE(2), -1, -2));
    assert_output(s, 1, FLOATS(s, SHAPE(2), 1, -2));
}

static void a_given_value_replaces_one_output_of_a_node(void **state)
{
    session *s = *state;
    ptq_value *top = graph_call(s->g, "Split", VALUES(s->x)), *bottom;

    assert_ok(ptq_value_add(s->g->graph, "bottom", &bottom, err));
    assert_ok(ptq_node_set_output(top->producer, 1, bottom, err));
    ptq_value *sum = graph_call(s->g, "Add", VALUES(top, bottom));
    graph_output(s->g, sum);

    const ptq_tensor inputs[] = {FLOATS(s, SHAPE(2, 1), 1, 2), FLOATS(s, SHAPE(1, 1), 10)};
    assert_ok(start(s, &(ptq_range){.inputs = (ptq_value *[]){s->x, bottom}, &sum, 2, 1}, err));
    assert_ok(ptq_runner_run(s->runner, inputs, NULL, err));
    assert_output(s, 0, FLOATS(s, SHAPE(1, 1), 11));
}

static void shape_arithmetic_follows_each_input(void **state)
{
    session *s = *state;
    ptq_value *shape = graph_call(s->g, "Shape", VALUES(s->x));
    ptq_value *swapped =
        graph_call(s->g, "Gather", VALUES(shape, indices(s, SHAPE(2), (int64_t[]){1, 0})));
    ptq_tensor vector = FLOATS(s, SHAPE(2), 1, 2);

    graph_output(s->g, graph_call(s->g, "Reshape", VALUES(s->x, swapped)));
    assert_ok(start(s, NULL, err));
    for (int round = 0; round < 2; round++) {
        run(s, FLOATS(s, SHAPE(1, 3), 1, 2, 3));
        assert_output(s, 0, FLOATS(s, SHAPE(3, 1), 1, 2, 3));
        run(s, FLOATS(s, SHAPE(1, 3), 4, 5, 6));
        assert_output(s, 0, FLOATS(s, SHAPE(3, 1), 4, 5, 6));
        run(s, FLOATS(s, SHAPE(2, 1), 7, 8));
        assert_output(s, 0, FLOATS(s, SHAPE(1, 2), 7, 8));
        assert_fails(ptq_runner_run(s->runner, &vector, NULL, err), PTQ_ERR_DATA, "Gather node");
    }
}

/* Later nodes would take the memory of -x, were that not kept for the view of it. */
static void shapes_that_depend_on_data_resolve_as_they_are_reached(void **state)
{
    session *s = *state;
    ptq_value *counts = graph_call(s->g, "Cast", VALUES(s->x));
    ptq_value *shape =
        graph_call(s->g, "Reshape", VALUES(counts, indices(s, SHAPE(1), (int64_t[]){-1})));
    ptq_value *many = graph_call(s->g, "Concat", VALUES(s->x, s->x, s->x));
    ptq_value *view =
        graph_call(s->g, "Reshape", VALUES(graph_call(s->g, "Neg", VALUES(many)), shape));
    ptq_value *later = many;

    assert_ok(
        ptq_attr_set(counts->producer, (ptq_attribute){"to", PTQ_ATTR_TYPE, .type = PTQ_I64}, err));
    assert_ok(ptq_attr_set_int(many->producer, "axis", 0, err));
    for (int i = 0; i < 4; i++)
        later = graph_call(s->g, "Abs", VALUES(later));
    graph_output(s->g, view);
    graph_output(s->g, later);
    assert_ok(start(s, NULL, err));
    run(s, FLOATS(s, SHAPE(1, 2), 2, 3));
    assert_output(s, 0, FLOATS(s, SHAPE(2, 3), -2, -3, -2, -3, -2, -3));
    run(s, FLOATS(s, SHAPE(1, 2), 6, 1));
    assert_output(s, 0, FLOATS(s, SHAPE(6, 1), -6, -1, -6, -1, -6, -1));
}

static ptq_status note_layout(void *user, const ptq_node *node, const ptq_tensor *outputs,
                              ptq_error *err)
{
    (void)err;
    assert_string_equal(node->op, "Conv");
    *(ptq_layout *)user = outputs[0].layout;
    return PTQ_OK;
}

static void outputs_are_plain_and_of_the_graphs_type(void **state)
{
    session *s = *state;
    const uint16_t one = 0x3c00, two = 0x4000, four = 0x4400;
    ptq_value *weights = graph_constant(s->g, PTQ_F16, SHAPE(2, 1, 1), (uint16_t[]){two, one});
    const ptq_tensor input = graph_tensor(s->g, PTQ_F16, SHAPE(1, 1, 2), (uint16_t[]){one, two});
    ptq_layout layout = PTQ_PLAIN;

    graph_output(s->g, graph_call(s->g, "Conv", VALUES(s->x, weights)));
    graph_output(s->g, weights);
    assert_ok(start(s, NULL, err));
    assert_ok(ptq_runner_run(s->runner, &input, &(ptq_tap){note_layout, .user = &layout}, err));
    assert_int_equal(layout, PTQ_CHANNELS_LAST);
    assert_output(s, 0,
                  graph_tensor(s->g, PTQ_F16, SHAPE(1, 2, 2), (uint16_t[]){two, four, one, two}));
    assert_output(s, 1, *weights->constant);
}

#define SESSION_TEST(test) cmocka_unit_test_setup_teardown(test, open_session, close_session)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_buffers_never_overlap),
        SESSION_TEST(a_range_runs_only_its_own_nodes),
        SESSION_TEST(a_given_value_replaces_one_output_of_a_node),
        SESSION_TEST(shape_arithmetic_follows_each_input),
        SESSION_TEST(shapes_that_depend_on_data_resolve_as_they_are_reached),
        SESSION_TEST(outputs_are_plain_and_of_the_graphs_type),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
