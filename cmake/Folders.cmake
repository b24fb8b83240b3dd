# weft_folder(NAME [USES folder...] [LIBRARIES target...] [EXCLUDE regex...] [SCHEMAS])
# Makes the static library weft_NAME of all C files under NAME/ and, with SCHEMAS, its .proto files.
# A slash in NAME becomes an underscore.
function(weft_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SCHEMAS" "" "USES;LIBRARIES;EXCLUDE")
  string(REPLACE / _ target weft_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name}/*.c)
  foreach(excluded ${arg_EXCLUDE})
    list(FILTER sources EXCLUDE REGEX "${excluded}")
  endforeach()
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM arg_USES PREPEND weft_)
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_LIBRARIES})
  if(arg_SCHEMAS)
    weft_add_schemas(${name})
  endif()
endfunction()

function(weft_add_schemas name)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${name}/*.proto)
  foreach(schema ${schemas})
    string(REGEX REPLACE "\\.proto$" ".pb-c" stem ${generated}/${schema})
    add_custom_command(
      OUTPUT ${stem}.c ${stem}.h
      COMMAND ${WEFT_PROTOC} --plugin=${WEFT_PROTOC_GEN_C} --c_out=${generated} ${schema}
      DEPENDS ${schema}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    target_sources(weft_${name} PRIVATE ${stem}.c ${stem}.h)
    set_source_files_properties(${stem}.c PROPERTIES COMPILE_OPTIONS -w)
  endforeach()
  target_include_directories(weft_${name} SYSTEM PUBLIC ${generated})
endfunction()
