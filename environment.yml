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
  # Older versions cannot read all that h5py 3.16 writes with libver="latest".
  - hdf5=2.*=nompi*
  - jansson
  - popt
  - xxhash
  - dlpack
  - cmocka
