# int4 in groups for transformers and vLLM. docs/checkpoints.md makes the folder.
model: ../SmolLM2-135M-Instruct
output: ../out/smollm2-w4a16

weights: {type: int4, granularity: block, block_size: 64}
activations: {type: float}

calibration:
  data: ../notes.txt

report:
  json: ../out/smollm2-w4a16.json
