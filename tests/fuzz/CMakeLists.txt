# The fuzzers share the sanitized build, where clang makes it. Following comparisons is slow, so
# only the parsers do, and the kernels' loops report nothing.
if(PTQ_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  set(fuzzable ON)
  get_target_property(sources ptq SOURCES)
  list(FILTER sources EXCLUDE REGEX "/kernels/[^/]+/[^/]+$")
  set_property(SOURCE ${sources} TARGET_DIRECTORY ptq
    APPEND PROPERTY COMPILE_OPTIONS -fsanitize-coverage=inline-8bit-counters,pc-table)
  list(FILTER sources INCLUDE REGEX "/src/(formats|config|tokenizer|data/text)/|/(npy|exif|qtype_text)\\.c$")
  set_property(SOURCE ${sources} TARGET_DIRECTORY ptq
    APPEND PROPERTY COMPILE_OPTIONS -fsanitize-coverage=trace-cmp)
endif()

add_library(fuzzing OBJECT fuzzing.c)
target_include_directories(fuzzing PUBLIC ../.. ../../src)
target_link_libraries(fuzzing PUBLIC ptq PkgConfig::DEPENDENCIES m)

file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzz_sources})
  get_filename_component(name ${source} NAME_WE)
  if(fuzzable)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    # Still compiled, so that any build shows when one falls behind the library.
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE fuzzing)
endforeach()
target_sources(fuzz_words PRIVATE ../../src/cli/words.c)
if(fuzzable)
  target_compile_options(fuzz_words PRIVATE -fsanitize=fuzzer-no-link)
endif()
