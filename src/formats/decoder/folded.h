/* A decoder whose norms and layers have taken on scales. The tensors inside its branches then hold
 * other values than the float model's, so they must not be compared with those by name. */
#ifndef PTQ_FORMATS_DECODER_FOLDED_H
#define PTQ_FORMATS_DECODER_FOLDED_H

#include "formats/decoder/decoder.h"

/* Renames those tensors. */
ptq_status ptq_decoder_mark_folded(ptq_graph *graph, ptq_error *err);

/* Does so for a decoder whose norms differ from those of `source`. */
ptq_status ptq_decoder_detect_folded(const ptq_model *model, const ptq_model *source,
                                     ptq_error *err);

#endif
