/* The table of back ends, and the question that the planner, the fuser and the writers ask. */
#include "support/graphs.h"

#include "config/keys.h"

static void every_choice_of_the_key_has_its_back_end(void **state)
{
    const char *const *choices = ptq_key_find("target", false)->choices;

    (void)state;
    for (ptq_target_name name = PTQ_TARGET_FROM_FORMAT + 1; choices[name]; name++) {
        const ptq_target *target = NULL;

        for (ptq_format format = 0; !target && format <= PTQ_FORMAT_GGUF; format++)
            if (ptq_target_choose(name, format, &target, &(ptq_error){0}) != PTQ_OK)
                assert_null(target);
        assert_non_null(target);
        assert_string_equal(target->name, choices[name]);
    }
}

static void support_depends_on_the_runtime_and_the_scheme(void **state)
{
    static const struct {
        const ptq_target *target;
        const char *op;
        ptq_activation_type activations;
        int runs;
    } cases[] = {
        {&ptq_target_onnxruntime, "Conv", PTQ_ACTIVATIONS_INT8, PTQ_ON_INTEGERS},
        {&ptq_target_onnxruntime, "Conv", PTQ_ACTIVATIONS_INT16, PTQ_FAKE_QUANTIZED},
        {&ptq_target_onnxruntime, "Conv", PTQ_ACTIVATIONS_DYNAMIC, PTQ_ON_INTEGERS},
        {&ptq_target_onnxruntime, "ConvTranspose", PTQ_ACTIVATIONS_DYNAMIC, PTQ_IN_FLOAT},
        {&ptq_target_onnxruntime, "HardSwish", PTQ_ACTIVATIONS_INT8, PTQ_IN_FLOAT},
        {&ptq_target_litert, "Conv", PTQ_ACTIVATIONS_DYNAMIC, PTQ_ON_INTEGERS},
        {&ptq_target_litert, "HardSwish", PTQ_ACTIVATIONS_INT8, PTQ_ON_INTEGERS},
        {&ptq_target_litert, "HardSwish", PTQ_ACTIVATIONS_INT16, PTQ_IN_FLOAT},
        {&ptq_target_litert, "Gather", PTQ_ACTIVATIONS_INT16, PTQ_ON_INTEGERS},
        {&ptq_target_litert_micro, "Gather", PTQ_ACTIVATIONS_INT16, PTQ_IN_FLOAT},
        {&ptq_target_litert_reference, "ReduceSum", PTQ_ACTIVATIONS_INT8, PTQ_IN_FLOAT},
    };

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(cases); i++) {
        const ptq_node node = {.op = cases[i].op};
        const ptq_support support = ptq_target_support(
            cases[i].target, (ptq_kernel_query){&node, .activations = cases[i].activations});

        assert_int_equal(support.runs, cases[i].runs);
        assert_int_equal(support.reason != NULL, cases[i].runs == PTQ_IN_FLOAT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_choice_of_the_key_has_its_back_end),
        cmocka_unit_test(support_depends_on_the_runtime_and_the_scheme),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
