# quantize run job.yaml --metric 'python3 wer.py vocab.json speech/transcripts.tsv'
model: wav2vec2.onnx
output: out/wav2vec2-int8.onnx
effort: fast
activations: {type: dynamic}
audio: {rate: 16000, normalize: true}
check:
  data: speech/
  metric_better: lower
  require: {metric_drop: 0.02}
  on_miss: search
report: {json: out/report.json}
