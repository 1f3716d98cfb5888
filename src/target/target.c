#include "target/target.h"

#include "graph/node.h"

ptq_status ptq_target_choose(ptq_target_name name, ptq_format format, const ptq_target **target,
                             ptq_error *err)
{
    if (format != PTQ_FORMAT_ONNX || name > PTQ_TARGET_ONNXRUNTIME)
        return ptq_fail(err, PTQ_ERR_CONFIG, "only ONNX models and the target onnxruntime work");
    *target = &ptq_target_onnxruntime;
    return PTQ_OK;
}

const ptq_integer_rule *ptq_target_rule(const ptq_target *target, const ptq_node *node)
{
    for (size_t i = 0; i < target->rule_count; i++)
        if (ptq_node_is(node, target->rules[i].op))
            return &target->rules[i];
    return NULL;
}
