# tests/FOLDER/test_NAME.c is a cmocka program, linked with the other C files beside it.
# tests/launch/, tests/python/ and test_includes.py are run by pytest.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
set(WEFT_PYTHON python3 CACHE STRING "A Python with pytest, NumPy and onnx, for the tests")
add_compile_options(-O1) # they run for less time than -O3 would take
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR}/lib/weft) # for libweft-mpi.so

set(mpirun ${PROJECT_SOURCE_DIR}/scripts/one-machine.sh ${MPIEXEC_EXECUTABLE})
# GCC 12's LeakSanitizer misjudges where a loaded library's thread-local storage lies, and then
# crashes now and then. Without that interceptor it scans the storage as any allocation of the loader.
set(environment WEFT_BUILD=${PROJECT_BINARY_DIR} PYTHONDONTWRITEBYTECODE=1 UCX_MEM_EVENTS=no
                LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp:print_suppressions=0:intercept_tls_get_addr=0
                UBSAN_OPTIONS=print_stacktrace=1)
# Under the sanitizers a rank starts three times as slowly. So a test that repeats on several
# numbers of ranks runs there alone and on one of those numbers.
if(WEFT_SANITIZE)
  list(APPEND environment TEST_FEWER_RANKS=1)
endif()

# weft_test(NAME SECONDS command...)
function(weft_test name seconds)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${seconds} ENVIRONMENT "${environment}")
endfunction()

# weft_test_folder(FOLDER target... [RANKS count...]): each program runs alone, and under mpirun.
function(weft_test_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "RANKS")
  if(WEFT_SANITIZE AND arg_RANKS)
    list(GET arg_RANKS -1 arg_RANKS)
  endif()
  file(GLOB programs CONFIGURE_DEPENDS ${folder}/test_*.c)
  file(GLOB helpers CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
  set(libraries ${arg_UNPARSED_ARGUMENTS} PkgConfig::cmocka m)
  if(helpers)
    add_library(helpers_${folder} STATIC ${helpers})
    target_link_libraries(helpers_${folder} PUBLIC ${libraries})
    set(libraries helpers_${folder})
  endif()
  foreach(program ${programs})
    get_filename_component(stem ${program} NAME_WE)
    string(REGEX REPLACE "^test_" ${folder}_ name ${stem})
    add_executable(test_${name} ${program})
    target_link_libraries(test_${name} PRIVATE ${libraries})
    if(arg_RANKS)
      add_dependencies(test_${name} weft-mpi)
    endif()
    weft_test(${name} 300 test_${name})
    foreach(ranks ${arg_RANKS})
      weft_test(${name}_${ranks}_ranks 120 ${mpirun} -np ${ranks} $<TARGET_FILE:test_${name}>)
    endforeach()
  endforeach()
endfunction()

weft_test_folder(core weft_core)
weft_test_folder(graph weft_ops)
weft_test_folder(ops weft_ops)
weft_test_folder(onnx weft_onnx weft_devices)
weft_test_folder(data weft_data)
weft_test_folder(devices weft_onnx weft_coordinator weft_devices)
weft_test_folder(comm weft_comm_mpi MPI::MPI_C RANKS 2 3 4)
weft_test_folder(coordinator weft_coordinator weft_devices)
weft_test_folder(worker helpers_coordinator weft_trainer)
weft_test_folder(checkpoint weft_checkpoint)
weft_test_folder(shares weft_trainer RANKS 4)
weft_test_folder(api weft_api RANKS 2 3 4)
weft_test_folder(library weft_api MPI::MPI_C OpenMP::OpenMP_C RANKS 2 3)
weft_test_folder(report weft_api)
weft_test_folder(custom weft_api helpers_data)
foreach(ranks 2 3)
  weft_test(custom_training_${ranks}_ranks 120
            ${mpirun} -np ${ranks} $<TARGET_FILE:test_custom_training>)
endforeach()
weft_test(api_random_strategies_6_ranks 120 ${mpirun} -np 6 $<TARGET_FILE:test_api_random_strategies>)
add_subdirectory(fuzz)
weft_test(example_half_world 120 ${mpirun} -np 5 $<TARGET_FILE:half_world>)
add_subdirectory(streams)
if(WEFT_WITH_CUDA)
  add_subdirectory(cuda)
  # What `make test-gpu` builds and runs: every program of tests/cuda/, and two more.
  get_directory_property(gpu_programs DIRECTORY cuda BUILDSYSTEM_TARGETS)
  list(FILTER gpu_programs INCLUDE REGEX "^test_")
  add_custom_target(gpu_tests)
  add_dependencies(gpu_tests products ${gpu_programs} test_devices_cpu test_devices_rows)
  list(TRANSFORM gpu_programs PREPEND tests/cuda/)
  list(APPEND gpu_programs tests/test_devices_cpu tests/test_devices_rows)
  list(JOIN gpu_programs "\n" gpu_programs)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/gpu-programs.txt "${gpu_programs}\n")
endif()

# A program that is not sanitized cannot load a library that is.
if(NOT WEFT_SANITIZE)
  weft_test(install 300 ${CMAKE_CURRENT_SOURCE_DIR}/install/of-build.sh ${CMAKE_COMMAND}
            ${PROJECT_BINARY_DIR} ${WEFT_PACKAGES})
endif()

add_library(faults MODULE launch/faults.c) # preloaded by tests/launch/
set_target_properties(faults PROPERTIES C_VISIBILITY_PRESET default
                                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(faults PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE -Wno-pedantic)
target_link_options(faults PRIVATE -fno-sanitize=all)
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py launch/test_*.py)
foreach(script ${scripts})
  string(REGEX REPLACE "test_|\\.py$" "" name ${script})
  string(REPLACE / _ name ${name})
  weft_test(${name} 600 ${WEFT_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(${name} PROPERTIES COST 10) # the long ones start first
endforeach()

# The Python package's tests share one process, as starting it costs more than most of them do.
file(GLOB scripts CONFIGURE_DEPENDS python/test_*.py)
weft_test(python 600 ${WEFT_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/python/preloaded.py -m pytest -q ${scripts})
set_tests_properties(python PROPERTIES COST 10)
