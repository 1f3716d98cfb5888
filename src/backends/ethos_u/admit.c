/* Every operator runs on the NPU, or the job fails with the first that would not. Vela itself would
 * leave that one to the CPU, and succeed. */
#include "backends/ethos_u/backend.h"
#include "config/keys.h"
#include "formats/tflite/operators.h"
#include "rewrite/qat.h"

#include <stdlib.h>

#define USE_THE_CPU "use the target litert, for Vela to leave it to the CPU"

static const char change_the_model[] = "change the model, or " USE_THE_CPU;
static const char use_u85[] = "change the model, or set npu: ethos-u85, which runs it";
static const char use_int8[] = "give it activations.type: int8 with a rule";
static const char use_int8_before[] =
    "give the operator before it activations.type: int8 with a rule";
static const char quantize_anew[] = "quantize the float model for ethos-u, or " USE_THE_CPU;

/* An operator, as a message names it. */
typedef struct subject {
    const char *op, *name;
    ptq_npu npu;
} subject;

static ptq_status refuse(subject s, const char *cause, const char *remedy, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "%s '%.400s' cannot run on the %s: %s; %s", s.op, s.name,
                    ptq_key_find("npu", false)->choices[s.npu], cause, remedy);
}

static const char *name_of(int32_t code)
{
    const char *name = ptq_tflite_builtin_of(code)->name;

    return name ? name : "the operator";
}

/* The operator that the node will be written as; NULL for one that stands alone. */
static const ptq_tflite_operator *own_operator(const ptq_node *node)
{
    const ptq_tflite_origin *origin = node->source;

    return origin && origin->imported_as && ptq_node_is(node, origin->imported_as) ? origin->op
                                                                                   : NULL;
}

static subject subject_of(const ptq_node *node, ptq_npu npu)
{
    const ptq_tflite_operator *op = own_operator(node);

    return (subject){op ? name_of(op->code) : node->op, ptq_node_label(node), npu};
}

static ptq_status admit_limits(const ptq_node *node, ptq_npu npu, bool is_int16, ptq_error *err)
{
    const char *limit = ptq_ethos_u_limit(node, npu, is_int16), *remedy = change_the_model;

    if (!limit)
        return PTQ_OK;
    if (!ptq_ethos_u_limit(node, npu, false))
        remedy = ptq_node_is(node, "ArgMax") ? use_int8_before : use_int8;
    else if (!ptq_ethos_u_limit(node, PTQ_NPU_U85, is_int16))
        remedy = use_u85;
    return refuse(subject_of(node, npu), limit, remedy, err);
}

static ptq_status admit_signatures(const ptq_model *model, ptq_error *err)
{
    if (model->signatures < 2)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "it has %zu signatures, and a file for ethos-u has one; convert each to a file "
                    "of its own",
                    model->signatures);
}

static bool lacks_operator(const ptq_node *node, ptq_npu npu)
{
    const ptq_tflite_operator *op = own_operator(node);

    /* It is rewritten as a GATHER for the NPU that has one. */
    if (op && op->code == TFL_EMBEDDING_LOOKUP)
        return npu != PTQ_NPU_U85;
    return op && !ptq_ethos_u_has_operator(npu, op->code);
}

/* ARG_MAX has no type of its own, and takes the codes that it is given. */
static bool reads_int16(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_node *before = ptq_node_is(node, "ArgMax") ? node->inputs.items[0]->producer : NULL;

    return ptq_plan_of(plan, before ? before : node)->scheme.activations.type ==
           PTQ_ACTIVATIONS_INT16;
}

static ptq_status admit_node(const ptq_plan *plan, const ptq_node *node, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const ptq_value *result = ptq_node_output(node, 0);
    const subject s = subject_of(node, plan->options->npu);
    const bool is_int16 = reads_int16(plan, node);

    if (lacks_operator(node, s.npu)) {
        const bool suits_u85 = chosen->rule && !lacks_operator(node, PTQ_NPU_U85) &&
                               !ptq_ethos_u_limit(node, PTQ_NPU_U85, is_int16);

        return refuse(s, "the NPU has no such operator", suits_u85 ? use_u85 : change_the_model,
                      err);
    }
    PTQ_TRY(admit_limits(node, s.npu, is_int16, err));
    if (ptq_node_is(node, "ArgMax") || chosen->mode == PTQ_ABSORBED)
        return PTQ_OK;
    if (!chosen->rule)
        return refuse(s, "ptq has no integer form of it", change_the_model, err);
    if (result && result->type && !ptq_dtypes[result->type].is_float)
        return refuse(s, "it computes on plain integers, which have no scale", change_the_model,
                      err);
    if (is_int16 && chosen->rule->lacks_int16)
        return refuse(s, "ptq has no int16 form of it", use_int8, err);
    return chosen->reason ? refuse(s, chosen->reason, change_the_model, err) : PTQ_OK;
}

ptq_status ptq_ethos_u_admit_plan(const ptq_model *model, const ptq_plan *plan, ptq_error *err)
{
    PTQ_TRY(admit_signatures(model, err));
    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_tflite_origin *origin = node->source;

        if (!(origin && origin->role == PTQ_TFLITE_ADAPTER) && !ptq_is_learned_copy(node))
            PTQ_TRY(admit_node(plan, node, err));
    }
    return PTQ_OK;
}

static const char *tensor_problem(const ptq_tflite_tensor *tensor, bool may_be_plain)
{
    const ptq_dtype type = ptq_tflite_dtype(tensor);
    const ptq_shape shape = ptq_tflite_shape(tensor);

    if (ptq_dtypes[type].is_float)
        return "it reads or writes floats";
    if (type == PTQ_I4)
        return "its weights are int4";
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            return "its shape is not fixed";
    return tensor->data.size || may_be_plain || type == PTQ_BOOL || ptq_tflite_is_quantized(tensor)
               ? NULL
               : "it computes on plain integers, which have no scale";
}

static const char *tensors_problem(const ptq_tflite_subgraph *subgraph, ptq_flat_vector tensors,
                                   bool may_be_plain)
{
    const char *problem = NULL;

    for (size_t i = 0; !problem && i < tensors.count; i++)
        if (ptq_flat_int_at(tensors, i) >= 0)
            problem = tensor_problem(ptq_tflite_tensor_at(subgraph, tensors, i), may_be_plain);
    return problem;
}

static bool has_int16_data(const ptq_tflite_subgraph *subgraph, const ptq_tflite_operator *op)
{
    const ptq_flat_vector data = op->code == TFL_ARG_MAX ? op->inputs : op->outputs;

    return ptq_tflite_dtype(ptq_tflite_tensor_at(subgraph, data, 0)) == PTQ_I16;
}

/* The sum of a filter's magnitudes must leave room in the accumulator. Only a CONV_2D or a
 * TRANSPOSE_CONV can have that many weights in a channel, and still be within the other limits. */
static bool overflows_sums(const ptq_tflite_subgraph *subgraph, const ptq_tflite_operator *op,
                           ptq_npu npu)
{
    const ptq_tflite_tensor *filter = ptq_tflite_tensor_at(subgraph, op->inputs, 1);
    const int64_t most = npu == PTQ_NPU_U85 && has_int16_data(subgraph, op) ? 2130706432 : 8323072;
    const int64_t channels = ptq_tflite_shape(filter).dims[0];

    if ((op->code != TFL_CONV_2D && op->code != TFL_TRANSPOSE_CONV) ||
        ptq_tflite_dtype(filter) != PTQ_I8 || channels <= 0)
        return false;

    const size_t length = filter->data.size / (size_t)channels;
    for (size_t channel = 0; channel < (size_t)channels; channel++) {
        int64_t sum = 0;

        for (size_t i = 0; i < length; i++)
            sum += abs((int8_t)filter->data.data[channel * length + i]);
        if (sum > most)
            return true;
    }
    return false;
}

static ptq_status admit_operator(const ptq_tflite_subgraph *subgraph, const ptq_tflite_operator *op,
                                 ptq_npu npu, ptq_error *err)
{
    const char *name = ptq_tflite_tensor_at(subgraph, op->outputs, 0)->name;
    const subject s = {name_of(op->code), name ? name : "", npu};
    const char *problem = tensors_problem(subgraph, op->inputs, op->code == TFL_GATHER);

    if (!problem)
        problem = tensors_problem(subgraph, op->outputs, op->code == TFL_ARG_MAX);
    if (problem)
        return refuse(s, problem, quantize_anew, err);
    if (!ptq_ethos_u_has_operator(npu, op->code))
        return refuse(s, "the NPU has no such operator",
                      ptq_ethos_u_has_operator(PTQ_NPU_U85, op->code) ? use_u85 : change_the_model,
                      err);
    if (overflows_sums(subgraph, op, npu))
        return refuse(s, "the weights of one channel add up to more than its sums hold",
                      change_the_model, err);
    return PTQ_OK;
}

ptq_status ptq_ethos_u_admit_file(const ptq_model *model, const ptq_options *options,
                                  ptq_error *err)
{
    const ptq_tflite_subgraph *subgraph = model->graph->source;

    PTQ_TRY(admit_signatures(model, err));
    for (size_t i = 0; i < subgraph->operators.count; i++)
        PTQ_TRY(admit_operator(subgraph, &subgraph->operators.items[i], options->npu, err));
    PTQ_EACH_NODE (node, model->graph) {
        const ptq_tflite_operator *op = own_operator(node);

        if (op)
            PTQ_TRY(admit_limits(node, options->npu, has_int16_data(subgraph, op), err));
    }
    return PTQ_OK;
}
