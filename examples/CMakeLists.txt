# The README's example stays header-only, so that both targets are built and run.
add_executable(algorithm2 algorithm2.cpp)
target_link_libraries(algorithm2 PRIVATE gshard::gshard)

foreach(example custom_moe moe_layer)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE gshard::compiled)
endforeach()

find_library(GSHARD_STB_LIBRARY stb)
if(GSHARD_STB_LIBRARY)
  add_executable(filter_image filter_image.cpp)
  target_link_libraries(filter_image PRIVATE gshard::compiled "${GSHARD_STB_LIBRARY}")
else()
  message(STATUS "gshard: no libstb, so the example filter_image is left out")
endif()

find_package(CLI11 REQUIRED)
find_path(GSHARD_UTFCPP_DIR utf8cpp/utf8.h REQUIRED)
add_executable(train_lm train_lm/corpus.cpp train_lm/main.cpp train_lm/options.cpp train_lm/progress.cpp)
target_include_directories(train_lm PRIVATE .)
target_include_directories(train_lm SYSTEM PRIVATE "${GSHARD_UTFCPP_DIR}")
target_compile_definitions(train_lm PRIVATE TRAIN_LM_STORY="${CMAKE_CURRENT_SOURCE_DIR}/train_lm/story.txt")
target_link_libraries(train_lm PRIVATE gshard::compiled CLI11::CLI11)

if(gshard_uses_kokkos AND GSHARD_MPI AND MPI_CXX_FOUND AND NOT GSHARD_GUARD_MEMORY)
  add_executable(inside_kokkos inside_kokkos.cpp)
  target_link_libraries(inside_kokkos PRIVATE gshard::compiled)
endif()
