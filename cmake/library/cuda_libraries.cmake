# Adds CUTLASS's grouped GEMM and cuDNN's attention to the target that gshard_target names. Neither has passed on a GPU,
# so both are off unless asked for. It follows find_package(CUDAToolkit).

set(GSHARD_CUTLASS OFF CACHE STRING "Whether to use CUTLASS's grouped GEMM on Hopper: auto, ON or OFF")
set(GSHARD_CUDNN OFF CACHE STRING "Whether to use cuDNN's fused attention: auto, ON or OFF")

# nvcc is called directly, because Kokkos's nvcc_wrapper refuses any architecture but Kokkos's own.
function(gshard_add_cuda_library name)
  set(source "${gshard_core}/libraries/${name}.cu")
  set(object "${CMAKE_CURRENT_BINARY_DIR}/gshard_${name}.o")
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND ARGN -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
  endif()
  add_custom_command(OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM
    COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -std=c++20 -DNDEBUG -Xcompiler=-fPIC
            -I "${gshard_headers}" ${ARGN} -MD -MF "${object}.d" -c "${source}" -o "${object}")
  add_library(gshard_${name} STATIC EXCLUDE_FROM_ALL "${object}")
  set_target_properties(gshard_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(gshard_${name} INTERFACE CUDA::cudart ${CMAKE_DL_LIBS})
  string(TOUPPER ${name} macro)
  # Only what is linked depends on it, so that gshard::compiled does not wait minutes to start.
  target_link_libraries(${gshard_target}
    INTERFACE $<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,STATIC_LIBRARY>>:gshard_${name}>)
  target_compile_definitions(${gshard_target} INTERFACE GSHARD_HAS_${macro})
endfunction()

function(gshard_report_missing option what hint)
  if(NOT ${option} STREQUAL "auto")
    message(FATAL_ERROR "${option} is ${${option}}, but ${what} was not found: set ${hint}")
  endif()
  message(STATUS "gshard: no ${what}")
endfunction()

if(GSHARD_CUTLASS)
  find_path(GSHARD_CUTLASS_DIR cutlass/gemm/group_array_problem_shape.hpp
    HINTS "${CUTLASS_ROOT}" "$ENV{CUTLASS_ROOT}" PATH_SUFFIXES include)
  if(GSHARD_CUTLASS_DIR)
    gshard_add_cuda_library(cutlass
      -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -isystem "${GSHARD_CUTLASS_DIR}")
    message(STATUS "gshard: dropless experts by CUTLASS, on Hopper")
  else()
    gshard_report_missing(GSHARD_CUTLASS CUTLASS CUTLASS_ROOT)
  endif()
endif()

if(GSHARD_CUDNN)
  set(cudnn_hints "${CUDNN_ROOT}" "$ENV{CUDNN_ROOT}" "${CUDAToolkit_LIBRARY_ROOT}" "${CUDAToolkit_BIN_DIR}/..")
  find_path(GSHARD_CUDNN_DIR cudnn_graph.h HINTS ${cudnn_hints} PATH_SUFFIXES include)
  find_library(GSHARD_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${cudnn_hints} PATH_SUFFIXES lib lib64)
  find_path(GSHARD_CUDNN_FRONTEND_DIR cudnn_frontend.h
    HINTS "${CUDNN_FRONTEND_ROOT}" "$ENV{CUDNN_FRONTEND_ROOT}" ${cudnn_hints} PATH_SUFFIXES include)
  if(GSHARD_CUDNN_DIR AND GSHARD_CUDNN_LIBRARY AND GSHARD_CUDNN_FRONTEND_DIR)
    gshard_add_cuda_library(cudnn -x c++ -O1 -I "${GSHARD_CUDNN_DIR}" -isystem "${GSHARD_CUDNN_FRONTEND_DIR}")
    target_link_libraries(gshard_cudnn INTERFACE "${GSHARD_CUDNN_LIBRARY}" CUDA::nvrtc)
    message(STATUS "gshard: attention by cuDNN")
  else()
    gshard_report_missing(GSHARD_CUDNN "cuDNN 9 with its frontend" "CUDNN_ROOT and CUDNN_FRONTEND_ROOT")
  endif()
endif()
