#pragma once

#include <filesystem>
#include <string>

#include "support/meshes.hpp"

namespace test {

/// What tests/fixtures/make_fixtures.py wrote.
inline std::filesystem::path fixture(const char* name) { return std::filesystem::path(GSHARD_TEST_FIXTURES) / name; }

/// An empty folder that every process of the job shares, for a scope outside any mesh's.
class scratch_folder {
 public:
  scratch_folder();
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;
  ~scratch_folder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Runs on rank 0, while the others wait.
void on_first_rank(const line& mesh, const std::function<void()>& action);

std::string contents_of(const std::filesystem::path& file);
void write_file(const std::filesystem::path& file, const std::string& contents);

}  // namespace test
