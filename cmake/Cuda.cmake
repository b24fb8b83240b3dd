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

# Fused attention needs the headers of cuDNN's frontend, which scripts/build.sh installs, and a C++
# compiler. They take half a minute to compile, and the sanitizers' build never links them.
if(WEFT_WITH_CUDA AND NOT WEFT_SANITIZE)
  include(CheckLanguage)
  check_language(CXX)
  find_path(WEFT_cudnn_frontend_HEADERS cudnn_frontend_version.h)
  set(frontend_version 0)
  if(EXISTS ${WEFT_cudnn_frontend_HEADERS}/cudnn_frontend_version.h)
    file(STRINGS ${WEFT_cudnn_frontend_HEADERS}/cudnn_frontend_version.h definitions
         REGEX "^#define CUDNN_FRONTEND_(MAJOR|MINOR|PATCH)_VERSION ")
    string(REGEX MATCHALL "[0-9]+" numbers "${definitions}")
    list(JOIN numbers . frontend_version)
  endif()
  if(frontend_version VERSION_LESS 1.35)
    set(WEFT_FUSED_ATTENTION_SUMMARY "no, as the headers of cudnn-frontend 1.35 or later were not found; add their folder to CMAKE_INCLUDE_PATH")
    unset(WEFT_cudnn_frontend_HEADERS CACHE) # so that the next run looks again
  elseif(NOT CMAKE_CXX_COMPILER)
    set(WEFT_FUSED_ATTENTION_SUMMARY "no, as no C++ compiler was found")
    unset(CMAKE_CXX_COMPILER CACHE) # likewise
  else()
    set(WEFT_FUSED_ATTENTION_SUMMARY "yes, with cudnn-frontend ${frontend_version}")
    set(WEFT_WITH_FUSED_ATTENTION ON)
    enable_language(CXX)
  endif()
endif()
