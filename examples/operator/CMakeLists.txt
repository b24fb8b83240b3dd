cmake_minimum_required(VERSION 3.20)
project(snake LANGUAGES C)

if(NOT TARGET weft::weft)
  find_package(weft REQUIRED)
endif()
add_executable(snake snake.c)
target_link_libraries(snake PRIVATE weft::weft m)
