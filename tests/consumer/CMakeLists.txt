# A user's project, which has gshard as a subdirectory and asks for no C++ standard of its own.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

add_subdirectory(../.. gshard)
get_property(programs DIRECTORY ../.. PROPERTY SUBDIRECTORIES)
if(programs OR NOT TARGET gshard::compiled)
  message(FATAL_ERROR "add_subdirectory must give the two libraries and nothing else, but gave ${programs}")
endif()

add_executable(consumer main.cpp second_unit.cpp)
target_link_libraries(consumer PRIVATE gshard::gshard)
