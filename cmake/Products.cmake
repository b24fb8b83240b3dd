# What users get: the library, the command, and env.sh, which puts the command and its mpirun on PATH.
include(GNUInstallDirs)

add_library(libweft SHARED $<TARGET_OBJECTS:weft_api>)
target_include_directories(libweft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(libweft PUBLIC $<BUILD_INTERFACE:Found::dlpack> PRIVATE weft_api)
# It is never unloaded, since a host's SIGBUS handler may pass signals on to that of core/mapping.c.
target_link_options(libweft PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(libweft PROPERTIES
  OUTPUT_NAME weft
  EXPORT_NAME weft
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  BUILD_RPATH "$ORIGIN;${WEFT_NCCL_FOLDER}") # where its modules are
add_library(weft::weft ALIAS libweft)

# Only this module is linked to MPI. libweft loads it from weft/ in its own folder, when a job needs it.
add_library(weft-mpi MODULE $<TARGET_OBJECTS:weft_comm_mpi>)
target_link_libraries(weft-mpi PRIVATE weft_comm_mpi)
target_link_options(weft-mpi PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(weft-mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
add_dependencies(libweft weft-mpi)

# Likewise, only this one is linked to libhdf5.
if(TARGET Found::hdf5)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/hdf5/module/*.c)
  add_library(weft-hdf5 MODULE ${sources})
  target_link_libraries(weft-hdf5 PRIVATE weft_core Found::hdf5 Threads::Threads)
  target_link_options(weft-hdf5 PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  set_target_properties(weft-hdf5 PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
  add_dependencies(weft_data weft-hdf5)
  set(WEFT_HDF5_MODULE weft-hdf5)
endif()

# Each of these folders is a project of its own, which the tests build here too.
file(GLOB WEFT_EXAMPLES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*/CMakeLists.txt)
list(TRANSFORM WEFT_EXAMPLES REPLACE "/CMakeLists.txt$" "")

file(GLOB launch_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/launch/*.c)
add_library(weft_launch OBJECT ${launch_sources})
target_include_directories(weft_launch PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft_launch PUBLIC libweft PkgConfig::popt PkgConfig::jansson m)
set_source_files_properties(launch/ranks.c PROPERTIES COMPILE_DEFINITIONS
                            WEFT_MPIRUN="$<IF:$<BOOL:${MPIEXEC_EXECUTABLE}>,${MPIEXEC_EXECUTABLE},mpirun>")
add_executable(weft)
target_link_libraries(weft PRIVATE weft_launch)
set_target_properties(weft PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The command's `train` and `run` as a function, which the Python package loads.
add_library(weft-command MODULE launch/module/command.c)
target_include_directories(weft-command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft-command PRIVATE weft_launch)
target_link_options(weft-command PRIVATE LINKER:--no-undefined)
set_target_properties(weft-command PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
add_dependencies(weft weft-command)

# `weft prepare` is written in Python, and launch/prepare.c finds it here, as in an installation.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/lib/weft/python SYMBOLIC)

# What `make` builds: the command, the modules that it may load, and its documents.
add_custom_target(products)
add_dependencies(products weft)

# A script, since the MPI's own folder on PATH would bring every other program in it along, and
# Open MPI takes a link's folder for its installation.
if(MPIEXEC_EXECUTABLE)
  file(GENERATE OUTPUT bin/mpirun
       CONTENT "#!/bin/sh\nexec '${MPIEXEC_EXECUTABLE}' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                        WORLD_READ WORLD_EXECUTE)
endif()

# The Python package is imported from its sources, and WEFT_HOME tells it where bin/ and lib/ are.
set(exports "export PATH='${PROJECT_BINARY_DIR}/bin':\"$PATH\"
export PYTHONPATH='${PROJECT_SOURCE_DIR}/python'\"\${PYTHONPATH:+:$PYTHONPATH}\"
export WEFT_HOME='${PROJECT_BINARY_DIR}'
")

# A process has one C++ library, and NumPy loads the system's. Where that is older than the one that
# the packages' oneDNN was built with, env.sh puts the newer one, and nothing else, in front of it.
if(WEFT_PACKAGES AND EXISTS ${WEFT_PACKAGES}/lib/libstdc++.so.6)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libstdc++.so.6
                  OUTPUT_VARIABLE of_system OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH ${of_system} of_system)
  file(REAL_PATH ${WEFT_PACKAGES}/lib/libstdc++.so.6 of_packages)
  string(REGEX MATCH "[0-9][0-9.]*$" system_version ${of_system})
  string(REGEX MATCH "[0-9][0-9.]*$" packages_version ${of_packages})
  if(system_version VERSION_LESS packages_version)
    set(folder ${PROJECT_BINARY_DIR}/libstdc++)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${of_packages} ${folder}/libstdc++.so.6 SYMBOLIC)
    string(APPEND exports
           "export LD_LIBRARY_PATH='${folder}'\"\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"\n")
  endif()
endif()
file(GENERATE OUTPUT env.sh CONTENT "${exports}")
