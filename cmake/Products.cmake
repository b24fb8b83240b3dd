# What users get: the library, the command, and env.sh, which puts the command and its mpirun on PATH.
include(GNUInstallDirs)

add_library(libweft SHARED $<TARGET_OBJECTS:weft_api>)
target_include_directories(libweft PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(libweft PUBLIC $<BUILD_INTERFACE:Found::dlpack> PRIVATE weft_api)
target_link_options(libweft PRIVATE LINKER:--no-undefined)
set_target_properties(libweft PROPERTIES
  OUTPUT_NAME weft
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  BUILD_RPATH "$ORIGIN;${WEFT_NCCL_FOLDER}" # where its modules are
  INSTALL_RPATH "$ORIGIN;${WEFT_NCCL_FOLDER}"
  INSTALL_RPATH_USE_LINK_PATH ON)

file(GLOB launch_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/launch/*.c)
add_library(weft_launch OBJECT ${launch_sources})
target_include_directories(weft_launch PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft_launch PUBLIC libweft PkgConfig::popt PkgConfig::jansson m)
set_source_files_properties(launch/ranks.c PROPERTIES COMPILE_DEFINITIONS
                            WEFT_MPIRUN="$<IF:$<BOOL:${MPIEXEC_EXECUTABLE}>,${MPIEXEC_EXECUTABLE},mpirun>")
add_executable(weft)
target_link_libraries(weft PRIVATE weft_launch)
set_target_properties(weft PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}"
  INSTALL_RPATH_USE_LINK_PATH ON)

# What `make` builds: the command, and the modules that it may load.
add_custom_target(products)
add_dependencies(products weft)

install(TARGETS weft libweft)
install(DIRECTORY include/weft TYPE INCLUDE)

# A script, since the MPI's own folder on PATH would bring every other program in it along, and
# Open MPI takes a link's folder for its installation.
if(MPIEXEC_EXECUTABLE)
  file(GENERATE OUTPUT bin/mpirun
       CONTENT "#!/bin/sh\nexec '${MPIEXEC_EXECUTABLE}' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                        WORLD_READ WORLD_EXECUTE)
endif()
file(GENERATE OUTPUT env.sh CONTENT "export PATH='${PROJECT_BINARY_DIR}/bin':\"$PATH\"\n")
