// The operations that move shard boundaries, on random shapes and layouts.

#include <gshard/sharding/impl/regroup.hpp>

#include <algorithm>
#include <numeric>

#include "support/gradients.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

using gs::detail::array;
using gs::detail::context_ptr;
using gs::detail::dims;

constexpr double none = -1;

/// `sources` has the row-major position in x of each element of the result, or `none` for a zero. A rank must receive
/// just those that it does not hold.
void check_moved(const array& x, const dense& value, const dense& sources, const std::function<array()>& operation) {
  array result;
  const std::int64_t bytes = received_during(x.ranks, [&] { result = operation(); });
  dense expected = sources;
  for (double& at : expected.values) at = at == none ? 0 : value.values[static_cast<std::size_t>(at)];
  CHECK(holds(result, expected));
  const auto held = held_by(x.ranks->rank(), x.ranks->mesh(), x.placed, value.shape);
  const auto is_lacking = [&](std::size_t at) {
    return sources.values[at] != none && std::ranges::count(held, static_cast<std::size_t>(sources.values[at])) == 0;
  };
  CHECK(bytes ==
        bytes_of(x.type) *
            std::ranges::count_if(held_by(x.ranks->rank(), x.ranks->mesh(), result.placed, sources.shape), is_lacking));
}

/// Along one dimension, index i of the result comes from `source(i)`.
dense sources_along(const dense& value, std::size_t dim, std::int64_t length,
                    const std::function<std::int64_t(std::int64_t)>& source) {
  position shape = value.shape;
  shape[dim] = length;
  return tabulated(shape, [&](position at) {
    at[dim] = source(at[dim]);
    return at[dim] < 0 || at[dim] >= value.shape[dim] ? none : static_cast<double>(value.offset(at));
  });
}

TEST_CASE("slice, pad and reverse give the naive values, and a rank receives only what it lacks") {
  sweep(25, [](const context_ptr& ranks, chooser& pick) {
    const dense value = pick.values(pick.shape(static_cast<std::size_t>(pick.from(1, 3)), 0, 7));
    const array t = place(ranks, value, pick.layout(value.shape.size()), gs::detail::dtype::f32);
    const int dim = pick.below(value.shape.size());
    const auto d = static_cast<std::size_t>(dim);
    const std::int64_t n = value.shape[d];
    const std::int64_t start = pick.from(0, n);
    const std::int64_t stop = pick.from(start, n);
    const std::int64_t after = pick.from(0, 9);
    check_moved(t, value, sources_along(value, d, stop - start, [&](auto i) { return i + start; }),
                [&] { return gs::detail::slice_variable(t, dim, start, stop); });
    check_moved(t, value, sources_along(value, d, stop + n + after, [&](auto i) { return i - stop; }),
                [&] { return gs::detail::pad_variable(t, dim, stop, after, {}); });
    check_moved(t, value, sources_along(value, d, n, [&](auto i) { return n - 1 - i; }),
                [&] { return gs::detail::reverse_variable(t, dim); });
    check_moved(t, value, sources_along(value, d, 2 * n, [&](auto i) { return i % n; }), [&] {
      return gs::detail::concat_variables("concat", std::vector<gs::detail::variable>{t, t}, dim, t.placed);
    });
  });
}

TEST_CASE("any reshape keeps row-major order, and a rank receives only what it lacks") {
  sweep(60, [](const context_ptr& ranks, chooser& pick) {
    const position factors = pick.shape(5, pick.below(20) == 0 ? 0 : 1, 4);
    const auto grouped = [&](bool in_order) {
      position shape(static_cast<std::size_t>(pick.from(1, 4)), 1);
      for (std::size_t i = 0; i < factors.size(); ++i) {
        shape[in_order ? i * shape.size() / factors.size() : static_cast<std::size_t>(pick.below(shape.size()))] *=
            factors[i];
      }
      return shape;
    };
    const dense value = pick.values(grouped(true));
    dense sources = pick.values(grouped(pick.below(2) == 0));
    std::iota(sources.values.begin(), sources.values.end(), 0);
    const array t = place(ranks, value, pick.layout(value.shape.size()), gs::detail::dtype::i64);
    const gs::detail::layout to{pick.splits(sources.shape.size(), t.placed.split_axes()).splits, t.placed.partial};
    check_moved(t, value, sources, [&] { return gs::detail::reshape_variable(t, to, dims::from(sources.shape)); });
  });
}

TEST_CASE("a reshape's parcels do not grow in number with its rows") {
  const auto columns = [](std::int64_t rows, std::int64_t width, std::int64_t held) {
    gs::detail::position_set set;
    set.nest({0, rows}, rows);
    set.nest({0, held}, width);
    return set;
  };
  // Of every six positions, 0, 1, 3 and 4 are in one set, and 0, 2 and 4 in the other.
  const auto shared = intersect(columns(2'000'000'000, 3, 2), columns(3'000'000'000, 2, 1));
  REQUIRE(shared.size() == 1);
  CHECK(shared[0].repeats * shared[0].count * shared[0].length == 2'000'000'000);
}

TEST_CASE("a halo exchange widens every shard, even by more than its neighbours hold") {
  sweep(25, [](const context_ptr& ranks, chooser& pick) {
    const dense value = pick.values(pick.shape(2, 0, 9));
    const array t = place(ranks, value, pick.layout(2), gs::detail::dtype::f64);
    const int dim = pick.below(2);
    const auto d = static_cast<std::size_t>(dim);
    const std::int64_t before = pick.from(0, 5);
    const std::int64_t after = pick.from(0, 5);
    std::vector<std::vector<std::size_t>> shards(static_cast<std::size_t>(ranks->mesh().size(t.placed[dim].set())));
    for (int rank = 0; rank < ranks->mesh().size(); ++rank) {
      shards[static_cast<std::size_t>(ranks->mesh().shard_index(rank, t.placed[dim]))] =
          held_by(rank, ranks->mesh(), {{t.placed[dim]}, 0}, {value.shape[d]});
    }
    const std::int64_t width = before + std::ssize(shards[0]) + after;
    const auto source = [&](std::int64_t i) -> std::int64_t {
      const auto& own = shards[static_cast<std::size_t>(i / width)];
      return own.empty() || i % width >= before + std::ssize(own) + after
                 ? -1
                 : static_cast<std::int64_t>(own[0]) + i % width - before;
    };
    check_moved(t, value, sources_along(value, d, width * std::ssize(shards), source),
                [&] { return gs::detail::halo_variable(t, dim, before, after); });
  });
}

TEST_CASE("cumsum, take, scatter_add and update_slice match loops on any split") {
  sweep(15, [](const context_ptr& ranks, chooser& pick) {
    using gs::detail::dtype;
    const dense value = pick.values(pick.shape(2, 1, 7));
    const std::int64_t rows = value.shape[0];
    const std::int64_t n = value.shape[1];
    const gs::detail::layout placed = pick.splits(2, 3);
    const auto fresh = [&] { return gs::detail::variable(place(ranks, value, placed, dtype::f64)); };
    const auto at = [&](std::int64_t i, std::int64_t j) { return value.values[value.offset({i, j})]; };
    CHECK(holds(gs::detail::cumsum_variable<double>(fresh(), 1), tabulated(value.shape, [&](const position& p) {
                  double total = 0;
                  for (std::int64_t j = 0; j <= p[1]; ++j) total += at(p[0], j);
                  return total;
                })));

    dense chosen;
    const auto indices_in = [&](std::int64_t least, std::int64_t most) {
      chosen = tabulated({rows}, [&](const position&) { return static_cast<double>(pick.from(least, most)); });
      return place(ranks, chosen, gs::detail::layout::replicated(1), dtype::i64);
    };
    const auto index = [&](std::int64_t i) {
      return static_cast<std::int64_t>(chosen.values[static_cast<std::size_t>(i)]);
    };
    const array indices = indices_in(-n, n - 1);
    CHECK(holds(gs::detail::take_variable("take", fresh(), 1, indices, gs::detail::negative_index::from_the_end),
                tabulated({rows, rows}, [&](const position& p) { return at(p[0], (index(p[1]) + n) % n); })));
    CHECK(
        holds(gs::detail::take_variable("embed", fresh(), 1, indices, gs::detail::negative_index::none),
              tabulated({rows, rows}, [&](const position& p) { return index(p[1]) < 0 ? 0 : at(p[0], index(p[1])); })));
    const auto ones = [&](std::int64_t length) {
      return place(ranks, tabulated({rows, length}, [](const position&) { return 1; }),
                   gs::detail::layout::replicated(2), dtype::f64);
    };
    gs::detail::variable target = fresh();
    CHECK(holds(gs::detail::scatter_variable<double>(target, 1, indices, ones(rows)),
                tabulated(value.shape, [&](const position& p) {
                  return at(p[0], p[1]) +
                         static_cast<double>(std::ranges::count(chosen.values, static_cast<double>(p[1])) +
                                             std::ranges::count(chosen.values, static_cast<double>(p[1] - n)));
                })));
    const std::int64_t length = pick.from(0, n);
    target = fresh();
    const array starts = indices_in(0, n - length);
    CHECK(holds(gs::detail::update_variable(target, ones(length), {1, 0, starts}),
                tabulated(value.shape, [&](const position& p) {
                  return p[1] >= index(p[0]) && p[1] < index(p[0]) + length ? 1 : at(p[0], p[1]);
                })));
  });
}

TEST_CASE("pitfall: a reshape does not scramble") {
  on_line(2, [](const line& mesh) {
    const auto t = gs::iota<float, spec<whole, x>>(mesh, {2, 4});
    const auto heads = gs::reshape<spec<whole, x, whole>>(t, {2, 2, 2});
    CHECK((heads.local().data() == t.local().data() && mesh.traffic().total().calls == 0));
    CHECK(values_of(gs::reshape<spec<x>>(t, {8})) == numbers{0, 1, 2, 3, 4, 5, 6, 7});
    CHECK_ERROR(gs::reshape<spec<x>>(t, {9}), shape, "has 8 elements");
  });
}

TEST_CASE("padding takes a value, and no negative width") {
  on_lines([](const line& mesh) {
    const auto t = gs::iota<std::int32_t, spec<x>>(mesh, {3});
    CHECK(values_of(gs::pad<0>(gs::reverse<-1>(t), 1, 2, -7)) == numbers{-7, 2, 1, 0, -7, -7});
    CHECK(values_of(gs::pad<0>(t > 0, 0, 1, true)) == numbers{0, 1, 1, 1});
    CHECK_ERROR(gs::pad<0>(t, -1, 0), shape, "pad: the widths are -1 and 0");
    CHECK_ERROR(gs::halo_exchange<0>(t, 0, INT64_MAX), shape, "halo_exchange: the widths are");
  });
}

TEST_CASE("gradients of the operations that move boundaries") {
  const std::array input{smooth({5, 3}, 1)};
  check_gradients<spec<a, b>>("reshape", input, [](const auto& t) { return gs::reshape<spec<b, a>>(t, {3, 5}); });
  check_gradients<spec<axes<b, a>, whole>>("pad", input, [](const auto& t) { return gs::pad<0>(t, 3, 1, 2); });
  check_gradients<partial<spec<a, whole>, b>>("reverse", input,
                                              [](const auto& t) { return gs::reverse<0>(gs::pad<1>(t, 1, 0)); });
  check_gradients<spec<a, b>, spec<whole, whole>>(
      "update_slice", {input[0], smooth({5, 2}, 2)}, [](const auto& t, const auto& update) {
        return gs::update_slice<1>(t, update, gs::minimum(gs::iota<std::int32_t, spec<a>>(t.mesh(), {5}), 1));
      });
}

TEST_CASE("a halo's gradient goes back to its owner") {
  on_line(4, [](const line& mesh) {
    const auto total = [](const auto& t) { return gs::sum(gs::square(gs::halo_exchange<0>(t, 3, 1))); };
    const auto t = gs::iota<double, spec<x>>(mesh, {7});
    // The windows are -3..2, -1..4, 1..6 and 3..7.
    CHECK(values_of(gs::value_and_grad(total, t).gradients / 2) ==
          numbers{0, 1 * 3, 2 * 3, 3 * 3, 4 * 3, 5 * 2, 6 * 2});
  });
}

TEST_CASE("a transposition of several tiles moves every element, of every width") {
  const dense values =
      tabulated({2, 261, 35}, [](const position& at) { return (at[0] + 3 * at[1] + 7 * at[2]) % 127; });
  on_line(1, [&](const line& mesh) {
    const auto check = [&]<class T>(T /*type*/) {
      const auto t = tensor_of<T, spec<x, whole, whole>>(mesh, values);
      CHECK(values_of(gs::transpose<0, 2, 1>(t)) == naive_einsum({"abc"}, "acb", {values}).values);
      CHECK(values_of(gs::transpose<0, 2, 1>(gs::transpose<0, 2, 1>(t))) == values.values);
      CHECK(values_of(gs::transpose<2, 0, 1>(t)) == naive_einsum({"abc"}, "cab", {values}).values);
    };
    check(std::int8_t{});
    check(gs::bfloat16{});
    check(float{});
    check(double{});
  });
}

}  // namespace
}  // namespace test
