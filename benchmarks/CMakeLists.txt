find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

add_executable(gshard-bench
  arguments.cpp einsum_job.cpp main.cpp measure.cpp memory_limit.cpp moe_job.cpp report.cpp workload_file.cpp
  workload_runner.cpp)
target_link_libraries(gshard-bench
  PRIVATE gshard::compiled benchmark::benchmark CLI11::CLI11 nlohmann_json::nlohmann_json)
