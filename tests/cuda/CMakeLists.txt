# The CUDA back end without a GPU: its host code and its kernels' bodies, on the stand-in.
# `make test-gpu` runs the same programs on the real module.
file(GLOB stand_in_sources CONFIGURE_DEPENDS stand_in/*.c)
add_library(cuda_stand_in MODULE ${stand_in_sources})
target_link_libraries(cuda_stand_in PRIVATE weft_cuda_host weft_devices CUDA::cublasLt CUDA::nvrtc
                                            ${WEFT_cudnn_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(cuda_stand_in PRIVATE LINKER:--no-undefined LINKER:--wrap=nvrtcCreateProgram
  LINKER:--wrap=weft_cuda_mark,--wrap=weft_cuda_take,--wrap=weft_cuda_launch
  LINKER:--wrap=cudnnBackendSetAttribute,--wrap=cudnnBackendFinalize,--wrap=cudnnBackendExecute
  LINKER:--wrap=cudnnBackendDestroyDescriptor)
target_compile_definitions(cuda_stand_in PRIVATE
  HOST_COMPILER="${CMAKE_C_COMPILER} -std=c11 -w -shared -fPIC -I'${PROJECT_SOURCE_DIR}' -I'${PROJECT_SOURCE_DIR}/include' -x c - -lm -o ")

add_executable(test_cuda_kernels test_kernels.c products.c rows.c)
target_link_libraries(test_cuda_kernels PRIVATE helpers_devices ${CMAKE_DL_LIBS})

add_executable(test_cuda_chains test_chains.c)
target_link_libraries(test_cuda_chains PRIVATE helpers_devices ${CMAKE_DL_LIBS})

add_executable(test_cuda_attention test_attention.c)
target_link_libraries(test_cuda_attention PRIVATE helpers_devices)

add_executable(test_cuda_failed_steps test_failed_steps.c)
target_link_libraries(test_cuda_failed_steps PRIVATE helpers_library)

foreach(subject updates tables)
  add_executable(test_cuda_${subject} test_${subject}.c training.c)
  target_link_libraries(test_cuda_${subject} PRIVATE helpers_coordinator weft_trainer)
endforeach()

add_executable(test_cuda_images test_images.c)
target_link_libraries(test_cuda_images PRIVATE helpers_devices helpers_coordinator weft_trainer)

list(APPEND environment WEFT_CUDA_MODULE=$<TARGET_FILE:cuda_stand_in> TEST_ON_GPU=1)
weft_test(cuda_kernels 300 test_cuda_kernels)
weft_test(cuda_chains 300 test_cuda_chains)
weft_test(cuda_failed_steps 300 test_cuda_failed_steps)
weft_test(cuda_attention 300 test_cuda_attention)
weft_test(cuda_images 300 test_cuda_images)
weft_test(cuda_edges 300 test_devices_cpu)
weft_test(cuda_rows 300 test_devices_rows)
weft_test(cuda_updates 300 test_cuda_updates)
weft_test(cuda_updates_2_ranks 120 ${mpirun} -np 2 $<TARGET_FILE:test_cuda_updates>)
weft_test(cuda_tables 300 test_cuda_tables)
weft_test(cuda_tables_3_ranks 120 ${mpirun} -np 3 $<TARGET_FILE:test_cuda_tables>)

# The real cuDNN plans a few forms of attention, which takes it about a second each.
if(WEFT_WITH_FUSED_ATTENTION)
  add_library(cuda_planner MODULE planner.c)
  target_link_libraries(cuda_planner PRIVATE weft_cuda_sdpa)
  target_link_options(cuda_planner PRIVATE LINKER:-soname,libcuda.so.1 LINKER:--exclude-libs,ALL)
  weft_test(cuda_attention_plans 300 ${CMAKE_COMMAND} -E env
            STAND_IN_PLANNER=$<TARGET_FILE:cuda_planner> $<TARGET_FILE:test_cuda_attention> planned*)
endif()
