# int4 weights with int8 activations, for about half the size of int8.
# Copy this file beside your model and its samples.
model: model.tflite
output: out/model-int4.tflite
weights: {type: int4}

rules:
  - match: {op: Gemm}     # FULLY_CONNECTED: a classifier's last layer suffers most from int4
    weights: {type: int8}

calibration: {data: calibration.npz}
check: {data: test.npz}
