# Builds the examples against an installed ptq:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.20)
project(ptq_examples LANGUAGES C)

find_package(ptq 0.1 REQUIRED)

add_executable(feed_job feed_job.c)
target_link_libraries(feed_job PRIVATE ptq::ptq)

add_executable(one_layer one_layer.c)
target_link_libraries(one_layer PRIVATE ptq::static)
