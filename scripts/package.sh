#!/usr/bin/env bash
# What `make package` does: builds against Debian's own libraries, and packs a .deb.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
source scripts/packages.sh

out=${BUILD:-build}
build=$out/debian
read -ra extra_flags <<<"${CMAKE_FLAGS:-}"

# A library from anywhere else would be a dependency that the package cannot declare.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
unset CMAKE_PREFIX_PATH PKG_CONFIG_PATH LD_LIBRARY_PATH CONDA_PREFIX CC MPI_HOME
command -v dpkg >/dev/null || { say "a Debian package can only be built on Debian or its kin" && exit 2; }
apt_ensure "${debian_packages[@]}" "${debian_mpi[@]}" dpkg-dev

# Whoever builds the package answers for it.
name=${DEBFULLNAME:-$(git config user.name 2>/dev/null || id -un)}
email=${DEBEMAIL:-$(git config user.email 2>/dev/null || echo "$(id -un)@$(uname -n)")}

export DEB_BUILD_MAINT_OPTIONS="hardening=+all reproducible=-all" DEB_CFLAGS_MAINT_STRIP="-g -O2"
cmake -S . -B "$build" -DWEFT_DEBIAN=ON -DWEFT_TESTS=OFF -DWEFT_CUDA=OFF -DCMAKE_INSTALL_PREFIX=/usr \
    -DMPI_C_COMPILER=/usr/bin/mpicc.openmpi -DMPIEXEC_EXECUTABLE=/usr/bin/mpirun.openmpi \
    -DCMAKE_C_FLAGS="$(dpkg-buildflags --get CPPFLAGS) $(dpkg-buildflags --get CFLAGS)" \
    -DCMAKE_{EXE,SHARED,MODULE}_LINKER_FLAGS="$(dpkg-buildflags --get LDFLAGS)" "${extra_flags[@]}"
cmake --build "$build" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}"

version=$(sed -n 's/^Version: //p' "$build/weft.pc")
commit=$(git describe --always --dirty 2>/dev/null || echo "a copy of the source")

# dpkg's tools expect a folder debian/ with the control file and the changelog.
rm -rf "$build/debian"
tree=$(realpath "$build")/debian/tmp
mkdir -p "$tree/DEBIAN"
DESTDIR=$tree cmake --install "$build" --strip >/dev/null
{ echo "Maintainer: $name <$email>" && cat cmake/install/debian-control; } >"$build/debian/control"
cat >"$build/debian/changelog" <<EOF
weft ($version) unstable; urgency=medium

  * Built from $commit.

 -- $name <$email>  $(date --rfc-email)
EOF
package=$(realpath "$out")/weft_${version}_$(dpkg --print-architecture).deb

cd "$build"
gzip -9n <debian/changelog >"$tree/usr/share/doc/weft/changelog.gz"
gzip -9n "$tree/usr/share/man/man1/weft.1"
echo "libweft ${version%%.*} weft (>= $version)" >"$tree/DEBIAN/shlibs"
echo "activate-noawait ldconfig" >"$tree/DEBIAN/triggers"
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$tree/DEBIAN/md5sums"
dpkg-shlibdeps -xweft debian/tmp/usr/bin/weft debian/tmp/usr/lib/*/{libweft.so."$version",weft/libweft-{mpi,hdf5}.so}
dpkg-gencontrol
dpkg-deb --root-owner-group --build "$tree" "$package"
say "to install it: sudo apt install $package"
