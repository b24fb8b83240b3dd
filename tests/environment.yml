# Python for the end-to-end tests. `make test` installs this into build/python if it finds none.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - numpy
  - onnx
  - pytest
