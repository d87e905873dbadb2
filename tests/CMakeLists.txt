find_package(doctest REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(suites
  base/constants base/short_float
  sharding/operator_table sharding/planner
  backend/cuts backend/device backend/gemm backend/map backend/packing backend/teams backend/waits backend/work
  comm/overlap comm/schedule
  core/assignment core/mesh core/reshard core/scale core/tensor
  ops/custom_operation ops/einsum ops/einsum_order ops/element_types ops/elementwise ops/gradient ops/input ops/layout
  ops/movement ops/numpy ops/pack ops/precision ops/random ops/reduction ops/ring
  nn/attention nn/decoding nn/fused_attention nn/generate nn/nn nn/palm_model nn/positions nn/split_sequence nn/window
  moe/dispatch moe/experts moe/fused_block moe/moe_gradient moe/routing moe/tokens
  train/fine_tuning train/optimizer train/pipeline train/tape train/transformer train/vjp
  io/checkpoint io/npy io/series io/stored io/stream
  perf/dry_run perf/trace testing/checks)
# The unity build joins files in this order. Mixing the folders spreads the slow ones over its batches.
list(SORT suites COMPARE FILE_BASENAME)
# These include other libraries' headers, which then only one batch parses.
list(APPEND suites interop/dlpack interop/interop moe/moe_layer ops/function)
if(NOT gshard_uses_gpu)
  list(APPEND suites comm/nccl)
endif()
list(TRANSFORM suites APPEND _test.cpp OUTPUT_VARIABLE sources)
# The naive references do most of the tests' arithmetic, so they are optimised though the tests are not.
add_library(test_support OBJECT
  support/folders.cpp support/gradients.cpp support/kernel_sets.cpp support/meshes.cpp support/moe_reference.cpp
  support/reference.cpp support/skips.cpp)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(test_support
  PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS GSHARD_TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(test_support PUBLIC gshard::compiled doctest::doctest)
add_executable(gshard-tests ${sources} support/main.cpp support/mixed_model.cpp support/warm_costs.cpp)
target_compile_options(gshard-tests PRIVATE ${GSHARD_TEST_FLAGS})
set_source_files_properties(base/constants_test.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(gshard-tests PRIVATE test_support)
if(NOT gshard_uses_gpu)
  target_sources(gshard-tests PRIVATE comm/mock_nccl/nccl.cpp)
  target_include_directories(gshard-tests PRIVATE comm/mock_nccl)
  # Parsing the headers is half of a file's time. nvcc is slow enough to want a core for each file.
  set_target_properties(gshard-tests test_support PROPERTIES UNITY_BUILD ON)
endif()

foreach(suite IN LISTS suites)
  cmake_path(GET suite FILENAME name)
  add_test(NAME threads/${name} COMMAND gshard-tests --source-file=*/${suite}_test.cpp)
  set_tests_properties(threads/${name} PROPERTIES LABELS threads)
endforeach()

# Again with several workers on each rank, however many cores there are. Those left out have only tiny tensors.
if(NOT gshard_uses_gpu)
  add_test(NAME threads/workers
    COMMAND gshard-tests --source-file-exclude=*/gradient_test.cpp,*/planner_test.cpp,*/reshard_test.cpp,*/scale_test.cpp)
  set_tests_properties(threads/workers PROPERTIES LABELS "threads;workers" ENVIRONMENT GSHARD_THREADS=3)
endif()

# With several threads to a row, as on a GPU.
if(Kokkos_ENABLE_OPENMP AND NOT gshard_uses_gpu)
  add_test(NAME threads/teams_of_3
    COMMAND gshard-tests --source-file=*/teams_test.cpp,*/attention_test.cpp,*/split_sequence_test.cpp,*/decoding_test.cpp,*/generate_test.cpp,*/nn_test.cpp,*/reduction_test.cpp,*/routing_test.cpp,*/fused_block_test.cpp)
  set_tests_properties(threads/teams_of_3
    PROPERTIES LABELS threads ENVIRONMENT "GSHARD_THREADS=3;GSHARD_TEST_TEAM_SIZE=3;OMP_WAIT_POLICY=passive")
endif()

set(environment GSHARD_TEST_BUILD=${PROJECT_BINARY_DIR} GSHARD_TEST_GUARDED=${GSHARD_GUARD_MEMORY} PYTHONDONTWRITEBYTECODE=1)
if(GSHARD_MPI AND MPI_CXX_FOUND)
  # Open MPI refuses by default to run as root, as containers do, or on more ranks than cores.
  list(APPEND environment
    GSHARD_TEST_MPIEXEC=${MPIEXEC_EXECUTABLE} OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
  if(GSHARD_SANITIZE MATCHES address)
    list(APPEND environment ASAN_OPTIONS=detect_leaks=0)  # Open MPI leaks, from plugins that it has unloaded by then
  endif()
  set(selection --source-file-exclude=*/planner_test.cpp)
  if(GSHARD_SANITIZE)  # the threads' run has checked the kernels
    set(selection --source-file=*/comm/*,*/core/*,*/io/*,*/perf/*,*/ring_test.cpp,*/dispatch_test.cpp,*/pipeline_test.cpp)
  endif()
  foreach(ranks 1 2 3 4 8)
    add_test(NAME mpi/${ranks}
      COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:gshard-tests> ${selection})
    set_tests_properties(mpi/${ranks} PROPERTIES LABELS mpi ENVIRONMENT "${environment}" PROCESSORS ${ranks})
  endforeach()
  add_test(NAME mpi/16
    COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 16 $<TARGET_FILE:gshard-tests> --source-file=*/scale_test.cpp)
  set_tests_properties(mpi/16 PROPERTIES LABELS mpi ENVIRONMENT "${environment}" RUN_SERIAL ON)

  if(gshard_uses_nccl)
    set(GSHARD_TEST_GPUS 1 CACHE STRING "The GPUs that the tests may use")
    set(ranks 2)
    set(rank env GSHARD_NCCL=1)
    if(GSHARD_TEST_GPUS LESS 2)
      # NCCL takes two ranks on one GPU only if it thinks that they are on different hosts.
      list(APPEND rank NCCL_SOCKET_IFNAME=lo sh -c [[NCCL_HOSTID=$$ exec "$0" "$@"]])
    elseif(GSHARD_TEST_GPUS GREATER_EQUAL 4)
      set(ranks 4)
    endif()
    add_test(NAME nccl/${ranks}
      COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${rank} $<TARGET_FILE:gshard-tests>)
    set_tests_properties(nccl/${ranks} PROPERTIES ENVIRONMENT "${environment}" RUN_SERIAL ON)
  endif()
  if(GSHARD_GUARD_MEMORY)
    # It crashes if any call of MPI but a send or a receive is given a tensor's memory.
    add_test(NAME mpi/gpu_aware
      COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:gshard-tests>
              --source-file=*/reshard_test.cpp,*/ring_test.cpp,*/dispatch_test.cpp)
    set_tests_properties(mpi/gpu_aware PROPERTIES LABELS mpi ENVIRONMENT "${environment};GSHARD_GPU_AWARE_MPI=1")
  endif()
  if(TARGET inside_kokkos)
    add_test(NAME inside_kokkos COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:inside_kokkos>)
    set_tests_properties(inside_kokkos PROPERTIES LABELS "mpi;example" ENVIRONMENT "${environment}")
  endif()
endif()

# Launchers that run at once would bind their ranks to the same cores.
list(APPEND environment OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none)

# `seconds` is a rough time on two cores, by which CTest starts the longest first. The folder is the test's label.
function(add_python_test path seconds)
  cmake_path(GET path FILENAME name)
  cmake_path(GET path PARENT_PATH folder)
  add_test(NAME ${name}
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/run.py ${CMAKE_CURRENT_SOURCE_DIR}/${path}_test.py)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" COST ${seconds} LABELS ${folder})
endfunction()

if(NOT GSHARD_SANITIZE)
  add_executable(fault_program faults/ranks.cpp)
  target_link_libraries(fault_program PRIVATE gshard::compiled)
  add_python_test(faults/fault 15)
endif()

if(NOT GSHARD_SANITIZE AND NOT GSHARD_GUARD_MEMORY)
  add_executable(huge_tensor faults/huge.cpp)
  target_link_libraries(huge_tensor PRIVATE gshard::compiled)
  add_python_test(faults/huge 45)
  set_tests_properties(huge PROPERTIES RUN_SERIAL ON)  # it takes 20 GB
endif()

if(NOT GSHARD_SANITIZE AND NOT GSHARD_GUARD_MEMORY AND NOT gshard_uses_kokkos)
  add_library(control OBJECT must_not_compile/control.cpp)
  target_link_libraries(control PRIVATE gshard::compiled)
  add_python_test(project/compile_error 95)
  add_python_test(project/header 1)
  # It starts a compiler on every core. One slot is left for the other tests, many of which mostly wait.
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  if(cores GREATER 2)
    math(EXPR slots "${cores} - 1")
    set_tests_properties(compile_error PROPERTIES PROCESSORS ${slots})
  endif()

  add_executable(training_faults faults/disk.cpp faults/training.cpp)
  add_executable(snippets manual/snippets.cpp)
  set(released attention checkpoint router)
  if(GSHARD_MPI AND MPI_CXX_FOUND)
    list(APPEND released mpi_eigen)
  endif()
  foreach(program IN LISTS released)
    add_executable(released_${program} released/${program}.cpp)
  endforeach()
  list(TRANSFORM released PREPEND released_)
  add_executable(every_kernel backend/every_kernel.cpp)
  foreach(program every_kernel snippets training_faults ${released})
    target_link_libraries(${program} PRIVATE gshard::compiled)
  endforeach()
  foreach(program control every_kernel snippets ${released})
    target_compile_options(${program} PRIVATE -O0)  # they have little to compute
  endforeach()
  # NumPy calls it, in interop/numpy_test.py.
  add_library(numpy_bridge MODULE interop/numpy_bridge.cpp)
  target_link_libraries(numpy_bridge PRIVATE gshard::compiled)
  target_compile_options(numpy_bridge PRIVATE -O0)
  add_python_test(project/gpu_check 5)
  add_python_test(project/skips 2)
  add_python_test(faults/training_fault 15)
  add_python_test(project/released 3)
  if(GSHARD_BUILD_EXAMPLES)
    add_python_test(project/manual 2)
  endif()

  add_python_test(project/package 75)
  # The sources of the two projects in this folder are targets here too, so that they get the warnings and clang-tidy.
  add_library(consumer_sources OBJECT consumer/main.cpp consumer/second_unit.cpp)
  add_library(cuda_libraries_sources OBJECT cuda_libraries/main.cpp)
  foreach(sources consumer_sources cuda_libraries_sources)
    target_link_libraries(${sources} PRIVATE gshard::compiled)
  endforeach()
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT GSHARD_GUARD_MEMORY AND NOT GSHARD_SANITIZE STREQUAL "thread")
  set(bench ${PROJECT_SOURCE_DIR}/benchmarks/bench)
  add_executable(fuzz_parsers EXCLUDE_FROM_ALL faults/fuzz_parsers.cpp ${bench}/arguments.cpp ${bench}/einsum_job.cpp)
  set_target_properties(fuzz_parsers PROPERTIES UNITY_BUILD ON)
  target_include_directories(fuzz_parsers PRIVATE ${bench})
  target_compile_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_parsers PRIVATE gshard::compiled)
  if(GSHARD_SANITIZE)
    set_target_properties(fuzz_parsers PROPERTIES EXCLUDE_FROM_ALL OFF)
    add_python_test(faults/fuzz 8)
    set_tests_properties(fuzz PROPERTIES LABELS fuzz)
  endif()
endif()

if(GSHARD_BUILD_EXAMPLES)
  add_python_test(programs/train_lm 6)
endif()
if(TARGET causal_lm)
  add_python_test(programs/causal_lm 11)
endif()
if(TARGET translate)
  add_python_test(programs/lost_work 15)
  add_python_test(programs/palm 4)
  add_python_test(programs/switch_transformer 10)
  add_python_test(programs/translate 12)
endif()

if(GSHARD_BUILD_BENCHMARKS AND GSHARD_BUILD_EXAMPLES)
  add_python_test(programs/bench 9)
  add_python_test(programs/predict 25)
endif()

# gshard-tests and run.py exit with this status when they skipped every case.
get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77)
