# Says what was found.
message(STATUS "weft ${PROJECT_VERSION}, ${CMAKE_BUILD_TYPE}")
message(STATUS "  portable back end: yes, with OpenBLAS ${openblas_VERSION}")
message(STATUS "  oneDNN back end: ${WEFT_ONEDNN_SUMMARY}")
message(STATUS "  MPI: ${MPI_C_LIBRARIES}")
message(STATUS "  mpirun: ${MPIEXEC_EXECUTABLE}")
if(NOT WEFT_ONEDNN_LIBRARY)
  message(STATUS "  All arithmetic will use C and OpenBLAS. environment.yml has a oneDNN that fits.")
endif()
