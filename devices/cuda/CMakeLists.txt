# The CUDA module, libweft-cuda.so. Its host code is an object library, which the tests link again
# against a stand-in for the GPU.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/sdpa_absent.c$")
add_library(weft_cuda_host OBJECT ${sources} ../cpu/support/walk.c)
target_link_libraries(weft_cuda_host PUBLIC weft_ops Found::cuda_headers m ${CMAKE_DL_LIBS})

# maps/compile.c embeds these.
set(embedded devices/cuda/kernels/maps/chain.h ops/formulas.h ops/elementwise.h ops/training/optimizer.h
             include/weft/weft.h include/weft/status.h devices/cuda/kernels/vector.h)
list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/)
set_source_files_properties(maps/compile.c PROPERTIES
  OBJECT_DEPENDS "${embedded}"
  COMPILE_OPTIONS "-Wa,-I${PROJECT_SOURCE_DIR};-Wa,-I${PROJECT_SOURCE_DIR}/include")

# nvcc is slow, and the sanitizers would learn nothing from its output.
if(WEFT_SANITIZE)
  return()
endif()

# One pass of the front end serves all the architectures.
list(GET WEFT_CUDA_ARCHITECTURES 0 oldest)
list(JOIN WEFT_CUDA_ARCHITECTURES ,sm_ machines)
add_custom_command(
  OUTPUT kernels.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -c -O2 -std=c++20 $<$<BOOL:${WEFT_WERROR}>:-Werror=all-warnings>
          -arch=compute_${oldest} -code=sm_${machines},compute_${oldest}
          -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics
          -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -MD -MF kernels.d
          ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o kernels.o
  DEPENDS kernels.cu
  DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/kernels.d
  COMMAND_EXPAND_LISTS)

# Fused attention, or what declines it. The second is compiled in every build, for the linters.
add_library(weft_cuda_no_sdpa STATIC attention/sdpa_absent.c)
target_link_libraries(weft_cuda_no_sdpa PRIVATE weft_core Found::cuda_headers)
if(WEFT_WITH_FUSED_ATTENTION)
  add_library(weft_cuda_sdpa STATIC attention/sdpa.cpp)
  # It only describes work to cuDNN, which is not worth the minutes that optimizing would take.
  set_target_properties(weft_cuda_sdpa PROPERTIES
    COMPILE_OPTIONS "-O0;-g0;-Wall;-Wextra;$<$<BOOL:${WEFT_WERROR}>:-Werror>"
    CXX_STANDARD 17)
  target_compile_definitions(weft_cuda_sdpa PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_include_directories(weft_cuda_sdpa SYSTEM PRIVATE ${WEFT_cudnn_frontend_HEADERS})
  target_include_directories(weft_cuda_sdpa PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft_cuda_sdpa PUBLIC Found::cuda_headers
                                       PRIVATE CUDA::cudart_static CUDA::nvrtc ${WEFT_cudnn_LIBRARY})
else()
  add_library(weft_cuda_sdpa ALIAS weft_cuda_no_sdpa)
endif()

add_library(weft-cuda MODULE kernels.o)
# The driver comes first, so that a host without one is told so before anything else is loaded.
target_link_libraries(weft-cuda PRIVATE CUDA::cuda_driver weft_cuda_host weft_cuda_sdpa
                                        CUDA::cudart_static CUDA::cublasLt CUDA::nvrtc
                                        ${WEFT_cudnn_LIBRARY})
target_link_options(weft-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(weft-cuda PROPERTIES
  LINKER_LANGUAGE C
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(products weft-cuda)
