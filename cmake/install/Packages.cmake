# For a build against the conda environment WEFT_PACKAGES: the installation gets the same packages,
# in a folder of its own, and needs nothing of the checkout.
set_property(TARGET weft APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_private}/packages/lib)
set_property(TARGET libweft APPEND PROPERTY INSTALL_RPATH $ORIGIN/${lib_to_private}/packages/lib)
set_property(TARGET weft-mpi ${WEFT_HDF5_MODULE} APPEND PROPERTY
             INSTALL_RPATH $ORIGIN/../${lib_to_private}/packages/lib)

install(CODE "
  get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
  execute_process(COMMAND [[${PROJECT_SOURCE_DIR}/scripts/install-packages.sh]] [[${WEFT_PACKAGES}]]
                          \"\${prefix}\" COMMAND_ERROR_IS_FATAL ANY)"
  COMPONENT packages)

# A copy, so that a program does not get the headers of all the other packages with it.
install(FILES ${WEFT_dlpack_HEADERS}/dlpack/dlpack.h DESTINATION ${private_dir}/include/dlpack)
set(dlpack_dir "\${prefix}/${private_dir}/include")

cmake_path(IS_PREFIX WEFT_PACKAGES ${MPI_C_COMPILER} NORMALIZE has_mpi)
if(has_mpi)
  # They would write the checkout's path into the library, where installing does not replace it.
  set_property(TARGET MPI::MPI_C PROPERTY INTERFACE_LINK_OPTIONS
               -pthread LINKER:--allow-shlib-undefined)
  foreach(name mpirun mpiexec mpicc mpicxx mpifort)
    install(PROGRAMS cmake/install/mpi.sh RENAME ${name} DESTINATION ${private_dir}/bin)
  endforeach()
  set(mpicc "\${prefix}/${private_dir}/bin/mpicc")
  set(mpirun "\${prefix}/${private_dir}/bin/mpirun")
endif()
