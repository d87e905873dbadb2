add_subdirectory(bench)

add_executable(kernels kernels.cpp)
target_link_libraries(kernels PRIVATE gshard::compiled)

add_executable(own_operations EXCLUDE_FROM_ALL own_operations.cpp)
target_include_directories(own_operations PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(own_operations PRIVATE gshard::compiled)

if(GSHARD_MPI AND MPI_CXX_FOUND)
  add_executable(network EXCLUDE_FROM_ALL network.cpp)
  target_link_libraries(network PRIVATE gshard::compiled)
endif()
