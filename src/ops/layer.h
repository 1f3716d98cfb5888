/* A node that multiplies by constant weights, seen as matrices.
 *
 * Each group has a row for each of its output channels. A row runs over the kernel's positions,
 * and within each over the group's input channels: the order in which integer kernels add. */
#ifndef PTQ_OPS_LAYER_H
#define PTQ_OPS_LAYER_H

#include "ops/op.h"
#include "ops/window.h"
#include "tensor/strided.h"

typedef struct ptq_layer {
    ptq_node *node;
    ptq_value *weights; /* a constant */
    size_t groups, taps;
    size_t group_inputs, group_outputs;
    size_t rows, columns; /* over all groups; of one row */
    ptq_strides strides;  /* in the weights, of group, output, tap and input */
    int axis;             /* of the weights: the output channel */
    bool convolves;
} ptq_layer;

/* The axes that `strides` go along. */
static inline ptq_shape ptq_layer_parts(const ptq_layer *layer)
{
    return (ptq_shape){4,
                       {(int64_t)layer->groups, (int64_t)layer->group_outputs, (int64_t)layer->taps,
                        (int64_t)layer->group_inputs}};
}

/* Whether the node is a Conv, ConvTranspose, Gemm or MatMul with a constant, non-empty filter or
 * matrix as its second input. */
bool ptq_layer_find(ptq_node *node, ptq_layer *layer);

/* The same for any node that uses a constant in this way. */
bool ptq_layer_describe(ptq_node *node, ptq_weight_use use, ptq_value *weights, ptq_layer *layer);

/* Like ptq_layer_find, but a MatMulInteger counts too. */
bool ptq_layer_find_any(const ptq_node *node, ptq_layer *layer);

/* Whether it is one of those four operators, whatever its inputs. */
bool ptq_node_multiplies(const ptq_node *node);

/* The last such node, such as a language model's head, or else the last node of any kind. */
ptq_node *ptq_last_layer(const ptq_graph *graph);

bool ptq_layer_is_depthwise(const ptq_layer *layer);
bool ptq_layer_takes_bias(const ptq_layer *layer);

/* The axis of its input and output that holds the channels; -1 is the last. */
int ptq_layer_channel_axis(const ptq_layer *layer);

/* A convolution's window over an input of this shape. */
ptq_status ptq_layer_window(const ptq_layer *layer, const ptq_shape *input, ptq_window *window,
                            ptq_error *err);

/* The weights as float32 rows, in `arena`. */
ptq_status ptq_layer_read_rows(const ptq_layer *layer, ptq_arena *arena, float **rows,
                               ptq_error *err);

/* Copies `weights`, of any type from 8 bits up, into rows of that type. */
void ptq_layer_copy_rows(const ptq_layer *layer, const ptq_tensor *weights, void *rows);

/* Whether the node computes just rows · input + bias, where any bias is a constant for each row. */
bool ptq_layer_is_plain(const ptq_layer *layer);

/* `given` as one float32 for each row, in `arena`; zeros for NULL. */
ptq_status ptq_layer_spread_bias(const ptq_layer *layer, const ptq_tensor *given, ptq_arena *arena,
                                 float **bias, ptq_error *err);

/* The same for a plain layer's own bias. */
ptq_status ptq_layer_read_bias(const ptq_layer *layer, ptq_arena *arena, float **bias,
                               ptq_error *err);

/* Whether `constant` broadcasts over the layer's output as a scalar or one value for each channel,
 * without changing its shape. */
bool ptq_layer_matches_channels(const ptq_layer *layer, const ptq_tensor *constant);

/* The same for a MatMul, but `constant` may add leading axes of 1 to the output. */
bool ptq_layer_matches_columns(const ptq_layer *layer, const ptq_tensor *constant);

#endif
