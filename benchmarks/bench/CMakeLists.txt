find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

add_executable(gshard-bench
  arguments.cpp calibrate.cpp convolution_job.cpp einsum_job.cpp machine.cpp main.cpp measure.cpp memory_limit.cpp
  moe_job.cpp predict.cpp report.cpp search.cpp search_report.cpp shared_options.cpp workload_file.cpp
  workload_runner.cpp)
if(NOT gshard_uses_gpu)
  # Parsing the headers is most of a small file's time.
  set_target_properties(gshard-bench PROPERTIES UNITY_BUILD ON)
endif()
target_include_directories(gshard-bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(gshard-bench
  PRIVATE gshard::compiled benchmark::benchmark CLI11::CLI11 nlohmann_json::nlohmann_json)
