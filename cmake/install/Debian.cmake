# The Debian package. scripts/package.sh configures for it, and gives the maintainer and changelog.

# Debian's alternatives prefer the OpenBLAS whose threads would compete with weft's.
set_target_properties(weft libweft PROPERTIES INSTALL_RPATH "" INSTALL_RPATH_USE_LINK_PATH OFF)
set_property(TARGET libweft PROPERTY INSTALL_RPATH $ORIGIN/openblas-openmp)
set(pc_prefix ${CMAKE_INSTALL_PREFIX})
unset(pc_rpath)

add_custom_command(OUTPUT weft.1.gz COMMAND gzip -9nkf weft.1 DEPENDS weft.1 documents)
add_custom_target(compressed_manual ALL DEPENDS weft.1.gz)
set(manual ${manual}.gz)
install(FILES ${PROJECT_BINARY_DIR}/changelog.gz TYPE DOC)
# With a shlibs file of its own making, CPack would call ldconfig from scripts.
file(WRITE ${PROJECT_BINARY_DIR}/shlibs
     "libweft ${PROJECT_VERSION_MAJOR} weft (>= ${PROJECT_VERSION})\n")
file(WRITE ${PROJECT_BINARY_DIR}/triggers "activate-noawait ldconfig\n")

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
                                                GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libopenblas0-openmp, openmpi-bin, libdlpack-dev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libopenmpi-dev)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/shlibs ${PROJECT_BINARY_DIR}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
"weft differentiates an exported ONNX model and partitions it itself, so any
number of ranks gives the result of one process.

This package has the command, and the C library with its headers. It
computes on the CPU, with OpenBLAS.")
include(CPack)
