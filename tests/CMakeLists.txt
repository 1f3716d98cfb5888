pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . .. ../src)
target_compile_definitions(test_support PUBLIC PTQ_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC ptq PkgConfig::CMOCKA PkgConfig::DEPENDENCIES m)

file(GLOB test_sources CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

add_executable(count_work bench/count_work.c)
target_link_libraries(count_work PRIVATE test_support)

add_executable(parallel_share bench/parallel_share.c)
target_link_libraries(parallel_share PRIVATE test_support)
target_link_options(parallel_share PRIVATE -Wl,--wrap=ptq_pool_run,--wrap=ptq_pool_size)

foreach(name write_gradients write_text)
  add_executable(${name} conformance/${name}.c)
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

add_subdirectory(fuzz)
add_subdirectory(faults)
