# Builds and links what src/libraries/ holds, which a machine with CUDA but no Kokkos can do.

cmake_minimum_required(VERSION 3.22)
project(cuda_libraries CXX)

find_package(CUDAToolkit 12.5 REQUIRED)
cmake_path(SET checkout NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
set(gshard_target libraries)
set(gshard_headers "${checkout}/include")
set(gshard_core "${checkout}/src")
add_library(libraries INTERFACE)
target_include_directories(libraries INTERFACE "${gshard_headers}")
target_compile_features(libraries INTERFACE cxx_std_20)
include("${checkout}/cmake/library/cuda_libraries.cmake")

# The callers are in a static library, as they are in gshard::compiled.
add_library(callers STATIC main.cpp)
target_link_libraries(callers PUBLIC libraries)
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_executable(linked "${PROJECT_BINARY_DIR}/empty.cpp")
target_link_libraries(linked PRIVATE callers)
