#include "target/target.h"

#include "graph/node.h"

static const ptq_target *const targets[] = {
    [PTQ_TARGET_ONNXRUNTIME] = &ptq_target_onnxruntime,
    [PTQ_TARGET_LITERT] = &ptq_target_litert,
    [PTQ_TARGET_LITERT_REFERENCE] = &ptq_target_litert_reference,
    [PTQ_TARGET_LITERT_MICRO] = &ptq_target_litert_micro,
    [PTQ_TARGET_COMPRESSED_TENSORS] = &ptq_target_compressed_tensors,
    [PTQ_TARGET_GGUF] = &ptq_target_gguf,
};

static const struct {
    const char *name;
    const ptq_target *usual;
} formats[] = {
    [PTQ_FORMAT_ONNX] = {"ONNX", &ptq_target_onnxruntime},
    [PTQ_FORMAT_TFLITE] = {"TFLite", &ptq_target_litert},
    [PTQ_FORMAT_CHECKPOINT] = {"safetensors", &ptq_target_compressed_tensors},
    [PTQ_FORMAT_GGUF] = {"GGUF", &ptq_target_gguf},
};

ptq_status ptq_target_choose(ptq_target_name name, ptq_format format, const ptq_target **target,
                             ptq_error *err)
{
    const ptq_target *usual = formats[format].usual;
    const ptq_target *chosen = name == PTQ_TARGET_FROM_FORMAT ? usual : targets[name];

    if (chosen->format != format && !(chosen->takes_checkpoints && format == PTQ_FORMAT_CHECKPOINT))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "the target %s runs %s models, but this model is %s; use the target %s",
                        chosen->name, formats[chosen->format].name, formats[format].name,
                        usual->name);
    *target = chosen;
    return PTQ_OK;
}

static const ptq_integer_rule *find_rule(const ptq_integer_rule *rules, size_t count,
                                         const ptq_node *node)
{
    for (size_t i = 0; i < count; i++)
        if (ptq_node_is(node, rules[i].op) && (!rules[i].suits || rules[i].suits(node)))
            return &rules[i];
    return NULL;
}

const ptq_integer_rule *ptq_target_rule(const ptq_target *target, const ptq_node *node)
{
    const ptq_integer_rule *own = find_rule(target->rules, target->rule_count, node);

    if (own)
        return own->absent ? NULL : own;
    return find_rule(target->shared_rules, target->shared_rule_count, node);
}
