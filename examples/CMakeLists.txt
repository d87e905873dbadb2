# This is what a newcomer runs first, so it does not wait for the whole library. It also keeps both targets in use.
add_executable(moe_layer moe_layer.cpp)
target_link_libraries(moe_layer PRIVATE gshard::gshard)

add_executable(custom_moe custom_moe/main.cpp)
target_link_libraries(custom_moe PRIVATE gshard::compiled)

foreach(example add_operation algorithm2 tutorial)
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
add_library(training_common STATIC
  common/command_line.cpp common/input_lines.cpp common/memory_check.cpp common/progress.cpp common/stop_signals.cpp
  common/text_file.cpp common/training_loop.cpp)
target_compile_definitions(training_common PRIVATE STORY_PATH="${CMAKE_CURRENT_SOURCE_DIR}/common/story.txt")
target_include_directories(training_common PUBLIC .)
target_include_directories(training_common SYSTEM PUBLIC "${GSHARD_UTFCPP_DIR}")
target_link_libraries(training_common PUBLIC gshard::compiled CLI11::CLI11)

add_executable(train_lm train_lm/alphabet.cpp train_lm/main.cpp train_lm/options.cpp)
target_link_libraries(train_lm PRIVATE training_common)

find_library(GSHARD_SENTENCEPIECE_LIBRARY sentencepiece)
find_library(GSHARD_SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train)
if(GSHARD_SENTENCEPIECE_LIBRARY AND GSHARD_SENTENCEPIECE_TRAIN_LIBRARY)
  add_library(tokenizing STATIC common/tokenized_text.cpp common/vocabulary.cpp)
  target_link_libraries(tokenizing
    PUBLIC training_common "${GSHARD_SENTENCEPIECE_TRAIN_LIBRARY}" "${GSHARD_SENTENCEPIECE_LIBRARY}")
  add_executable(translate
    translate/main.cpp translate/batches.cpp translate/corpus.cpp translate/numbers.cpp translate/options.cpp)
  add_executable(switch_transformer
    switch_transformer/main.cpp switch_transformer/config.cpp switch_transformer/options.cpp
    switch_transformer/sentinels.cpp switch_transformer/spans.cpp)
  add_executable(palm palm/main.cpp palm/options.cpp)
  foreach(program translate switch_transformer palm)
    target_link_libraries(${program} PRIVATE tokenizing)
  endforeach()
else()
  message(STATUS "gshard: no SentencePiece, so the examples translate, switch_transformer and palm are left out")
endif()

find_library(GSHARD_PCRE2_LIBRARY pcre2-8)
find_library(GSHARD_UTF8PROC_LIBRARY utf8proc)
find_path(GSHARD_PCRE2_DIR pcre2.h)
if(GSHARD_PCRE2_LIBRARY AND GSHARD_PCRE2_DIR AND GSHARD_UTF8PROC_LIBRARY)
  set(parts main benchmark bpe config dry_run export generate generation_config options pattern text_codec tokenizer)
  list(TRANSFORM parts REPLACE .+ causal_lm/\\0.cpp)
  add_executable(causal_lm ${parts})
  # The model takes as long to compile as all the rest, so they are two halves.
  set_source_files_properties(causal_lm/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set_target_properties(causal_lm PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(causal_lm SYSTEM PRIVATE "${GSHARD_PCRE2_DIR}")
  target_link_libraries(causal_lm PRIVATE training_common "${GSHARD_PCRE2_LIBRARY}" "${GSHARD_UTF8PROC_LIBRARY}")
else()
  message(STATUS "gshard: no PCRE2 or utf8proc, so the example causal_lm is left out")
endif()

if(gshard_uses_kokkos AND GSHARD_MPI AND MPI_CXX_FOUND AND NOT GSHARD_GUARD_MEMORY)
  add_executable(inside_kokkos inside_kokkos.cpp)
  target_link_libraries(inside_kokkos PRIVATE gshard::compiled)
endif()

if(NOT gshard_uses_gpu)
  # Parsing the headers is most of a small file's time.
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  set_target_properties(${targets} PROPERTIES UNITY_BUILD ON)
endif()
