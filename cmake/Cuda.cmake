# Finds CUDA. What needs it is a module that libweft loads at run time, so weft starts without it.
set(WEFT_CUDA_ARCHITECTURES 80 90 CACHE STRING "GPUs to compile for; later ones run the first's PTX")

if(WEFT_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  find_path(WEFT_cudnn_HEADERS cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(WEFT_cudnn_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${WEFT_cudnn_HEADERS}/../lib)
endif()

if(NOT WEFT_CUDA)
  set(WEFT_CUDA_SUMMARY "no, as WEFT_CUDA is off")
elseif(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(WEFT_CUDA_SUMMARY "no, as nvcc 12 or later was not found")
elseif(NOT WEFT_cudnn_HEADERS OR NOT WEFT_cudnn_LIBRARY)
  set(WEFT_CUDA_SUMMARY "no, as cuDNN 9 was not found; add its folder to CMAKE_PREFIX_PATH")
else()
  set(WEFT_CUDA_SUMMARY "yes, version ${CUDAToolkit_VERSION}")
  set(WEFT_WITH_CUDA ON)
  add_library(Found::cuda_headers INTERFACE IMPORTED)
  target_include_directories(Found::cuda_headers INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
                                                           ${WEFT_cudnn_HEADERS})
endif()
