# Static int8 for an encoder or a vision transformer. Put your own files in place of these.
model: encoder.onnx
output: ../out/encoder-int8.onnx
weights: {type: int8}

calibration:
  data: calibration.npz    # an array for each input, the attention mask included

check:
  data: validation.npz
  require: {sqnr_db: 20}
