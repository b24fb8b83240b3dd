# What `cmake --install` puts in place. Its files find each other by relative paths, so the prefix
# may be chosen as late as that.
include(CMakePackageConfigHelpers)

set(private_dir lib/weft) # from the prefix
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME weft)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH bin_to_private ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_PREFIX}/${private_dir})
file(RELATIVE_PATH lib_to_private ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_PREFIX}/${private_dir})

# Dependencies stay where they are, unless they go along. CMake forgets those inside the checkout.
set_target_properties(weft libweft weft-mpi ${WEFT_HDF5_MODULE} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set_property(TARGET weft PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_property(TARGET libweft PROPERTY INSTALL_RPATH $ORIGIN)
set(mpicc ${MPI_C_COMPILER})
set(mpirun ${MPIEXEC_EXECUTABLE})
set(dlpack_dir ${WEFT_dlpack_HEADERS})
list(REMOVE_ITEM dlpack_dir ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})

set(pc_prefix ${CMAKE_INSTALL_PREFIX})
cmake_path(RELATIVE_PATH pc_prefix BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
set(pc_prefix "\${pcfiledir}/${pc_prefix}")
set(pc_rpath " -Wl,-rpath,\${libdir}")

# weft_generate(KIND FILE): what `weft --generate KIND` prints.
function(weft_generate kind file)
  add_custom_command(
    OUTPUT ${file}
    COMMAND ${CMAKE_COMMAND} -E env ASAN_OPTIONS=detect_leaks=0 UCX_MEM_EVENTS=no
            $<TARGET_FILE:weft> --generate ${kind} > ${file}
    DEPENDS weft)
endfunction()
weft_generate(man weft.1)
weft_generate(bash weft.bash)
add_custom_target(documents ALL DEPENDS weft.1 weft.bash)
add_dependencies(products documents)

if(WEFT_PACKAGES)
  include(cmake/install/Packages.cmake)
elseif(WEFT_DEBIAN)
  set_target_properties(weft libweft weft-mpi ${WEFT_HDF5_MODULE} PROPERTIES
                        INSTALL_RPATH "" INSTALL_RPATH_USE_LINK_PATH OFF)
  # Debian's alternatives prefer the OpenBLAS whose threads would compete with weft's.
  set_property(TARGET libweft PROPERTY INSTALL_RPATH $ORIGIN/openblas-openmp)
  set(pc_prefix ${CMAKE_INSTALL_PREFIX})
  unset(pc_rpath)
endif()
set_property(TARGET libweft APPEND PROPERTY INSTALL_RPATH ${WEFT_NCCL_FOLDER})

install(TARGETS weft)
install(TARGETS libweft EXPORT weft INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS weft-mpi ${WEFT_HDF5_MODULE} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft)
if(TARGET weft-cuda)
  install(TARGETS weft-cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/weft TYPE INCLUDE)
install(DIRECTORY python/weft DESTINATION ${private_dir}/python PATTERN __pycache__ EXCLUDE)

# Both templates take `prefix` for the installation's own.
if(dlpack_dir)
  set(pc_dlpack " -I${dlpack_dir}")
endif()
configure_file(cmake/install/weft.pc.in weft.pc @ONLY)
configure_package_config_file(cmake/install/weftConfig.cmake.in package/weftConfig.cmake
                              INSTALL_DESTINATION ${package_dir} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/weftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})
install(EXPORT weft NAMESPACE weft:: FILE weftTargets.cmake DESTINATION ${package_dir})

file(GLOB launch_scripts CONFIGURE_DEPENDS launch/*.sh)
install(PROGRAMS ${launch_scripts} DESTINATION ${CMAKE_INSTALL_DATADIR}/weft/launch)
install(FILES ${PROJECT_BINARY_DIR}/weft.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${PROJECT_BINARY_DIR}/weft.bash RENAME weft
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY ${WEFT_EXAMPLES} DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples
        PATTERN build EXCLUDE)

set_property(SOURCE launch/ranks.c APPEND PROPERTY COMPILE_DEFINITIONS
             WEFT_INSTALLED_MPIRUN="${bin_to_private}/bin/mpirun")
