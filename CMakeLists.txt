cmake_minimum_required(VERSION 3.20)
project(weft VERSION 0.1.0 LANGUAGES C DESCRIPTION "Train and run ONNX models across MPI ranks")

option(WEFT_TESTS "Build the tests" ON)
option(WEFT_ONEDNN "Use oneDNN 3 where it is found" ON)
option(WEFT_CUDA "Build for NVIDIA GPUs where nvcc and cuDNN are found" ON)
option(WEFT_HDF5 "Read HDF5 files where libhdf5 is found" ON)
option(WEFT_WERROR "Treat warnings as errors" OFF)
option(WEFT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(WEFT_FUZZ "Build the libFuzzer targets; needs clang, and WEFT_SANITIZE" OFF)
option(WEFT_DEBIAN "Build for the Debian package, as `make package` does" OFF)
set(WEFT_PACKAGES "" CACHE PATH "The conda environment of the dependencies, to be installed with weft")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Nccl.cmake)
include(cmake/Hdf5.cmake)
include(cmake/Folders.cmake)

# Each folder is one target, and may include only the folders that it USES, and those that they use.
weft_folder(core LIBRARIES Found::dlpack PkgConfig::xxhash m ${CMAKE_DL_LIBS})
weft_folder(graph USES core)
weft_folder(ops USES graph LIBRARIES Found::dlpack)
weft_folder(proto USES ops SCHEMAS LIBRARIES Found::dlpack PkgConfig::protobuf_c)
weft_folder(onnx USES proto LIBRARIES Found::dlpack PkgConfig::protobuf_c PkgConfig::zlib)
weft_folder(data USES proto EXCLUDE /data/hdf5/module/
            LIBRARIES Found::zip PkgConfig::zlib PkgConfig::jansson Threads::Threads)
weft_folder(devices USES ops EXCLUDE /devices/cuda/ ${WEFT_UNBUILT_DEVICES}
            LIBRARIES PkgConfig::openblas Found::hwloc OpenMP::OpenMP_C ${WEFT_ONEDNN_LIBRARY}
                      ${CMAKE_DL_LIBS})
weft_folder(comm USES core EXCLUDE /comm/mpi/
            LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS} ${WEFT_NCCL_TARGET})
weft_folder(comm/mpi USES comm LIBRARIES MPI::MPI_C Threads::Threads m rt)
weft_folder(coordinator USES proto)
weft_folder(worker USES proto devices comm LIBRARIES Found::dlpack)
weft_folder(checkpoint USES worker)
target_link_libraries(weft_checkpoint PUBLIC PkgConfig::protobuf_c) # the settings are a message
weft_folder(trainer USES onnx data coordinator checkpoint
            LIBRARIES PkgConfig::jansson OpenMP::OpenMP_C)
target_link_libraries(weft_trainer PUBLIC Found::dlpack)
weft_folder(api USES trainer)
set_property(TARGET weft_trainer weft_api APPEND PROPERTY
             COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

include(cmake/Products.cmake)
if(WEFT_WITH_CUDA)
  add_subdirectory(devices/cuda)
endif()

if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  foreach(example ${WEFT_EXAMPLES})
    add_subdirectory(${example})
  endforeach()
endif()

# After the examples, as their find_package(MPI) would undo a change to its target.
if(SKBUILD) # pip is building the wheel
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()
include(cmake/Summary.cmake)
