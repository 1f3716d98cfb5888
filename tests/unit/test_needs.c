/* The expected releases are the first that ran such files rightly: see docs/targets.md. */
#include "support/graphs.h"

#include "formats/needs.h"
#include "formats/onnx/source.h"
#include "formats/tflite/source.h"
#include "graph/qdq.h"
#include "rewrite/fold.h"

/* Frees the graph. */
static const char *onnx_release(test_graph *g, int opset, uint8_t ir_version)
{
    const uint8_t header[] = {ONNX_MODEL_IR_VERSION << 3, ir_version};
    const ptq_onnx_model source = {.opset = opset};
    ptq_bytes file = {header, sizeof header};
    const ptq_model model = {
        .format = PTQ_FORMAT_ONNX, .files = {&file, 1, 1}, .graph = g->graph, .source = &source};
    const char *version = ptq_model_needs(&model, &ptq_target_onnxruntime).version;

    graph_free(g);
    return version;
}

static void an_onnx_header_sets_a_release(void **state)
{
    (void)state;
    assert_string_equal(onnx_release(graph_new(), 13, 7), "1.7");
    assert_string_equal(onnx_release(graph_new(), 17, 8), "1.12");
    assert_string_equal(onnx_release(graph_new(), 21, 10), "1.18");
    assert_string_equal(onnx_release(graph_new(), 13, 11), "1.23");
    assert_string_equal(onnx_release(graph_new(), 27, 13), "1.32");
    assert_null(onnx_release(graph_new(), 28, 13));
    assert_null(onnx_release(graph_new(), 13, 100));
}

static test_graph *packed_product(int bits, int accuracy_level, bool has_bias)
{
    test_graph *g = graph_new();
    ptq_value *x = graph_input(g, "x", PTQ_F32, SHAPE(1, 32));
    ptq_value *y = graph_call(g, "com.microsoft.MatMulNBits", VALUES(x));

    assert_ok(ptq_attr_set_int(y->producer, "bits", bits, err));
    assert_ok(ptq_attr_set_int(y->producer, "accuracy_level", accuracy_level, err));
    if (has_bias)
        assert_ok(ptq_node_set_input(y->producer, 5, x, err));
    graph_output(g, y);
    return g;
}

static test_graph *int4_weights(bool cast)
{
    static const uint8_t pair[] = {0x21};
    test_graph *g = graph_new();
    ptq_value *codes = graph_constant(g, PTQ_I4, SHAPE(2), pair);

    if (cast) {
        codes = graph_call(g, "Cast", VALUES(codes));
        assert_ok(ptq_attr_set(codes->producer,
                               (ptq_attribute){"to", PTQ_ATTR_TYPE, .type = PTQ_I8}, err));
    }
    ptq_value *scale = graph_constant(g, PTQ_F32, SHAPE(1), NULL);
    graph_output(g, graph_call(g, PTQ_DEQUANTIZE, VALUES(codes, scale)));
    assert_ok(ptq_fold(g->graph, &ptq_target_onnxruntime, &g->engine, err));
    return g;
}

static void onnx_operators_raise_it(void **state)
{
    (void)state;
    assert_string_equal(onnx_release(packed_product(4, 1, false), 13, 7), "1.17");
    assert_string_equal(onnx_release(packed_product(4, 1, true), 13, 7), "1.19");
    assert_string_equal(onnx_release(packed_product(8, 4, true), 13, 7), "1.22");
    assert_string_equal(onnx_release(packed_product(8, 1, false), 21, 10), "1.23");
    assert_string_equal(onnx_release(int4_weights(false), 21, 10), "1.19");
    assert_string_equal(onnx_release(int4_weights(true), 21, 10), "1.23");
}

typedef struct tflite_layer {
    int32_t code;
    ptq_dtype activations, weights;
    size_t scales;
    int32_t block_size;
} tflite_layer;

static ptq_runtime_needs tflite_needs(tflite_layer layer, const ptq_target *target)
{
    static const float scales[] = {0.5F, 0.25F};
    static const int32_t inputs[] = {0, 1}, outputs[] = {0};
    ptq_tflite_tensor tensors[] = {
        {.type = ptq_tflite_type_code(layer.activations), .quantization.scales = {scales, 1}},
        {.type = ptq_tflite_type_code(layer.weights),
         .quantization = {.scales = {scales, layer.scales}, .block_size = layer.block_size}}};
    ptq_tflite_operator op = {.code = layer.code, .inputs = {inputs, 2}, .outputs = {outputs, 1}};
    ptq_tflite_subgraph subgraph = {.tensors = {tensors, 2, 2}, .operators = {&op, 1, 1}};
    size_t ids[PTQ_COUNT(tensors)] = {0}, *value_ids = ids;
    const ptq_tflite_source source = {.file.subgraphs = {&subgraph, 1, 1}, .value_ids = &value_ids};

    return ptq_model_needs(&(ptq_model){.format = PTQ_FORMAT_TFLITE, .source = &source}, target);
}

static void a_tflite_scheme_sets_a_release(void **state)
{
    static const struct {
        tflite_layer layer;
        const char *runtime, *version;
    } cases[] = {
        {{TFL_FULLY_CONNECTED, PTQ_I8, PTQ_I8, 2, 0}, "tflite-runtime", "2.10"},
        {{TFL_DEPTHWISE_CONV_2D, PTQ_I8, PTQ_I4, 2, 0}, "tflite-runtime", "2.13"},
        {{TFL_FULLY_CONNECTED, PTQ_F32, PTQ_I8, 2, 0}, "ai-edge-litert", "1.0"},
        {{TFL_FULLY_CONNECTED, PTQ_I8, PTQ_I4, 2, 0}, "ai-edge-litert", "1.1.2"},
        {{TFL_CONV_2D, PTQ_I16, PTQ_I4, 2, 0}, "ai-edge-litert", "1.1.2"},
        {{TFL_FULLY_CONNECTED, PTQ_F32, PTQ_I4, 1, 0}, "ai-edge-litert", "1.3"},
        {{TFL_FULLY_CONNECTED, PTQ_F32, PTQ_I4, 0, 32}, "ai-edge-litert", "2.1"},
    };

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(cases); i++) {
        const ptq_runtime_needs needs = tflite_needs(cases[i].layer, &ptq_target_litert);

        assert_string_equal(needs.runtime, cases[i].runtime);
        assert_string_equal(needs.version, cases[i].version);
        assert_int_equal(needs.needs_xnnpack, cases[i].layer.block_size != 0);
        assert_int_equal(needs.caveat != NULL, needs.needs_xnnpack);
        assert_null(tflite_needs(cases[i].layer, &ptq_target_litert_micro).version);
    }
}

static void an_integer_sum_has_a_caveat(void **state)
{
    (void)state;
    assert_contains(
        tflite_needs((tflite_layer){TFL_SUM, PTQ_I8, PTQ_I32, 0, 0}, &ptq_target_litert).caveat,
        "litert-reference");
    assert_null(
        tflite_needs((tflite_layer){TFL_SUM, PTQ_F32, PTQ_I32, 0, 0}, &ptq_target_litert).caveat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_onnx_header_sets_a_release),
        cmocka_unit_test(onnx_operators_raise_it),
        cmocka_unit_test(a_tflite_scheme_sets_a_release),
        cmocka_unit_test(an_integer_sum_has_a_caveat),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
