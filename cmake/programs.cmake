# Settings for gshard's own programs. None of them reaches a project that uses the library.

option(GSHARD_NATIVE "Build gshard's own programs for this machine's processor" ON)
option(GSHARD_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
option(GSHARD_GUARD_MEMORY "Crash if the host touches tensor memory, as it would beside a GPU" OFF)
set(GSHARD_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")
set(GSHARD_TEST_FLAGS -O0 CACHE STRING "A list of further compiler flags for the tests' own files")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion)
if(GSHARD_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native GSHARD_HAS_MARCH_NATIVE)
if(GSHARD_NATIVE AND GSHARD_HAS_MARCH_NATIVE)
  add_compile_options(-march=native)
endif()

if(GSHARD_GUARD_MEMORY)
  add_compile_definitions(GSHARD_GUARD_MEMORY)
endif()

if(GSHARD_SANITIZE)
  add_compile_options(-fsanitize=${GSHARD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GSHARD_SANITIZE})
endif()
