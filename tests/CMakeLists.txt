find_package(doctest REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(suites einsum elementwise mesh moe_layer planner random reduction reshard routing tensor)
list(TRANSFORM suites APPEND _test.cpp OUTPUT_VARIABLE sources)
add_executable(gshard-tests
  ${sources} support/main.cpp support/meshes.cpp support/moe_reference.cpp support/reference.cpp)
target_include_directories(gshard-tests PRIVATE .)
target_compile_definitions(gshard-tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(gshard-tests PRIVATE gshard::compiled doctest::doctest)

foreach(suite IN LISTS suites)
  add_test(NAME threads/${suite} COMMAND gshard-tests --source-file=*/${suite}_test.cpp)
  set_tests_properties(threads/${suite} PROPERTIES LABELS threads)
endforeach()

# Again with several workers on each rank, however many cores there are.
add_test(NAME threads/workers COMMAND gshard-tests --source-file-exclude=*/planner_test.cpp,*/reshard_test.cpp)
set_tests_properties(threads/workers PROPERTIES LABELS "threads;workers" ENVIRONMENT GSHARD_THREADS=3)

set(environment GSHARD_TEST_BUILD=${PROJECT_BINARY_DIR} PYTHONDONTWRITEBYTECODE=1)
if(GSHARD_MPI AND MPI_CXX_FOUND)
  # Open MPI refuses by default to run as root, as containers do, or on more ranks than cores.
  list(APPEND environment
    GSHARD_TEST_MPIEXEC=${MPIEXEC_EXECUTABLE} OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
  foreach(ranks 1 2 3 4 8)
    add_test(NAME mpi/${ranks}
      COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:gshard-tests>
              --source-file-exclude=*/planner_test.cpp)
    set_tests_properties(mpi/${ranks} PROPERTIES LABELS mpi ENVIRONMENT "${environment}" PROCESSORS ${ranks})
  endforeach()
endif()

function(add_python_test name)
  add_test(NAME ${name} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" RUN_SERIAL ON)
endfunction()

if(NOT GSHARD_SANITIZE)
  add_executable(fault_program fault_program.cpp)
  target_link_libraries(fault_program PRIVATE gshard::compiled)
  add_python_test(fault)

  add_library(control OBJECT must_not_compile/control.cpp)
  target_link_libraries(control PRIVATE gshard::compiled)
  add_python_test(compile_error)

  # With the fewest dependencies. Its sources are a target here too, so that they get the warnings and clang-tidy.
  add_test(NAME consumer
    COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/consumer consumer
            --build-generator ${CMAKE_GENERATOR}
            --build-options -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DGSHARD_MPI=OFF -DGSHARD_GEMM=eigen
            --test-command consumer)
  add_library(consumer_sources OBJECT consumer/main.cpp consumer/second_unit.cpp)
  target_link_libraries(consumer_sources PRIVATE gshard::compiled)
endif()

if(GSHARD_BUILD_BENCHMARKS AND GSHARD_BUILD_EXAMPLES)
  add_python_test(bench)
endif()
