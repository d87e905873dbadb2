# The README's example stays header-only, so that both targets are built and run.
add_executable(algorithm2 algorithm2.cpp)
target_link_libraries(algorithm2 PRIVATE gshard::gshard)

add_executable(moe_layer moe_layer.cpp)
target_link_libraries(moe_layer PRIVATE gshard::compiled)

if(gshard_uses_kokkos AND GSHARD_MPI AND MPI_CXX_FOUND AND NOT GSHARD_GUARD_MEMORY)
  add_executable(inside_kokkos inside_kokkos.cpp)
  target_link_libraries(inside_kokkos PRIVATE gshard::compiled)
endif()
