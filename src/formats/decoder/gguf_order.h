/* The weights that GGUF has in another order than transformers. */
#ifndef PTQ_FORMATS_DECODER_GGUF_ORDER_H
#define PTQ_FORMATS_DECODER_GGUF_ORDER_H

#include "formats/decoder/decoder.h"

/* Whether its rows are such, and then which of transformers' rows stands at `place` in GGUF. */
bool ptq_module_is_permuted(const ptq_decoder *decoder, const ptq_module *module);
size_t ptq_row_at_gguf_place(const ptq_decoder *decoder, const ptq_module *module, size_t place);

/* The same for its columns. */
bool ptq_module_has_permuted_columns(const ptq_decoder *decoder, const ptq_module *module);
size_t ptq_column_at_gguf_place(const ptq_decoder *decoder, size_t place);

/* A block of codes spans columns, so a model that goes to GGUF has those moved before it is
 * rounded. Where it has any such, it gets a new graph. */
ptq_status ptq_model_take_gguf_columns(ptq_model *model, ptq_error *err);

#endif
