# The README's example stays header-only, so that both targets are built and run.
add_executable(algorithm2 algorithm2.cpp)
target_link_libraries(algorithm2 PRIVATE gshard::gshard)

add_executable(moe_layer moe_layer.cpp)
target_link_libraries(moe_layer PRIVATE gshard::compiled)
