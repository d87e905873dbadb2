// Device assignments, and reductions in stages.

#include <gshard/core/impl/mesh_request.hpp>

#include <algorithm>
#include <numeric>

#include "support/folders.hpp"
#include "support/mixed_model.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

gs::detail::grid laid_out(const gs::mesh_sizes<plane>& sizes) {
  return resolve(gs::detail::access::grid_of(sizes), std::nullopt);
}

TEST_CASE("a program's own order moves ranks, and changes no value") {
  if (!can_run(4)) return;
  const scratch_folder folder;
  const numbers expected = train_mixed_model(lone_plane());
  gs::run<plane>({{2, 2}, gs::device_assignment({3, 0, 2, 1})}, [&](const plane& mesh) {
    CHECK(2 * mesh.index<a>() + mesh.index<b>() == std::array{1, 3, 2, 0}.at(static_cast<std::size_t>(mesh.rank())));
    CHECK(distance(train_mixed_model(mesh), expected) < 1e-11);
    check_every_pair(gs::detail::access::context_of(mesh), {5, 3}, gs::detail::dtype::f32);
    const auto t = gs::iota<float, spec<a, b>>(mesh, {2, 3});
    CHECK(values_of(gs::collective_permute<a>(t, {{0, 1}})) == numbers{0, 0, 0, 0, 1, 2});
    const numbers piece(static_cast<std::size_t>(mesh.rank()), mesh.rank());
    CHECK(values_of(gs::from_uneven<0, spec<axes<a, b>>>(mesh, {mesh.rank()}, piece)) == numbers{3, 3, 3, 2, 2, 1});
    gs::save(folder / "moved", t);
  });
  on_line(4, [&](const line& mesh) {
    auto t = gs::zeros<float, spec<whole, x>>(mesh, {2, 3});
    gs::load(folder / "moved", t);
    CHECK(values_of(t) == numbers{0, 1, 2, 3, 4, 5});
  });
}

TEST_CASE("an assignment that does not fit is named") {
  CHECK_ERROR(laid_out({{2, 2}, gs::device_assignment({0, 1, 2})}), mesh, "lists 3 ranks, but there are 4");
  CHECK_ERROR(laid_out({{2, 2}, gs::device_assignment({0, 1, 1, 2})}), mesh, "rank 1 is repeated");
  CHECK_ERROR(laid_out({{2, 2}, gs::device_assignment({0, 1, 4, 2})}), mesh, "rank 4 is repeated or not from 0 to 3");
  CHECK_ERROR(laid_out({{4, 3}, gs::on_nodes<a>(6)}), mesh, "lines of 4 ranks along a do not fit nodes of 6");
  CHECK_ERROR(laid_out({{4, 3}, gs::on_torus<a>({4, 4})}), mesh, "4 x 4 nodes of 1", "12 ranks");
  CHECK_ERROR(laid_out({{4, 3}, gs::on_nodes<x>(4)}), mesh, "axis x is repeated, or not in the mesh");
}

TEST_CASE("on nodes, the chosen axis stays on one") {
  const gs::detail::grid mesh = laid_out({{4, 6}, gs::on_nodes<a>(8)});
  for (int rank = 0; rank < mesh.size(); ++rank) {
    for (const int other : mesh.ranks_along(rank, 1)) CHECK(other / 8 == rank / 8);
  }
  CHECK(mesh.innermost(3) == 0);
  CHECK(laid_out({{2, 2}, gs::device_assignment({0, 2, 1, 3})}).innermost(3) == 0);
  CHECK(laid_out({2, 2}).innermost(3) == 1);
}

int hops_on(const std::vector<int>& torus, int from, int to) {
  int hops = 0;
  for (auto side = torus.rbegin(); side != torus.rend(); from /= *side, to /= *side++) {
    const int apart = std::abs(from % *side - to % *side);
    hops += std::min(apart, *side - apart);
  }
  return hops;
}

TEST_CASE("on a torus, each step along the chosen axis is at most one hop") {
  for (const auto& [torus, per_node] : std::vector<std::pair<std::vector<int>, int>>{
           {{12}, 1}, {{4, 6}, 1}, {{3, 9}, 1}, {{8, 8}, 2}, {{4, 4, 6}, 1}, {{3, 5}, 4}}) {
    const int ranks = std::accumulate(torus.begin(), torus.end(), per_node, std::multiplies{});
    for (int length = 1; length <= ranks; ++length) {
      if (ranks % length != 0) continue;
      INFO(torus, ", a line of ", length);
      const gs::detail::grid mesh = laid_out({{length, ranks / length}, gs::on_torus<a>(torus, per_node)});
      int longest = 0;
      int closing = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const int next = (mesh.coordinate(rank, 0) + 1) % length;
        int& worst = next == 0 ? closing : longest;
        worst = std::max(worst, hops_on(torus, rank / per_node, mesh.moved(rank, 0, next) / per_node));
      }
      CHECK(longest <= 1);
      const bool has_even_box = torus.size() > 1 && torus[0] % 2 == 0 && length / std::gcd(length, per_node) % 2 == 0;
      if (has_even_box) CHECK(closing <= 1);
    }
  }
}

/// Lists the collectives' axes and bytes.
struct transfer_log : gs::detail::trace_sink {
  std::vector<std::string> seen;

  [[nodiscard]] double now() const override { return 0; }
  void open(const char* /*name*/, gs::detail::span_kind /*kind*/) override {}
  void close() noexcept override {}
  void add_work(const gs::detail::work_done& /*work*/) override {}
  void add_transfer(std::int64_t bytes, std::string along, std::string /*tensor*/) override {
    seen.push_back(text(along, ' ', bytes));
  }
  void add_step_event(gs::detail::step_event /*event*/) override {}
};

TEST_CASE("a reduction over two axes goes innermost first, and only a share crosses the outer one") {
  if (!can_run(8)) return;
  const auto check = [](const gs::mesh_sizes<plane>& sizes, const std::vector<std::string>& expected) {
    gs::run<plane>(sizes, [&](const plane& mesh) {
      const dense value = dense::random({64}, 1);
      const auto t = tensor_of<float, partial<spec<whole>, a, b>>(mesh, value);
      const auto log = std::make_shared<transfer_log>();
      gs::detail::access::context_of(mesh)->space().sink = log;
      const auto everywhere = gs::replicate(t);
      const auto scattered = gs::reduce_scatter<0, axes<b, a>>(t);
      CHECK(log->seen == expected);
      CHECK((mesh.traffic().total().calls == 2 && mesh.traffic().total().bytes == std::int64_t{3} * 256 / 8 * 7));
      CHECK((values_of(everywhere) == value.values && values_of(scattered) == value.values));
    });
  };
  check({2, 4}, {"b 192", "a 64", "b 192", "b 192", "a 32"});
  check({{2, 4}, gs::on_nodes<a>(2)}, {"a 128", "b 192", "a 128", "a 128", "b 96"});
}

TEST_CASE("reductions over three axes give the naive sums, with uneven and empty shards") {
  if (!can_run(8)) return;
  gs::detail::mesh_request cube = grid_of({2, 2, 2});
  cube.assign_ranks = [](gs::detail::grid& mesh) { mesh.assign({0, 4, 1, 5, 2, 6, 3, 7}, {}); };
  gs::detail::run_ranks(cube, {}, [](const gs::detail::context_ptr& ranks) {
    for (const position& shape : {position{11, 3}, {2, 1}}) {
      const dense value = dense::random(shape, 2);
      const auto addends = place(ranks, value, {{{}, {}}, 7}, gs::detail::dtype::i32);
      for (const gs::detail::layout& to : all_layouts(2, 3)) CHECK(holds(reshard("test", addends, to), value));
    }
  });
}

}  // namespace
}  // namespace test
