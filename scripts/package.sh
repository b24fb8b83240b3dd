#!/usr/bin/env bash
# What `make package` does: builds against Debian's own libraries, and packs a .deb.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

out=${BUILD:-build}
build=$out/debian
read -ra extra_flags <<<"${CMAKE_FLAGS:-}"

# A library from anywhere else would be a dependency that the package cannot declare.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
unset CMAKE_PREFIX_PATH PKG_CONFIG_PATH LD_LIBRARY_PATH CONDA_PREFIX CC MPI_HOME
command -v dpkg >/dev/null || { say "a Debian package can only be built on Debian or its kin" && exit 2; }
apt_ensure "${debian_packages[@]}" "${debian_mpi[@]}" dpkg-dev file

# Whoever builds the package answers for it.
name=${DEBFULLNAME:-$(git config user.name 2>/dev/null || id -un)}
email=${DEBEMAIL:-$(git config user.email 2>/dev/null || echo "$(id -un)@$(uname -n)")}

export DEB_BUILD_MAINT_OPTIONS="hardening=+all reproducible=-all" DEB_CFLAGS_MAINT_STRIP="-g -O2"
cmake -S . -B "$build" -DWEFT_DEBIAN=ON -DWEFT_TESTS=OFF -DWEFT_CUDA=OFF -DCMAKE_INSTALL_PREFIX=/usr \
    -DMPI_C_COMPILER=/usr/bin/mpicc.openmpi -DMPIEXEC_EXECUTABLE=/usr/bin/mpirun.openmpi \
    -DCMAKE_C_FLAGS="$(dpkg-buildflags --get CPPFLAGS) $(dpkg-buildflags --get CFLAGS)" \
    -DCMAKE_{EXE,SHARED}_LINKER_FLAGS="$(dpkg-buildflags --get LDFLAGS)" \
    -DCPACK_PACKAGE_CONTACT="$name <$email>" "${extra_flags[@]}"
cmake --build "$build" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}"

version=$(sed -n 's/^Version: //p' "$build/weft.pc")
commit=$(git describe --always --dirty 2>/dev/null || echo "a copy of the source")
gzip -9n >"$build/changelog.gz" <<EOF
weft ($version) unstable; urgency=medium

  * Built from $commit.

 -- $name <$email>  $(date --rfc-email)
EOF
rm -f "$build"/*.deb
(cd "$build" && cpack)
package=$(basename "$build"/*.deb)
mv "$build/$package" "$out"
say "to install it: sudo apt install $(realpath "$out/$package")"
