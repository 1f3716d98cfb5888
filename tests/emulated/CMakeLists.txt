# The tests of the kernels, for instruction sets that this machine may lack. On x86 all those beyond
# AVX2 go through SIMDe; built for aarch64, the programs run under an emulator. See scripts/emulate.
cmake_minimum_required(VERSION 3.20)
project(ptq_emulated LANGUAGES C)
enable_testing()

get_filename_component(root ../.. ABSOLUTE)
set(CMAKE_C_STANDARD 17)
include_directories(include ${root} ${root}/include ${root}/src ${root}/tests)
add_compile_options(-O1 -ffp-contract=off -fno-math-errno -Wall -Wextra -Werror)
# Inlining a kernel for every tile would take most of the time.
add_compile_definitions(_GNU_SOURCE always_inline=noinline SIMDE_NO_INLINE)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS ${root}/kernels/*.c)
include(${root}/cmake/ports.cmake)
if(avx2 IN_LIST native_ports)
  set_source_files_properties(${avxvnni_sources} ${avx512_sources} ${avx512vnni_sources} PROPERTIES
    COMPILE_OPTIONS "${avx2_flags};-Wno-psabi;-isystem;${PROJECT_SOURCE_DIR}/simde")
endif()
list(REMOVE_ITEM library_sources ${root}/kernels/cpu.c)

add_library(kernels STATIC ${library_sources} harness.c ${root}/src/base/arena.c
  ${root}/src/base/error.c ${root}/tests/support/testing.c ${root}/tests/support/kernel_bench.c)

file(GLOB test_sources CONFIGURE_DEPENDS ${root}/tests/unit/test_*_kernels.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kernels m -static)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
