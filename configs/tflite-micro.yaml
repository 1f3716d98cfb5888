# A full-integer model for a microcontroller. Copy this file beside your model and its samples.
model: model.tflite
output: out/model-int8.tflite
c_array: out/model.h      # the same bytes for your firmware, with the scales and the arena's size
target: litert-micro      # an operator that would stay in float is an error
interface: integer        # int8 in and out, so the device needs no float code
weights: {type: int8}

calibration:
  data: calibration.npz   # a few hundred real inputs

# The report gives what the device will compute, bit for bit.
check:
  data: test.npz
  require: {sqnr_db: 20}

report:
  json: out/model-int8.json
