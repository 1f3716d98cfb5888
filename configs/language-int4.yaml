# int4 weights in blocks for a language model. Put your own files in place of these.
model: decoder.onnx
output: ../out/decoder-int4.onnx

weights: {type: int4, granularity: block, block_size: 32}
activations:
  type: float
  rounding: int8      # the fastest for one token at a time; leave it out for long inputs

calibration:
  data: calibration.npz

check:
  data: validation.npz
  skip_tokens: 128    # in KL divergence and perplexity

report:
  json: ../out/decoder-int4.json
