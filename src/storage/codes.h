/* Between real values and the codes of a quantized type. */
#ifndef PTQ_STORAGE_CODES_H
#define PTQ_STORAGE_CODES_H

#include "storage/qtype.h"

/* The two tensors are plain and share a shape that `type` fits. `reals` is aligned float32, and
 * `codes` has the storage type, at any alignment. The caller has allocated the result. */

/* clamp(round(real / scale) + zero) in double, ties away from zero. NaN becomes the zero point. */
void ptq_quantize_tensor(const ptq_tensor *reals, const ptq_qtype *type, const ptq_tensor *codes);
void ptq_dequantize_tensor(const ptq_tensor *codes, const ptq_qtype *type, const ptq_tensor *reals);

/* Fake quantization in float32, with ties to even: to whole steps of `scale` from `least` to
 * `most`, or to a type with one scale. `to` may be `from`. */
void ptq_round_to_steps(float *to, const float *from, size_t count, float scale, float least,
                        float most);
void ptq_fake_quantize_values(float *to, const float *from, size_t count, const ptq_qtype *type);

/* Sets scale and zero point number `index` to cover a range, which is first widened to hold 0.
 * A symmetric fit puts 0 on the middle code: 0 for signed storage, 128 for uint8. */
void ptq_qtype_fit(ptq_qtype *type, size_t index, double min, double max, bool symmetric);

#endif
