# Language, warnings and sanitizers.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# For WEFT_SANITIZE. More would slow the compiler, and each process that looks up its stack.
set(CMAKE_C_FLAGS_SANITIZE "-O1 -g1")

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla -Wformat=2 -Wno-format-nonliteral)
# Loops with sqrt or a comparison vectorise only if they need not set errno or raise exceptions.
add_compile_options(-fno-math-errno -fno-trapping-math)
if(WEFT_WERROR)
  add_compile_options(-Werror)
endif()
if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # With RPATH rather than RUNPATH, UBSan's runtime finds the same C++ library as oneDNN does.
  add_link_options(-fsanitize=address,undefined LINKER:--disable-new-dtags)
endif()
if(WEFT_FUZZ)
  add_compile_options(-Wno-pass-failed) # instrumented loops do not vectorise
  # Not in devices/, whose loops over numbers would only slow the fuzzer down.
  add_compile_options(
    $<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:NAME>,weft_devices>>:-fsanitize=fuzzer-no-link>)
  # clang takes many minutes to optimise its unrolled blocks once they are instrumented.
  set_source_files_properties(devices/cpu/products/microkernels.c PROPERTIES COMPILE_OPTIONS -O0)
endif()
