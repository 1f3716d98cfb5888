cmake_minimum_required(VERSION 3.20)
project(ptq VERSION 0.1.0 DESCRIPTION "Post-training quantization engine" LANGUAGES C)

option(PTQ_TESTS "Build the C tests (needs cmocka)" OFF)
option(PTQ_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(PTQ_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)

# Matching a runtime bit for bit means that every fused multiply-add is spelled out.
add_compile_options(-ffp-contract=off -fno-math-errno
  -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
  $<$<BOOL:${PTQ_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)
if(PTQ_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -g -O1 -UNDEBUG -fno-omit-frame-pointer)
  add_link_options(${sanitizers})
  if(CMAKE_C_COMPILER_ID STREQUAL Clang)
    # Without the first, clang reports NULL + 0, which is where an empty list ends.
    add_compile_options(-fno-delete-null-pointer-checks -gline-tables-only)
    # A kernel that is inlined and unrolled for every tile, with all its checks, takes minutes to compile.
    add_compile_definitions(always_inline=noinline SIMDE_NO_INLINE)
    add_compile_options("SHELL:-mllvm -pragma-unroll-threshold=0" -Wno-pass-failed)
  endif()
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPENDENCIES REQUIRED IMPORTED_TARGET
  openblas yaml-0.1 jansson libzip libdeflate libjpeg spng libutf8proc libxxhash
  sndfile soxr libpcre2-8>=10.40)
# libcsv has no pkg-config file.
find_library(CSV_LIBRARY csv REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c calibration/*.c kernels/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
include(cmake/ports.cmake)
include(cmake/page.cmake)
if(PTQ_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  # Sanitized jobs spend most of their time here, and take half as long with these inlined.
  set_property(SOURCE ${avx2_sources} APPEND PROPERTY COMPILE_OPTIONS -O2 -Ualways_inline)
endif()

add_library(ptq STATIC ${library_sources})
target_include_directories(ptq PUBLIC include PRIVATE . src ${CSV_INCLUDE_DIR})
target_compile_definitions(ptq PRIVATE PTQ_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(ptq PRIVATE PkgConfig::DEPENDENCIES ${CSV_LIBRARY} Threads::Threads m)

# The same objects again. The soname changes only when a release breaks the binary interface.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
add_library(ptq_shared SHARED $<TARGET_OBJECTS:ptq>)
set_target_properties(ptq_shared PROPERTIES
  OUTPUT_NAME ptq VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
target_link_libraries(ptq_shared PRIVATE $<TARGET_PROPERTY:ptq,LINK_LIBRARIES>)
target_link_options(ptq_shared PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(quantize ${cli_sources})
target_link_libraries(quantize PRIVATE ptq)

include(cmake/install.cmake)

if(PTQ_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
