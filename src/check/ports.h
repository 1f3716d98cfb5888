/* Pairs a quantized model's inputs and outputs with the float model's, whose values they stand for.
 * They may differ in order and, with an integer interface, in type. */
#ifndef PTQ_CHECK_PORTS_H
#define PTQ_CHECK_PORTS_H

#include "graph/graph.h"

typedef struct ptq_port {
    size_t index; /* among the quantized model's */
    const ptq_value *value;
    const ptq_qtype *type; /* NULL unless it holds codes */
} ptq_port;

/* Sets the type of a port that has only its value, in a graph that is not fused. */
ptq_status ptq_port_find_type(ptq_port *port, ptq_error *err);

/* One port for each of `reference`: by name where all the names agree, and otherwise by place. The
 * values are those of graphs that are not fused. `kind` is "inputs" or "outputs". */
ptq_status ptq_ports_pair(const ptq_values *reference, const ptq_values *quantized,
                          const char *kind, ptq_arena *arena, ptq_port **ports, ptq_error *err);

/* A float model's input, as the port takes it. */
ptq_status ptq_port_encode(const ptq_port *port, const ptq_tensor *real, ptq_arena *arena,
                           ptq_tensor *input, ptq_error *err);

/* The port's output as float32. */
ptq_status ptq_port_decode(const ptq_port *port, const ptq_tensor *output, ptq_arena *arena,
                           ptq_tensor *real, ptq_error *err);

#endif
