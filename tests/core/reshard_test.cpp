#include <algorithm>
#include <climits>

#include "support/reference.hpp"

namespace test {
namespace {

using gs::collective;
using gs::detail::context_ptr;
using gs::detail::dtype;

void check_all_pairs(const std::vector<int>& sizes, const position& shape, dtype type,
                     std::int64_t message_bytes = 1 << 18) {
  if (!in_sweep(grid_of(sizes).size())) return;
  gs::detail::run_settings settings;
  settings.mpi_message_bytes = message_bytes;
  run_ranks(grid_of(sizes), settings, [&](const context_ptr& ranks) {
    dirty_pool(ranks);
    check_every_pair(ranks, shape, type);
  });
}

TEST_CASE("every layout reaches every other, and a rank receives just what it lacks") {
  for (const int ranks : {1, 2, 3, 4, 8}) {
    for (const position& shape : {position{}, {5}, {5, 10}, {1, 4}, {3, 0}, {2, 9, 3}}) {
      check_all_pairs({ranks}, shape, dtype::f32);
    }
  }
  for (const auto& sizes : std::vector<std::vector<int>>{{1, 1}, {1, 2}, {3, 1}, {2, 2}, {4, 2}}) {
    check_all_pairs(sizes, {5, 3, 2}, dtype::f64);
  }
  check_all_pairs({2, 2, 2}, {5, 3}, dtype::i32);
}

TEST_CASE("the other element types travel too") {
  check_all_pairs({2, 2}, {5, 3}, dtype::bf16);
  check_all_pairs({3}, {4, 7}, dtype::i64);
  on_lines([](const line& mesh) {
    const std::array flags{true, false, false, true, true, false};
    const auto t = gs::split<1, x>(gs::from_global<spec<x, whole>>(mesh, {3, 2}, flags));
    CHECK(gs::to_vector(t) == std::vector<bool>(flags.begin(), flags.end()));
    CHECK(values_of(gs::from_global<spec<x>>(mesh, {6}, gs::to_vector(t))) == values_of(t));
  });
}

TEST_CASE("pitfall: what is longer than one of MPI's messages goes in pieces") {
  for (const int ranks : {2, 3, 8}) {
    check_all_pairs({ranks}, {8}, dtype::f32, 8);
    check_all_pairs({ranks}, {5, 7}, dtype::f32, 8);
  }
  check_all_pairs({2, 2}, {5, 4}, dtype::f32, 8);
}

TEST_CASE("shards larger than a kernel's run or a cached block") { check_all_pairs({2}, {3, 23011}, dtype::f32); }

TEST_CASE("the named collectives give the promised types, by that collective alone") {
  on_planes([](const plane& mesh) {
    const dense value = dense::random({5, 6}, 1);
    const auto check = [&]<class Spec>(Spec /*expected*/, collective kind, const auto& operation, const auto& input) {
      const gs::traffic before = mesh.traffic();
      const auto result = operation(input);
      const gs::traffic moved = mesh.traffic() - before;
      static_assert(has_spec<decltype(result), Spec>);
      CHECK(moved[kind].calls == (mesh.size<b>() > 1 ? 1 : 0));
      CHECK(moved.total().calls == moved[kind].calls);
      CHECK(values_of(result) == value.values);
      CHECK(values_of(input) == value.values);
    };
    const auto addends = tensor_of<float, partial<spec<a, whole>, b>>(mesh, value);
    const auto nested = tensor_of<float, spec<axes<a, b>, whole>>(mesh, value);
    check(spec<a, whole>{}, collective::all_reduce, [](const auto& t) { return gs::all_reduce<b>(t); }, addends);
    check(
        spec<axes<a, b>, whole>{}, collective::reduce_scatter,
        [](const auto& t) { return gs::reduce_scatter<0, b>(t); }, addends);
    check(spec<a, b>{}, collective::reduce_scatter, [](const auto& t) { return gs::split<-1, b>(t); }, addends);
    check(spec<a, whole>{}, collective::all_gather, [](const auto& t) { return gs::all_gather<b>(t); }, nested);
    check(spec<a, b>{}, collective::all_to_all, [](const auto& t) { return gs::all_to_all<1, b>(t); }, nested);
    check(spec<a, b>{}, collective::all_to_all, [](const auto& t) { return gs::split<1, b>(t); }, nested);

    const auto swapped = gs::split<0, a>(nested);
    static_assert(has_spec<decltype(swapped), spec<axes<b, a>, whole>>);
    CHECK(values_of(gs::shard_like(addends, swapped)) == value.values);
    static_assert(gs::replicated_tensor<decltype(gs::replicate(addends))> && gs::partial_tensor<decltype(addends)>);
    CHECK(local_values(gs::replicate(addends)) == value.values);
  });
}

TEST_CASE("pitfall: uneven shards have no padding") {
  on_line(4, [](const line& mesh) {
    const auto t = gs::iota<float, spec<x, whole>>(mesh, {5, 10});
    CHECK(t.local_shape()[0] == std::array{2, 2, 1, 0}.at(static_cast<std::size_t>(mesh.rank())));
    CHECK(local_values(gs::replicate(t)) == local_values(gs::iota<float, spec<whole>>(mesh, {50})));
  });
}

TEST_CASE("pitfall: axes nest in the order written, not the mesh's") {
  on_plane(2, 2, [](const plane& mesh) {
    const auto t = gs::from_global<spec<axes<b, a>>>(mesh, {4}, numbers{0, 1, 2, 3});
    CHECK(local_values(t)[0] == 2 * mesh.index<b>() + mesh.index<a>());
    CHECK(mesh.index<axes<b, a>>() == t.local().offsets()[0]);
    CHECK(values_of(t) == numbers{0, 1, 2, 3});
  });
}

TEST_CASE("pitfall: gathering does not add up replicas") {
  on_plane(4, 2, [](const plane& mesh) {
    const auto ones = gs::full<float, spec<a>>(mesh, {8}, 1);
    CHECK(values_of(ones) == numbers(8, 1));
    CHECK(gs::item(gs::sum(ones)) == 8);
  });
}

TEST_CASE("bfloat16 addends are summed in float") {
  on_line(8, [](const line& mesh) {
    const std::array addend{gs::bfloat16(mesh.rank() == 0 ? 256.0F : 1.0F)};
    CHECK(values_of(gs::from_local<partial<spec<>, x>>(mesh, {}, addend)) == numbers{264});  // 263, rounded once
  });
}

TEST_CASE("an all-reduce gives every rank the same bits") {
  on_lines([](const line& mesh) {
    const auto addends = gs::sum<0>(gs::random::normal<float, spec<x, whole>>(mesh, {8, 100}, gs::random::key(3)));
    for (const double value : local_values(gs::all_reduce<x>(addends))) {
      CHECK(mesh.all_reduce(value, gs::reduce_op::max) == value);
    }
  });
}

TEST_CASE("collective_permute moves shards, and leaves zeros where none arrives") {
  on_lines([](const line& mesh) {
    dirty_pool(mesh);
    const int ranks = mesh.size();
    const auto t = gs::iota<float, spec<whole, x>, 1>(mesh, {2, ranks}) + 1;
    std::vector<std::pair<int, int>> shift;
    for (int rank = ranks - 1; rank > 0; --rank) shift.emplace_back(rank - 1, rank);
    CHECK(local_values(gs::collective_permute<x>(t, shift)) == numbers(2, mesh.rank()));
    shift.emplace_back(0, 0);
    CHECK(local_values(gs::collective_permute<x>(t, shift)) == numbers(2, std::max(mesh.rank(), 1)));
  });
  on_plane(2, 2, [](const plane& mesh) {
    const auto t = gs::iota<float, spec<axes<a, b>>>(mesh, {6});
    CHECK(values_of(gs::collective_permute<a>(t, {{0, 1}, {1, 0}})) == numbers{3, 4, 5, 0, 1, 2});
    const auto uneven = gs::iota<float, spec<axes<a, b>>>(mesh, {5});  // 2, 1, 1, 1: only one pair is unequal
    CHECK_ERROR(gs::collective_permute<b>(uneven, {{0, 1}}), shape, "shard 0 has size 2", "shard 1 has size 1");
    CHECK_ERROR(gs::collective_permute<a>(t, {{0, 1}, {1, 1}}), invalid_argument, "destination 1 is repeated");
    CHECK_ERROR(gs::collective_permute<a>(t, {{0, 2}}), invalid_argument, "(0, 2) is outside axis a");
  });
}

TEST_CASE("a large all-reduce is right when only some ranks can donate their buffer") {
  on_lines([](const line& mesh) {
    const auto ones = gs::full<float, spec<whole>>(mesh, {100001}, 1);  // rank 0's addend shares this memory
    CHECK((values_of(gs::all_reduce<x>(gs::shard<partial<spec<whole>, x>>(ones))) == numbers(100001, 1)));
  });
}

}  // namespace
}  // namespace test
