# The mutation test and the fuzzer share the readers' entry functions, the seeds and the mutations.
file(GLOB shared CONFIGURE_DEPENDS *.c)
list(FILTER shared EXCLUDE REGEX "/(test_mutations|fuzzer)\\.c$")
add_library(helpers_fuzz STATIC ${shared})
target_link_libraries(helpers_fuzz PUBLIC helpers_onnx weft_trainer)
target_compile_definitions(helpers_fuzz PRIVATE TESTS="${PROJECT_SOURCE_DIR}/tests")
target_compile_options(helpers_fuzz PRIVATE $<$<BOOL:${WEFT_FUZZ}>:-fno-sanitize=fuzzer-no-link>)
target_link_options(helpers_fuzz INTERFACE LINKER:--wrap=weft_mapping_open,--wrap=weft_file_forget)

add_executable(test_fuzz_mutations test_mutations.c)
target_link_libraries(test_fuzz_mutations PRIVATE helpers_fuzz)
weft_test(fuzz_mutations 300 test_fuzz_mutations)

# Compiled by every build, so that it cannot go stale, and linked only where there is libFuzzer.
add_library(fuzz_entry OBJECT fuzzer.c)
target_link_libraries(fuzz_entry PUBLIC helpers_fuzz)
if(WEFT_FUZZ)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzz_entry)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
