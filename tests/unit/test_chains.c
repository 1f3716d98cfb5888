/* Random graphs of layers and element-wise steps give the same bits chained as step by step. */
#include "support/graphs.h"

enum { TRIALS = 120, STEPS = 14, MOST_VALUES = 8 * STEPS };

typedef struct trial {
    test_graph *g;
    int64_t channels;
    ptq_tensor input;
    ptq_value *values[STEPS + 1]; /* all of the input's shape */
    size_t count;
    bool tapped[MOST_VALUES];
    const ptq_tensor *seen[MOST_VALUES];
    size_t skipped; /* values that a run never wrote out */
} trial;

static int64_t pick(trial *t, int64_t least, int64_t most)
{
    return random_int(&t->g->seed, least, most);
}

/* Mostly one of the latest, so that chains form. */
static ptq_value *earlier(trial *t)
{
    const int64_t last = (int64_t)t->count - 1;

    return t->values[pick(t, pick(t, 0, 4) ? PTQ_MAX(last - 1, 0) : 0, last)];
}

static ptq_value *constant(trial *t, ptq_shape shape)
{
    return graph_constant(t->g, PTQ_F32, shape, NULL);
}

static ptq_value *layer(trial *t, ptq_value *x)
{
    const int64_t c = t->channels, width = t->input.shape.dims[3], side = pick(t, 0, 1) * 2 + 1;
    const int64_t groups = pick(t, 0, 1) ? c : 1, pad = side / 2;

    if (!pick(t, 0, 2))
        return graph_call(t->g, "MatMul", VALUES(x, constant(t, SHAPE(width, width))));
    ptq_value *y =
        graph_call(t->g, "Conv", VALUES(x, constant(t, SHAPE(c, c / groups, side, side))));
    assert_ok(ptq_attr_set_int(y->producer, "group", groups, err));
    assert_ok(ptq_attr_set_ints(y->producer, "pads", (int64_t[]){pad, pad, pad, pad}, 4, err));
    return y;
}

static ptq_value *step(trial *t)
{
    static const char *const unary[] = {"Tanh", "Relu", "Erf", "Sin"};
    static const char *const binary[] = {"Add", "Sub", "Mul", "Max"};
    const int64_t *dims = t->input.shape.dims;
    const ptq_shape shapes[] = {{0}, SHAPE(dims[3]), SHAPE(dims[1], 1, 1), SHAPE(dims[2], 1)};
    ptq_value *x = t->values[t->count - 1];
    const int64_t kind = pick(t, 0, 5);

    if (kind == 0)
        return layer(t, earlier(t));
    if (kind == 1)
        return graph_call(t->g, unary[pick(t, 0, 3)], VALUES(x));
    ptq_value *other = kind < 4 ? earlier(t) : constant(t, shapes[pick(t, 0, 3)]);
    const char *op = binary[pick(t, 0, 3)];
    return pick(t, 0, 1) ? graph_call(t->g, op, VALUES(x, other))
                         : graph_call(t->g, op, VALUES(other, x));
}

static void build(trial *t, uint64_t seed)
{
    t->g = graph_new();
    t->g->seed = seed;
    t->channels = pick(t, 1, 20);
    const ptq_shape shape =
        SHAPE(1 + (int64_t)seed % 2, t->channels, 1 + (int64_t)seed % 19, pick(t, 1, 24));
    t->input = graph_tensor(t->g, PTQ_F32, shape, NULL);
    t->values[t->count++] = graph_input(t->g, "x", PTQ_F32, shape);
    while (t->count <= STEPS) {
        ptq_value *value = step(t);

        t->values[t->count++] = value;
        t->tapped[value->id] = !pick(t, 0, 7);
        if (t->count > STEPS || !pick(t, 0, 11))
            graph_output(t->g, value);
    }
}

static void assert_same_bits(const ptq_tensor *want, const ptq_tensor *got)
{
    assert_int_equal(want->layout, got->layout);
    assert_memory_equal(want->data, got->data, ptq_tensor_bytes(want));
}

static const ptq_tensor *copy_of(trial *t, const ptq_tensor *tensor)
{
    ptq_tensor copy = graph_tensor(t->g, PTQ_F32, tensor->shape, tensor->data);

    copy.layout = tensor->layout;
    return ptq_arena_copy(&t->g->arena, &copy, sizeof copy);
}

static ptq_status keep(void *user, const ptq_node *node, const ptq_tensor *outputs, ptq_error *err)
{
    trial *t = user;

    (void)err;
    t->seen[node->outputs.items[0]->id] = copy_of(t, outputs);
    return PTQ_OK;
}

static ptq_status compare(void *user, const ptq_node *node, const ptq_tensor *outputs,
                          ptq_error *err)
{
    trial *t = user;
    const size_t id = node->outputs.items[0]->id;

    (void)err;
    t->skipped += !outputs->data;
    if (t->tapped[id])
        assert_same_bits(t->seen[id], outputs);
    return PTQ_OK;
}

static void check(trial *t, ptq_runner *runner)
{
    const size_t count = t->g->graph->outputs.count;
    const ptq_tensor *want[STEPS];

    assert_ok(ptq_runner_run(runner, &t->input, &(ptq_tap){keep, .user = t}, err));
    for (size_t i = 0; i < count; i++)
        want[i] = copy_of(t, &ptq_runner_outputs(runner)[i]);
    for (int run = 0; run < 3; run++) {
        const ptq_tap tap = {compare, .user = t};

        if (run == 1)
            ptq_runner_narrow_taps(runner, t->tapped);
        assert_ok(ptq_runner_run(runner, &t->input, run ? &tap : NULL, err));
        for (size_t i = 0; i < count; i++)
            assert_same_bits(want[i], &ptq_runner_outputs(runner)[i]);
    }
}

static void chains_change_no_output_and_no_tapped_value(void **state)
{
    size_t skipped = 0;

    (void)state;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        trial t = {0};
        ptq_program *program;
        ptq_runner *runner;

        build(&t, seed);
        assert_ok(ptq_program_create(t.g->graph, NULL, &ptq_target_onnxruntime, &t.g->engine,
                                     &program, err));
        assert_ok(ptq_runner_create(program, &runner, err));
        check(&t, runner);
        skipped += t.skipped;
        ptq_runner_free(runner);
        ptq_program_free(program);
        graph_free(t.g);
    }
    assert_true(skipped > TRIALS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chains_change_no_output_and_no_tapped_value),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
