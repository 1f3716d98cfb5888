# Dynamic range: int8 weights, and inputs that the runtime quantizes as they arrive.
# It needs no calibration. Copy this file beside your model and its samples.
model: model.tflite
output: out/model-dynamic.tflite
effort: fast
activations: {type: dynamic}

check: {data: test.npz}
