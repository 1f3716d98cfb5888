# Q4_K_M for llama.cpp, from a checkpoint's folder. docs/checkpoints.md makes the folder.
model: ../SmolLM2-135M-Instruct
output: ../out/smollm2-Q4_K_M.gguf

weights: {type: Q4_K_M}

calibration:
  data: ../notes.txt

report:
  json: ../out/smollm2-Q4_K_M.json
