// Making tensors, reading them, and who owns their memory.

#include <numeric>

#include "support/reference.hpp"

namespace test {
namespace {

numbers counting(std::int64_t count, double first = 0) {
  numbers values(static_cast<std::size_t>(count));
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_CASE("makers give the same value in every layout, partials included") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    const auto check = [&]<class Spec>(Spec /*spec*/) {
      CHECK(values_of(gs::zeros<float, Spec>(mesh, {3, 2})) == numbers(6, 0));
      CHECK(values_of(gs::full<gs::bfloat16, Spec>(mesh, {3, 2}, 2.5)) == numbers(6, 2.5));
      CHECK(values_of(gs::iota<std::int32_t, Spec>(mesh, {3, 2})) == counting(6));
      CHECK(values_of(gs::iota<std::int64_t, Spec, 0>(mesh, {3, 2})) == numbers{0, 0, 1, 1, 2, 2});
      CHECK(values_of(gs::from_global<Spec>(mesh, {5, 3}, counting(15))) == counting(15));
      CHECK(values_of(gs::from_global<Spec>(mesh, {0, 3}, numbers{})).empty());
    };
    check(spec<a, b>{});
    check(spec<whole, axes<b, a>>{});
    check(partial<spec<b, whole>, a>{});
  });
}

TEST_CASE("bad shapes are named") {
  on_line(2, [](const line& mesh) {
    constexpr std::int64_t huge = std::int64_t{1} << 40;
    CHECK_ERROR((gs::zeros<float, spec<x, whole>>(mesh, {3, -1})), shape, "zeros", "[3, -1]", "negative");
    CHECK_ERROR((gs::zeros<float, spec<x, whole>>(mesh, {huge, huge})), shape, "more than 2^59 elements");
    CHECK_ERROR(gs::from_global<spec<x>>(mesh, {4}, counting(5)), shape, "from_global", "4 elements, but 5");
    CHECK_ERROR(gs::item(gs::zeros<float, spec<x>>(mesh, {2})), shape, "item", "[2]");
  });
}

TEST_CASE("a tensor describes its shard") {
  on_plane(2, 2, [](const plane& mesh) {
    const auto t = gs::iota<float, spec<a, b>>(mesh, {3, 4});
    const auto [rows, columns] = t.shape();
    CHECK((rows == 3 && columns == 4 && t.size() == 12 && t.mesh().rank() == mesh.rank()));
    const auto range = gs::local_range<spec<a, b>>(mesh, t.shape());
    CHECK(range.offsets == gs::shape<2>{2 * mesh.index<a>(), 2 * mesh.index<b>()});
    CHECK(range.shape == t.local_shape());
    static_assert(std::same_as<decltype(t.local())::memory_space, gs::memory_space>);
    static_assert(std::same_as<decltype(t.local()(0, 0)), const float&>);
#if !defined(GSHARD_DETAIL_GPU) && !defined(GSHARD_GUARD_MEMORY)
    if (mesh.rank() == 1) CHECK(t.local()(1, 0) == 6);
#else
    skip("the host cannot read a shard in this build");
#endif
    if (mesh.rank() != 1) return;
    CHECK(text(t) == "float[3, 4] spec<a, b>, rank 1 holds [2, 2] at [0, 2]: {2, 3, 6, 7}");
    CHECK(text(mesh) == "mesh<a=2, b=2>");
  });
}

TEST_CASE("from_local copies, or adopts memory that it never writes") {
  on_lines([](const line& mesh) {
    const auto range = gs::local_range<spec<x, whole>>(mesh, {5, 2});
    const numbers mine = counting(range.size(), 2.0 * static_cast<double>(range.offsets[0]));
    CHECK(values_of(gs::from_local<spec<x, whole>>(mesh, {5, 2}, mine)) == counting(10));

    auto owner = std::make_shared<numbers>(mine);
    auto adopted = gs::from_local<spec<x, whole>>(mesh, {5, 2}, gs::adopt(*owner, owner));
    CHECK((adopted.local().data() == owner->data()) == gs::detail::host_reads_tensors);
    CHECK(owner.use_count() == (gs::detail::host_reads_tensors ? 2 : 1));
    CHECK(values_of(std::move(adopted) + 1) == counting(10, 1));
    CHECK(*owner == mine);
    CHECK(owner.use_count() == 1);

    const numbers addend{1, 2};
    CHECK(values_of(gs::all_reduce<x>(gs::from_local<partial<spec<whole>, x>>(mesh, {2}, gs::adopt(addend))))[1] ==
          2 * mesh.size());
    CHECK(addend == numbers{1, 2});
  });
}

TEST_CASE("pitfall: pieces of unexpected sizes") {
  on_line(4, [](const line& mesh) {
    const int length = 2 + mesh.rank();
    const numbers piece = counting(length, std::array{0, 2, 5, 9}.at(static_cast<std::size_t>(mesh.rank())));
    CHECK_ERROR(gs::from_local<spec<x>>(mesh, {14}, piece), shape, "4, 4, 4, 2", "2, 3, 4, 5", "from_uneven");
    const auto t = gs::from_uneven<0, spec<x>>(mesh, {length}, piece);
    CHECK(t.local_shape()[0] == (mesh.rank() < 3 ? 4 : 2));
    CHECK(values_of(t) == counting(14));
    CHECK(gs::to_uneven<0>(t, length) == piece);
    CHECK_ERROR(gs::to_uneven<0>(t, 3), shape, "sum to 12, not to 14");
    CHECK_ERROR(gs::to_uneven<0>(t, mesh.rank() - 1), shape, "from 0 to 14");
    CHECK_ERROR((gs::from_local<spec<x, whole>>(mesh, {4, length}, piece)), shape, "ranks 0 and 1 gave different");
  });
}

TEST_CASE("from_uneven joins pieces in shard order, and checks them") {
  on_planes([](const plane& mesh) {
    const int length = mesh.index<axes<b, a>>();  // so the first piece is empty
    numbers piece = counting(length, length * (length - 1) / 2.0);
    piece.insert(piece.end(), static_cast<std::size_t>(length), -1);
    const int total = mesh.size() * (mesh.size() - 1) / 2;
    numbers expected = counting(total);
    expected.resize(2 * expected.size(), -1);
    const auto joined = gs::from_uneven<1, spec<whole, axes<b, a>>>(mesh, {2, length}, piece);
    CHECK(values_of(joined) == expected);
    CHECK(gs::to_uneven<1>(joined, length) == piece);
  });
  on_plane(2, 2, [](const plane& mesh) {
    const int length = mesh.rank() == 3 ? 2 : 1;
    CHECK_ERROR((gs::from_uneven<0, spec<a>>(mesh, {length}, counting(length))), shape, "rank 3's piece is [2]", "[1]");
    CHECK_ERROR((gs::from_uneven<0, spec<a>>(mesh, {1}, counting(length))), shape, "rank 3 gave 2 elements");
  });
}

TEST_CASE("only a moved-in sole owner gives up its buffer") {
  on_line(2, [](const line& mesh) {
    auto t = gs::iota<float, spec<x>>(mesh, {4});
    auto other = t;
    const auto doubled = std::move(other) * 2;
    CHECK(values_of(t) == counting(4));
    CHECK(values_of(t + t) == values_of(doubled));

    const float* memory = t.local().data();
    const auto reused = gs::relu(-(1 - std::move(t)));
    CHECK(reused.local().data() == memory);
    CHECK(values_of(reused) == numbers{0, 0, 1, 2});
    CHECK_ERROR(gs::relu(t), invalid_argument, "relu", "moved from");  // NOLINT(bugprone-use-after-move)
    CHECK_ERROR(decltype(doubled){}.shape(), invalid_argument, "never assigned");
  });
}

TEST_CASE("a tensor outlives its run, but cannot communicate or mix with another") {
  if (!can_run_threads()) return;
  gs::sharded_tensor<float, line, spec<x>> kept;
  on_line(2, [&](const line& mesh) {
    if (mesh.rank() == 1) kept = gs::iota<float, spec<x>>(mesh, {4});
  });
  CHECK(local_values(kept) == numbers{2, 3});
  CHECK_ERROR(gs::to_vector(kept), mesh, "run has ended");
  on_line(1, [&](const line& mesh) {
    CHECK_ERROR((kept + gs::iota<float, spec<x>>(mesh, {4})), invalid_argument, "different meshes");
  });
}

TEST_CASE("the pool reuses blocks, and lets go of those that nothing asks for") {
  on_line(1, [](const line& mesh) {
    const auto touch = [&](std::int64_t size) { return gs::zeros<float, spec<x>>(mesh, {size}).size(); };
    CHECK(touch(1000) + touch(1010) + touch(600) == 2610);
    CHECK(mesh.memory().system_allocations == 1);
    CHECK(mesh.memory().bytes_in_use == 0);
    CHECK(mesh.memory().peak_bytes == 4096);
    for (std::int64_t size = 1 << 19; size < 1 << 23; size += size / 8) touch(size);
    CHECK(mesh.memory().reserved_bytes < 8 * mesh.memory().peak_bytes);
  });
}

struct add_diagonal {
  gs::local_view<float, 0> out;
  gs::local_view<const float, 2> in;

  GSHARD_FUNCTION void operator()(std::int64_t /*item*/) const {
    for (std::int64_t i = 0; i < in.shape()[0]; ++i) {
      const std::int64_t j = in.offsets()[0] + i - in.offsets()[1];
      if (j >= 0 && j < in.shape()[1]) out() += in(i, j);
    }
  }
};

struct add_and_flag {
  gs::local_view<float, 2> total;
  gs::local_view<bool, 2> odd;
  gs::local_view<const float, 2> first;
  gs::local_view<const std::int32_t, 2> second;

  GSHARD_FUNCTION void operator()(std::int64_t i) const {
    total[i] = first[i] + static_cast<float>(second[i]);
    odd[i] = static_cast<int>(first[i]) % 2 == 1;
  }
};

TEST_CASE("local_map sees global offsets, and may give a partial or several tensors") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    const auto t = gs::iota<float, spec<a, b>>(mesh, {3, 5});
    const auto trace = gs::local_map<partial<spec<>, a, b>>(
        {}, [](const gs::execution_space& space, auto out, auto in) { space.parallel_for(1, add_diagonal{out, in}); },
        t);
    CHECK(gs::item(trace) == 0 + 6 + 12);

    const auto [sum, odd] = gs::local_map<spec<a, b>, gs::sharded_tensor<bool, plane, spec<a, b>>>(
        {t.shape(), {3, 5}},
        [](const gs::execution_space& space, auto total, auto flags, auto first, auto second) {
          space.parallel_for(first.size(), add_and_flag{total, flags, first, second});
        },
        t, gs::full<std::int32_t, spec<a, b>>(mesh, {3, 5}, 10));
    CHECK(values_of(sum) == counting(15, 10));
    CHECK(values_of(odd) == numbers{0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0});
  });
}

}  // namespace
}  // namespace test
