# Python for `make test-pretrained`, which installs this into build/pretrained/python.
channels: [conda-forge, nodefaults]
dependencies:
  - pytorch-cpu=2.10 # the newest whose exporter works with the channel's onnxscript
  - transformers
  - timm
  - onnx=1.21
  - onnxscript
  - onnxruntime=*=*cpu*
