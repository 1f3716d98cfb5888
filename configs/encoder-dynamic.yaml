# int8 weights, with the activations' ranges found in each run. Put your own files in place of these.
model: encoder.onnx
output: ../out/encoder-dynamic.onnx

activations: {type: dynamic}

calibration:
  data: calibration.npz    # for smoothing, which this scheme needs as much as the static one

check:
  data: validation.npz
  require: {sqnr_db: 20}
