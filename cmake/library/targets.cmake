# Fills in the interface target that gshard_target names, and adds gshard::compiled. It follows required.cmake, and takes
# the include folder in gshard_headers and the folder of the core's sources in gshard_core.

set(GSHARD_MPI auto CACHE STRING "Whether to use MPI: auto, ON or OFF")
set(GSHARD_NCCL auto CACHE STRING "Whether to use NCCL or RCCL between GPUs: auto, ON or OFF")
set(GSHARD_GEMM auto CACHE STRING "The GEMM library: auto, onednn, cblas or eigen")

target_compile_features(${gshard_target} INTERFACE cxx_std_20)
target_include_directories(${gshard_target} INTERFACE "${gshard_headers}")
target_include_directories(${gshard_target}
  SYSTEM INTERFACE "${GSHARD_RANDOM123_DIR}" "${GSHARD_JSON_DIR}" "${GSHARD_XXHASH_DIR}")
target_link_libraries(${gshard_target} INTERFACE Threads::Threads Eigen3::Eigen ${CMAKE_DL_LIBS})

# Tuned for AVX-512, these versions copy the constant {1, 1, 0, 0} as {1, 1, 1, 1}, in a shape or anywhere else.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.[12]\\."
   AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(${gshard_target} INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-mmove-max=128 -mstore-max=128>)
endif()

if(GSHARD_MPI AND NOT MPI_CXX_FOUND)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3.0 QUIET COMPONENTS CXX)
endif()
if(GSHARD_MPI AND MPI_CXX_FOUND)
  target_link_libraries(${gshard_target} INTERFACE MPI::MPI_CXX)
  target_compile_definitions(${gshard_target} INTERFACE GSHARD_HAS_MPI)
  message(STATUS "gshard: ranks are threads or MPI processes")
elseif(GSHARD_MPI AND NOT GSHARD_MPI STREQUAL "auto")
  message(FATAL_ERROR "GSHARD_MPI is ${GSHARD_MPI}, but no MPI 3 was found: install libopenmpi-dev, or set MPI_HOME")
else()
  message(STATUS "gshard: no MPI, so ranks are threads only")
endif()

if(gshard_uses_kokkos)
  target_link_libraries(${gshard_target} INTERFACE Kokkos::kokkos)
  target_compile_definitions(${gshard_target} INTERFACE GSHARD_USE_KOKKOS)
  message(STATUS "gshard: kernels run on Kokkos ${Kokkos_VERSION} (${Kokkos_DEVICES})")
else()
  target_link_libraries(${gshard_target} INTERFACE TBB::tbb)
  message(STATUS "gshard: kernels run on oneTBB; a GPU needs Kokkos")
endif()

if(gshard_uses_kokkos AND (Kokkos_ENABLE_CUDA OR Kokkos_ENABLE_HIP))
  set(gshard_uses_gpu ON)
  include("${CMAKE_CURRENT_LIST_DIR}/gpu.cmake")
else()
  include("${CMAKE_CURRENT_LIST_DIR}/cpu_gemm.cmake")
endif()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS "${gshard_core}/*.cpp")
add_library(gshard_compiled STATIC EXCLUDE_FROM_ALL ${core_sources})
add_library(gshard::compiled ALIAS gshard_compiled)
target_link_libraries(gshard_compiled PUBLIC gshard::gshard)
target_compile_definitions(gshard_compiled PUBLIC GSHARD_USE_COMPILED)
set_target_properties(gshard_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(NOT gshard_uses_gpu)
  # Parsing these would be half of a small file's time. nvcc has no precompiled headers.
  target_precompile_headers(gshard_compiled PRIVATE <gshard/gshard.hpp> <gshard/backend/fold.hpp>)
endif()
