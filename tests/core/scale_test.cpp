#include "support/mixed_model.hpp"

namespace test {
namespace {

TEST_CASE("64 threads, or 16 MPI processes, train to one rank's result") {
  const int side = processes() ? 4 : 8;
  if (!can_run(side * side)) return;
  const numbers expected = train_mixed_model(lone_plane());
  REQUIRE(expected.back() > 0);
  on_plane(side, side, [&](const plane& mesh) { CHECK(distance(train_mixed_model(mesh), expected) < 1e-11); });
}

}  // namespace
}  // namespace test
