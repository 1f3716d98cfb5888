# int8 weights with int16 activations, for audio and other models that int8 activations harm.
# Copy this file beside your model and its samples.
model: model.tflite
output: out/model-16x8.tflite
activations: {type: int16}

calibration: {data: calibration.npz}
check:
  data: test.npz
  require: {sqnr_db: 30}
