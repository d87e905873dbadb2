cmake_minimum_required(VERSION 3.22)
project(gshard VERSION 0.1.0 DESCRIPTION "Sharded tensors whose partitioning is in their type" LANGUAGES CXX)

set(GSHARD_BACKEND auto CACHE STRING "What runs kernels: auto, kokkos or tbb")
option(GSHARD_NCCL "Use NCCL or RCCL between GPUs if it is found" ON)
option(GSHARD_MPI "Use MPI if it is found" ON)
set(GSHARD_GEMM auto CACHE STRING "The GEMM library: auto, onednn, cblas or eigen")
option(GSHARD_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(GSHARD_BUILD_BENCHMARKS "Build gshard-bench" ${PROJECT_IS_TOP_LEVEL})
option(GSHARD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/programs.cmake)
endif()

add_library(gshard INTERFACE)
add_library(gshard::gshard ALIAS gshard)
target_compile_features(gshard INTERFACE cxx_std_20)
target_include_directories(gshard INTERFACE "${PROJECT_SOURCE_DIR}/include")
include(cmake/dependencies.cmake)

# Tuned for AVX-512, these versions copy the constant {1, 1, 0, 0} as {1, 1, 1, 1}, in a shape or anywhere else.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.[12]\\."
   AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(gshard INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-mmove-max=128 -mstore-max=128>)
endif()

add_library(gshard_compiled STATIC EXCLUDE_FROM_ALL src/compiled.cpp)
add_library(gshard::compiled ALIAS gshard_compiled)
target_link_libraries(gshard_compiled PUBLIC gshard)
target_compile_definitions(gshard_compiled INTERFACE GSHARD_USE_COMPILED)
set_target_properties(gshard_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)

if(GSHARD_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(GSHARD_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(GSHARD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
