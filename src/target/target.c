#include "target/target.h"

#include "graph/node.h"
#include "kernels/isa.h"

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

ptq_support ptq_target_support(const ptq_target *target, ptq_kernel_query query)
{
    const ptq_integer_rule *rule = ptq_target_rule(target, query.node);
    const bool wide = query.activations == PTQ_ACTIVATIONS_INT16;
    const char *reason = target->refusal ? target->refusal(&query) : NULL;

    if (rule && wide && target->int16 == PTQ_INT16_FAKE_QUANTIZED)
        return (ptq_support){PTQ_FAKE_QUANTIZED, NULL};
    if (!reason && !rule)
        reason = "the runtime has no integer kernel for it";
    if (!reason && wide && rule->lacks_int16)
        reason = "the runtime has no int16 kernel for it";
    return (ptq_support){reason ? PTQ_IN_FLOAT : PTQ_ON_INTEGERS, reason};
}

bool ptq_target_runs_codes(const ptq_target *target, const ptq_node *node, const ptq_qtype *type)
{
    const bool wide = type->storage == PTQ_I16;
    const ptq_kernel_query query = {node, .activations =
                                              wide ? PTQ_ACTIVATIONS_INT16 : PTQ_ACTIVATIONS_INT8};

    return (!wide || target->int16 == PTQ_INT16_SYMMETRIC) &&
           ptq_target_support(target, query).runs == PTQ_ON_INTEGERS;
}

ptq_cpu ptq_target_cpu(const ptq_target *target, const ptq_options *options)
{
    if (options->cpu == PTQ_CPU_AUTO)
        return target->usually_on_arm ? PTQ_CPU_ARM : PTQ_CPU_AVX2;
    if (options->cpu != PTQ_CPU_NATIVE)
        return options->cpu;
#ifdef __aarch64__
    return PTQ_CPU_ARM;
#else
    return ptq_isa_runs(PTQ_ISA_AVX512_VNNI) || ptq_isa_runs(PTQ_ISA_AVX_VNNI) ? PTQ_CPU_VNNI
                                                                               : PTQ_CPU_AVX2;
#endif
}
