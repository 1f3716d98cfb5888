# Q4_0 for llama.cpp, from a checkpoint's folder. docs/checkpoints.md makes the folder.
model: ../SmolLM2-135M-Instruct
output: ../out/smollm2-q4_0.gguf

weights: {type: int4, granularity: block, block_size: 32}
activations: {type: float}

calibration:
  data: ../notes.txt

report:
  json: ../out/smollm2-q4_0.json
