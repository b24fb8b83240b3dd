# The test device and NCCL's stand-in have the sonames of what they replace. A program that is linked
# with them has those loaded already when weft asks for them.
file(GLOB device_sources CONFIGURE_DEPENDS device/*.c)
add_library(test_device SHARED ${device_sources})
target_link_libraries(test_device PRIVATE weft_devices m)
set_target_properties(test_device PROPERTIES OUTPUT_NAME weft-cuda)
set(stand_ins test_device)

if(WEFT_NCCL_TARGET)
  add_library(test_nccl SHARED nccl.c)
  target_link_libraries(test_nccl PRIVATE test_device weft_core ${WEFT_NCCL_TARGET} MPI::MPI_C)
  set_target_properties(test_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
  list(PREPEND stand_ins test_nccl)
endif()

add_executable(weft_on_test_device)
target_link_libraries(weft_on_test_device PRIVATE ${stand_ins} weft_launch)
target_link_options(weft_on_test_device PRIVATE LINKER:--no-as-needed)
set_target_properties(weft_on_test_device PROPERTIES OUTPUT_NAME weft)

add_library(test_streams OBJECT workers.c ../api/random_graph.c)
target_link_libraries(test_streams PUBLIC ${stand_ins} weft_api ${WEFT_NCCL_TARGET} PkgConfig::cmocka m)
target_link_options(test_streams PUBLIC LINKER:--no-as-needed)

# streams_test(NAME source ranks...): it runs alone, and under mpirun.
function(streams_test name source)
  add_executable(test_streams_${name} ${source})
  target_link_libraries(test_streams_${name} PRIVATE test_streams)
  weft_test(streams_${name} 300 test_streams_${name})
  foreach(ranks ${ARGN})
    weft_test(streams_${name}_${ranks}_ranks 120
              ${mpirun} -np ${ranks} $<TARGET_FILE:test_streams_${name}>)
  endforeach()
endfunction()

streams_test(graphs test_graphs.c 3)
streams_test(transports test_transports.c 3)
streams_test(strategies ../api/test_random_strategies.c 4)
if(WEFT_NCCL_TARGET)
  add_executable(test_streams_overlap test_overlap.c)
  target_link_libraries(test_streams_overlap PRIVATE test_streams helpers_coordinator)
  weft_test(streams_overlap_2_ranks 120 ${mpirun} -np 2 $<TARGET_FILE:test_streams_overlap>)
endif()
streams_test(library test_library.c 2)
target_link_libraries(test_streams_library PRIVATE helpers_library)
streams_test(custom "../custom/test_training.c;../custom/networks.c" 2)
target_compile_definitions(test_streams_custom PRIVATE DEVICE=WEFT_DEVICE_CUDA)
