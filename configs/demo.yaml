# Quantizes a small Fashion-MNIST classifier to int8:  quantize run configs/demo.yaml
# Paths are relative to this file. Keys that are left out keep their defaults.
model: demo/fashion.onnx
output: ../out/fashion-int8.onnx

weights:
  type: int8
  granularity: channel    # a scale for each output channel
activations:
  type: int8

calibration:
  data: demo/calibration.npz    # 256 training images, from which the ranges are chosen

# The written file is read back, run on integer kernels and compared with the float model.
check:
  data: demo/test.npz     # 1,000 test images
  labels: labels          # an array in that file
  require:                # if one is missed, the exit status is 1
    sqnr_db: 25           # the output's signal-to-noise ratio
    agreement: 0.98       # the share of images that get the same class
    accuracy_drop: 0.01   # one percentage point

report:
  json: ../out/fashion-int8.json
