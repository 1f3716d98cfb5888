/* Winograd's convolution against the direct one, which weights that are not constant get. */
#include "support/graphs.h"

#include <math.h>

typedef struct layer {
    int64_t images, inputs, outputs, height, width;
    int64_t pads[4];
} layer;

static ptq_value *convolve(test_graph *g, const layer *l, ptq_value *x, ptq_value *weights,
                           ptq_value *bias)
{
    ptq_value *y = graph_call(g, "Conv", VALUES(x, weights, bias));

    assert_ok(ptq_attr_set_ints(y->producer, "pads", l->pads, 4, err));
    y->producer->fusion = (ptq_fusion){.clamps = l->images > 1, .min = -2, .max = 5};
    return y;
}

/* Infinite where the two are equal, which says that the layer ran directly. */
static double decibels_apart(const layer *l, ptq_isa isa)
{
    test_graph *g = graph_new();
    const ptq_tensor inputs[] = {
        graph_tensor(g, PTQ_F32, SHAPE(l->images, l->inputs, l->height, l->width), NULL),
        graph_tensor(g, PTQ_F32, SHAPE(l->outputs, l->inputs, 3, 3), NULL)};
    ptq_value *x = graph_input(g, "x", PTQ_F32, inputs[0].shape);
    ptq_value *given = graph_input(g, "w", PTQ_F32, inputs[1].shape);
    ptq_value *constant = graph_constant(g, PTQ_F32, inputs[1].shape, inputs[1].data);
    ptq_value *bias = graph_constant(g, PTQ_F32, SHAPE(l->outputs), NULL);
    double signal = 0, noise = 0;

    graph_output(g, convolve(g, l, x, given, bias));
    graph_output(g, convolve(g, l, x, constant, bias));
    g->engine.kernels = ptq_kernels_for(isa);

    const ptq_tensor *outputs = graph_run(g, inputs);
    const float *want = outputs[0].data, *got = outputs[1].data;
    for (size_t i = 0; i < ptq_tensor_count(outputs); i++) {
        signal += (double)want[i] * want[i];
        noise += pow(want[i] - got[i], 2);
    }
    graph_free(g);
    return 10 * log10(signal / noise);
}

static void each_way_of_cutting_a_layer_is_accurate(void **state)
{
    static const layer layers[] = {
        {1, 16, 16, 32, 32, {1, 1, 1, 1}},  /* one panel, whose weights are kept */
        {2, 21, 83, 29, 35, {0, 2, 1, 0}},  /* several, and parts of tiles and vectors */
        {1, 70, 9, 33, 30, {0, 0, 0, 0}},   /* sums narrower than the inputs that they replace */
        {2, 150, 70, 18, 19, {1, 1, 1, 1}}, /* pieces of the channels */
        {1, 90, 64, 34, 33, {1, 1, 1, 1}},  /* transformed again for each block */
        {1, 48, 48, 2, 120, {1, 1, 1, 1}},  /* too low for the larger form */
        {1, 32, 32, 12, 12, {7, 6, 5, 9}},  /* tiles that lie wholly in the pads */
    };

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(layers); i++)
        for (ptq_isa isa = 0; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa)) {
            const double db = decibels_apart(&layers[i], isa);

            if (!(db > 110) || isinf(db))
                fail_now("layer %zu on %s: %g dB", i, ptq_isa_names[isa], db);
        }
}

static void a_small_image_runs_directly_however_many_there_are(void **state)
{
    (void)state;
    assert_true(isinf(decibels_apart(&(layer){60, 32, 32, 3, 3, {1, 1, 1, 1}}, PTQ_ISA_COUNT)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_of_cutting_a_layer_is_accurate),
        cmocka_unit_test(a_small_image_runs_directly_however_many_there_are),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
