cmake_minimum_required(VERSION 3.20)
project(half_world LANGUAGES C)

if(NOT TARGET weft::weft)
  find_package(weft REQUIRED)
endif()
find_package(MPI REQUIRED COMPONENTS C)
add_executable(half_world half_world.c)
target_link_libraries(half_world PRIVATE weft::weft MPI::MPI_C m)
