#!/bin/sh
# Runs the program of this name from the Open MPI that came with weft, on the system's compilers.
# A link would not do, as Open MPI takes a link's folder for its installation.
export OMPI_CC="${OMPI_CC:-cc}" OMPI_CXX="${OMPI_CXX:-c++}" OMPI_FC="${OMPI_FC:-gfortran}"
self=$(realpath "$0")
exec "${self%/bin/*}/packages/bin/${self##*/}" "$@"
