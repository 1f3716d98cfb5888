/* A decoder whose norms and layers have taken on scales or a rotation. Some of its tensors then
 * hold other values than the float model's, so they must not be compared with those by name. */
#ifndef PTQ_FORMATS_DECODER_FOLDED_H
#define PTQ_FORMATS_DECODER_FOLDED_H

#include "formats/decoder/decoder.h"

/* What a module is to the residual stream. */
typedef enum ptq_stream_part {
    PTQ_STREAM_OBSTACLE, /* a rotation of the stream does not fold into it */
    PTQ_STREAM_SOURCE,
    PTQ_STREAM_NORM,
    PTQ_STREAM_READER, /* of the last norm before it */
    PTQ_STREAM_WRITER,
    PTQ_STREAM_APART, /* inside a branch, or a node that is no module's */
} ptq_stream_part;

ptq_stream_part ptq_stream_part_of(const ptq_module *module);

/* After scales: renames the tensors inside the branches. */
ptq_status ptq_decoder_mark_folded(ptq_graph *graph, ptq_error *err);

/* After a rotation: renames the stream, from its writers to its readers. */
ptq_status ptq_decoder_mark_rotated(ptq_graph *graph, ptq_error *err);

/* Does one of those for a decoder whose embedding or norms differ from those of `source`. */
ptq_status ptq_decoder_detect_folded(const ptq_model *model, const ptq_model *source,
                                     ptq_error *err);

#endif
