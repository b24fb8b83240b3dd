# Python for the end-to-end tests. `make test` installs this into build/python if it finds none.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - numpy
  - onnx
  - pytest
  - pip
  # As `make` installs them for `weft prepare`. conda-forge's would bring a hundred more packages.
  - pip: [h5py, pillow>=10.1, pyarrow>=16, "tokenizers>=0.20,<2"]
