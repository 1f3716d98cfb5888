/* Telling this engine from any other. A version number would miss a rebuild or a patch. */
#ifndef PTQ_BATCH_BUILD_H
#define PTQ_BATCH_BUILD_H

#include "base/digest.h"
#include "exec/program.h"

/* Of the machine code of the program or library that holds us. */
ptq_digest ptq_build_digest(void);

/* The same, with the instruction set and the libraries that compute for us. */
ptq_digest ptq_engine_digest(const ptq_engine *engine);

#endif
