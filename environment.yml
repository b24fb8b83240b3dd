# The tuned CPU build. `make` installs this into build/packages.
channels: [conda-forge, nodefaults]
dependencies:
  - cmake
  - pkg-config
  - openmpi=5
  # The OpenMP builds share one pool of threads with weft; the others would fight it for the cores.
  - onednn=3.*=omp*
  - openblas=*=openmp*
  - protobuf-c
  - libhwloc
  - libzip
  - zlib
  # Version 2 brings a dozen libraries for cloud storage, which the wheel would have to carry.
  - hdf5=1.14.*=nompi*
  - jansson
  - popt
  - xxhash
  - dlpack
  - cmocka
