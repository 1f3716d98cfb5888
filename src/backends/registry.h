#ifndef PTQ_BACKENDS_REGISTRY_H
#define PTQ_BACKENDS_REGISTRY_H

#include "target/target.h"

extern const ptq_target ptq_target_onnxruntime, ptq_target_openvino, ptq_target_qnn;
extern const ptq_target ptq_target_tensorrt;
extern const ptq_target ptq_target_litert, ptq_target_litert_reference, ptq_target_litert_micro;
extern const ptq_target ptq_target_ethos_u;
extern const ptq_target ptq_target_compressed_tensors, ptq_target_gguf;

#endif
