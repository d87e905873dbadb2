#include <algorithm>
#include <atomic>
#include <numeric>
#include <stdexcept>

#include "support/meshes.hpp"

namespace test {
namespace {

using stream = gs::batch_stream<std::int64_t, plane, spec<a, b>>;

void read_pair(std::int64_t example, std::span<std::int64_t> values) {
  values[0] = example;
  values[1] = -example;
}

TEST_CASE("each pass is a new order of all the examples") {
  for (const std::int64_t count : {1, 2, 3, 16, 17, 1000}) {
    std::vector<std::int64_t> all(static_cast<std::size_t>(count));
    std::iota(all.begin(), all.end(), 0);
    std::array passes{all, all};
    for (std::int64_t position = 0; auto& pass : passes) {
      for (std::int64_t& example : pass) example = gs::random::shuffled(gs::random::key(1), count, position++);
      CHECK(std::ranges::is_permutation(pass, all));
    }
    CHECK((count < 16 || (passes[0] != all && passes[0] != passes[1])));
  }
}

TEST_CASE("the global batch is the same on every mesh, with prefetching or without, and after a seek") {
  const gs::random::key key(4);
  const auto batch_at = [&](std::int64_t first) {
    numbers all;
    for (std::int64_t position = first; position < first + 5; ++position) {
      all.push_back(static_cast<double>(gs::random::shuffled(key, 7, position)));
      all.push_back(-all.back());
    }
    return all;
  };
  on_planes([&](const plane& mesh) {
    for (const bool prefetch : {false, true}) {
      stream data(mesh, {5, 2}, 7, read_pair, {.key = key, .prefetch = prefetch});
      for (const std::int64_t first : {0, 5, 10}) CHECK(values_of(data.next()) == batch_at(first));
      CHECK(data.position() == 15);
      data.seek(3);
      CHECK(values_of(data.next()) == batch_at(3));
    }
    CHECK(values_of(stream(mesh, {3, 2}, 2, read_pair).next()) == numbers{0, 0, 1, -1, 0, 0});
  });
}

TEST_CASE("a rank reads only its own rows, and its reader's error reaches it") {
  on_plane(2, 2, [](const plane& mesh) {
    std::atomic<std::int64_t> reads = 0;
    const auto read = [&](std::int64_t example, std::span<std::int64_t> /*values*/) {
      if (example >= 5) throw std::runtime_error("no such line");
      ++reads;
    };
    stream data(mesh, {5, 2}, 10, read);
    const std::int64_t rows = data.next().local_shape()[0];
    CHECK_THROWS_WITH(static_cast<void>(data.next()), "no such line");
    CHECK((reads == rows && data.position() == 5 && mesh.traffic().total().calls == 0));
    CHECK_ERROR(stream(mesh, {5, 2}, 0, read), invalid_argument, "0 examples");
  });
}

}  // namespace
}  // namespace test
