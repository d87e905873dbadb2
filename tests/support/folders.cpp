#include "support/folders.hpp"

#include <unistd.h>

#include <fstream>
#include <sstream>

namespace test {

scratch_folder::scratch_folder() {
  static int made = 0;
  const int ranks = processes().value_or(1);
  on_line(ranks, [&](const line& mesh) {
    const std::int64_t job = mesh.all_reduce(std::int64_t{getpid()}, gs::reduce_op::max);
    path_ = std::filesystem::temp_directory_path() / text("gshard-test-", job, '-', made++);
    on_first_rank(mesh, [&] {
      std::filesystem::remove_all(path_);
      std::filesystem::create_directory(path_);
    });
  });
}

// A mesh's run ends on all its ranks together, so none is still reading.
scratch_folder::~scratch_folder() {
  std::error_code ignored;
  if (gs::detail::speaks_for_the_job()) std::filesystem::remove_all(path_, ignored);
}

void on_first_rank(const line& mesh, const std::function<void()>& action) {
  mesh.fence();
  if (mesh.rank() == 0) action();
  mesh.fence();
}

std::string contents_of(const std::filesystem::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::filesystem::path& file, const std::string& contents) {
  std::ofstream(file, std::ios::binary) << contents;
}

}  // namespace test
