# Python for the tests that need PyTorch. with-pytorch.sh installs this into build/pytorch.
channels: [conda-forge, nodefaults]
dependencies:
  - pytorch-cpu=2.10 # the newest whose exporter works with the channel's onnxscript
  - torchvision
  - transformers
  - timm
  - onnx=1.21
  - onnxscript
  - onnxruntime=*=*cpu*
  - pytest
  - pytest-xdist
