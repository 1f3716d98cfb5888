# A model for an Arm Ethos-U NPU. Copy this file beside your model and its samples, and then compile
# the output: vela out/model-npu.tflite --accelerator-config ethos-u55-128
model: model.tflite
output: out/model-npu.tflite
target: ethos-u           # an operator that would fall back to the CPU is an error
npu: ethos-u55            # or ethos-u65, ethos-u85

# Without a type, each layer gets int8 or int16 activations as it needs.
calibration:
  data: calibration.npz   # a few hundred real inputs

check:
  data: test.npz

report:
  json: out/model-npu.json
