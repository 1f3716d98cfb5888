#include "report/timings.h"

#include "report/json_values.h"
#include "report/text.h"

enum { NODES_SHOWN = 10 };

static const char *mark(const ptq_time_spent *timing)
{
    return timing->integer ? ", integer" : "";
}

ptq_status ptq_timings_text(const ptq_timings *timings, ptq_buffer *out, ptq_error *err)
{
    double total = 1e-12;

    for (size_t i = 0; i < timings->node_count; i++)
        total += timings->nodes[i].ms;

    ptq_text_line(out, "%s, on one thread with %s kernels", timings->model, timings->isa);
    for (size_t i = 0; i < timings->inputs->count; i++)
        ptq_text_line(out, "  %s: %s", timings->inputs->items[i]->name,
                      ptq_shape_print(&timings->fed[i].shape).text);
    ptq_buffer_printf(out, "\n%10s %6s %6s  %s\n", "ms", "share", "nodes", "operator");
    for (size_t i = 0; i < timings->operator_count; i++) {
        const ptq_time_spent *op = &timings->operators[i];

        ptq_text_line(out, "%10.3f %5.1f%% %6zu  %s%s", op->ms, 100 * op->ms / total, op->count,
                      op->op, mark(op));
    }
    ptq_buffer_printf(out, "\n%10s %6s  %s\n", "ms", "share", "slowest nodes");
    for (size_t i = 0; i < PTQ_MIN(timings->node_count, NODES_SHOWN); i++) {
        const ptq_time_spent *node = &timings->nodes[i];

        ptq_text_line(out, "%10.3f %5.1f%%  %s (%s%s)", node->ms, 100 * node->ms / total,
                      node->name, node->op, mark(node));
    }
    ptq_buffer_printf(out, "\nBest %.3f ms, median %.3f ms, of %zu runs\n", timings->best_ms,
                      timings->median_ms, timings->runs);
    return ptq_buffer_check(out, err);
}

ptq_status ptq_timings_json(const ptq_timings *timings, ptq_buffer *out, ptq_error *err)
{
    json_t *operators = json_array(), *nodes = json_array();

    for (size_t i = 0; i < timings->operator_count; i++) {
        const ptq_time_spent *op = &timings->operators[i];

        operators = ptq_json_append(
            operators, json_pack("{so sb sI sf}", "op", ptq_json_text(op->op), "integer",
                                 op->integer, "count", (json_int_t)op->count, "ms", op->ms));
    }
    for (size_t i = 0; i < timings->node_count; i++) {
        const ptq_time_spent *node = &timings->nodes[i];

        nodes = ptq_json_append(nodes, json_pack("{so so sb sf}", "name", ptq_json_text(node->name),
                                                 "op", ptq_json_text(node->op), "integer",
                                                 node->integer, "ms", node->ms));
    }
    json_t *root = json_pack("{so ss ss sI sf sf so so}",            //
                             "model", ptq_json_text(timings->model), //
                             "target", timings->target,              //
                             "isa", timings->isa,                    //
                             "runs", (json_int_t)timings->runs,      //
                             "best_ms", timings->best_ms,            //
                             "median_ms", timings->median_ms,        //
                             "operators", operators, "nodes", nodes);
    return ptq_json_print(root, out, err);
}
