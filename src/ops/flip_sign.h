/* An operator of our own, between int8 and uint8 codes that lie 128 apart. */
#ifndef PTQ_OPS_FLIP_SIGN_H
#define PTQ_OPS_FLIP_SIGN_H

#include "ops/op.h"

#define PTQ_FLIP_SIGN "ptq.FlipSign"

extern const ptq_op ptq_op_flip_sign;

void ptq_flip_sign(uint8_t *to, const uint8_t *from, size_t count);

#endif
