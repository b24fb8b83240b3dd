# What goes into the Python wheel, in the place of Install.cmake. The prefix is site-packages, and
# scripts/wheel/vendoring.py adds the libraries afterwards.
if(NOT WEFT_ONEDNN_LIBRARY)
  message(FATAL_ERROR "A wheel needs the tuned kernels, but oneDNN: ${WEFT_ONEDNN_SUMMARY}")
endif()
if(NOT CMAKE_C_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "A wheel must be built by GCC, to share PyTorch's OpenMP runtime; set CC=gcc")
endif()

set_property(TARGET libweft PROPERTY VERSION) # one file, as a wheel holds no links
install(TARGETS weft DESTINATION weft/bin)
install(TARGETS libweft LIBRARY DESTINATION weft/lib NAMELINK_SKIP)
install(TARGETS weft-mpi weft-command ${WEFT_HDF5_MODULE} LIBRARY DESTINATION weft/lib/weft)
install(FILES cmake/install/_weft_command.py DESTINATION .)
file(GLOB launch_scripts CONFIGURE_DEPENDS launch/*.sh)
install(PROGRAMS ${launch_scripts} DESTINATION ${SKBUILD_DATA_DIR}/share/weft/launch)

if(WEFT_SITE_MPI)
  if(NOT MPIEXEC_EXECUTABLE)
    message(FATAL_ERROR "MPICC has no mpiexec beside it; give CMAKE_FLAGS=-DMPIEXEC_EXECUTABLE=PATH")
  endif()
  set_property(TARGET weft-mpi PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/mpirun DESTINATION weft/bin)
else()
  # The extra [mpi] installs into the environment's own bin/ and lib/. The module is in
  # lib/python3.N/site-packages/weft/lib/weft/. The way leads back through that folder's name, so
  # that after `pip install --target` it leads nowhere, and not into a folder such as /tmp/lib.
  set_property(TARGET weft-mpi PROPERTY INSTALL_RPATH
               $ORIGIN/../../../../site-packages/../../../lib
               $ORIGIN/../../../../dist-packages/../../../lib)
  install(PROGRAMS cmake/install/wheel-mpirun.sh RENAME mpirun DESTINATION weft/bin)
endif()
set_property(SOURCE launch/ranks.c PROPERTY COMPILE_DEFINITIONS
             WEFT_INSTALLED_MPIRUN="mpirun" WEFT_MPIRUN="mpirun")

# NVIDIA's libraries are those of its own wheels, which PyTorch brings, or else the build's.
if(TARGET weft-cuda)
  set(folders cu${CUDAToolkit_VERSION_MAJOR} cublas cuda_nvrtc cudnn)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib")
  set_property(TARGET weft-cuda PROPERTY INSTALL_RPATH ${folders})
  set_property(TARGET libweft PROPERTY INSTALL_RPATH $ORIGIN/../../nvidia/nccl/lib ${WEFT_NCCL_FOLDER})
  install(TARGETS weft-cuda LIBRARY DESTINATION weft/lib)
endif()
