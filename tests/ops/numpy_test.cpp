// The operations that follow NumPy's, against naive ones and finite differences.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/gradients.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

using gs::detail::array;
using gs::detail::dtype;

TEST_CASE("an ellipsis stands for an operand's other dimensions, which broadcast") {
  on_planes([](const plane& mesh) {
    const std::vector value{dense::random({3, 2, 4, 5}, 1), dense::random({2, 5, 3}, 2), dense::random({5, 3}, 3)};
    const auto t = tensor_of<float, spec<a, whole, whole, b>>(mesh, value[0]);
    const auto u = tensor_of<float, spec<whole, b, whole>>(mesh, value[1]);
    const auto w = tensor_of<float, spec<whole, whole>>(mesh, value[2]);
    const auto product = gs::einsum<"...ij,...jk->...ik">(t, u);
    static_assert(has_spec<decltype(product), partial<spec<a, whole, whole, whole>, b>>);
    CHECK(values_of(product) == naive_einsum({"pqij", "qjk"}, "pqik", {value[0], value[1]}).values);
    CHECK(values_of(gs::einsum<"...ij,...jk">(t, u)) == values_of(product));
    CHECK(values_of(gs::einsum<"i...j,...jk->k...", spec<b, a, whole>>(t, w)) ==
          naive_einsum({"iqpj", "jk"}, "kqp", {value[0], value[2]}).values);
    CHECK(values_of(gs::einsum<"...j->j">(t)) == naive_einsum({"pqij"}, "j", {value[0]}).values);
    CHECK(values_of(gs::einsum<"...ij,...jk->...ik">(t, gs::slice<0>(u, 0, 1))) ==
          values_of(gs::einsum<"pqij,jk->pqik">(t, gs::squeeze<0>(gs::slice<0>(u, 0, 1)))));
    CHECK_ERROR((gs::einsum<"...j,...jk->...k">(t, u)), shape, "a dimension of '...' is 4 in operand 0 but 2");
  });
  check_gradients<spec<a, whole, b>, spec<whole, whole>>(
      "ellipsis", {smooth({3, 2, 3}, 1), smooth({3, 2}, 2)},
      [](const auto& t, const auto& w) { return gs::einsum<"...j,jk->...k">(t, w); });
}

TEST_CASE("the least element and its first place, with NaN winning") {
  on_lines([](const line& mesh) {
    const auto t =
        gs::from_global<spec<whole, x>>(mesh, {3, 4}, numbers{3, -1, 2, -1, inf, inf, inf, inf, 0, 1, nan, -5});
    CHECK(distance(values_of(gs::min<1>(t)), {-1, inf, nan}) == 0);
    CHECK(values_of(gs::argmin<1>(t)) == numbers{1, 0, 2});
    CHECK(values_of(gs::argmin<0>(t)) == numbers{2, 0, 2, 2});
    const auto ends = gs::from_global<spec<x, whole>>(mesh, {3, 1}, std::vector<std::int64_t>{0, INT64_MIN, INT64_MAX});
    CHECK((gs::item(gs::min(ends)) == INT64_MIN && gs::item(gs::max(ends)) == INT64_MAX));
    CHECK(gs::item(gs::min(gs::from_global<spec<x>>(mesh, {3}, std::vector<std::uint8_t>{200, 3, 255}))) == 3);
    CHECK_ERROR(gs::min<1>(gs::slice<1>(t, 0, 0)), shape, "min: cannot take 1 from dimension 1");
  });
  check_gradients<spec<a, b>>("min", {smooth({3, 5}, 1)}, [](const auto& t) { return gs::min<1>(t) * gs::max(t); });
}

TEST_CASE("a variance takes two passes, so a large mean costs it nothing") {
  on_planes([](const plane& mesh) {
    const auto t = gs::iota<float, spec<a, b>>(mesh, {3, 4}) + 1e6;
    static_assert(has_spec<decltype(gs::variance<1>(t)), spec<a>>);
    CHECK(values_of(gs::variance<1>(t)) == numbers(3, 1.25));
    CHECK(values_of(gs::variance<0>(t, 1)) == numbers(4, 16));
    CHECK(distance(values_of(gs::variance(t)), {143.0 / 12}) < 1e-6);
    CHECK(values_of(gs::variance<1>(gs::iota<gs::bfloat16, spec<a, b>>(mesh, {1, 4}) + 252)) == numbers{1.25});
    CHECK(std::isnan(gs::item(gs::variance(gs::slice<0>(gs::slice<1>(t, 0, 1), 0, 1), 1))));
    CHECK_ERROR(gs::variance(t, nan), invalid_argument, "the correction is nan");
  });
  check_gradients<spec<a, whole, b>>("variance", {smooth({3, 2, 3}, 1)},
                                     [](const auto& t) { return gs::variance<0, 2>(t, 1); });
}

TEST_CASE("any and all look at every shard, empty ones too") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    const auto flags = gs::from_global<spec<a, b>>(mesh, {3, 3}, numbers{0, 0, 0, 0, 0, 1, 1, 1, 1}) > 0;
    static_assert(has_spec<decltype(gs::any<1>(flags)), spec<a>>);
    CHECK(values_of(gs::any<1>(flags)) == numbers{0, 1, 1});
    CHECK(values_of(gs::all<1>(flags)) == numbers{0, 0, 1});
    CHECK((gs::item(gs::any(flags)) && !gs::item(gs::all(flags))));
    const auto no_flags = gs::slice<0>(flags, 0, 0);
    CHECK((!gs::item(gs::any(no_flags)) && gs::item(gs::all(no_flags))));
  });
}

TEST_CASE("clamp keeps NaN, and passes a gradient on its bounds") {
  on_lines([](const line& mesh) {
    const auto t = gs::from_global<spec<x>>(mesh, {5}, numbers{-3, -1, 0, 2, inf});
    CHECK(values_of(gs::clamp(t, -1, 2)) == numbers{-1, -1, 0, 2, 2});
    CHECK(values_of(gs::clamp(t, 2, -1)) == numbers(5, -1));
    CHECK(std::isnan(gs::item(gs::sum(gs::clamp(t * nan, 0, 1)))));
    CHECK(values_of(gs::clamp(gs::iota<std::int8_t, spec<x>>(mesh, {4}), 1, 2)) == numbers{1, 1, 2, 2});
    CHECK(values_of(gs::value_and_grad([](const auto& v) { return gs::sum(gs::clamp(v, -1, 2)); }, t).gradients) ==
          numbers{0, 1, 1, 1, 0});
  });
  check_gradients<spec<a, b>, spec<whole>, spec<a, whole>>(
      "clamp", {smooth({5, 4}, 1), smooth({4}, 2, -1, 0.3), smooth({5, 1}, 3, -0.3, 1)},
      [](const auto& t, const auto& low, const auto& high) { return gs::clamp(t, low, high); });
}

TEST_CASE("take_along matches a naive one in any layout") {
  sweep(12, [](const gs::detail::context_ptr& ranks, chooser& pick) {
    const dense value = pick.values(pick.shape(3, 1, 5));
    const int dim = pick.below(3);
    const auto along = static_cast<std::size_t>(dim);
    const gs::detail::layout placed = pick.layout(3);
    position shape = value.shape;
    shape[along] = pick.from(0, 6);
    position held = shape;
    gs::detail::layout of_indices = placed.summed().with_whole_dim(dim);
    if (const int stretched = pick.below(3); stretched != dim) {
      held[static_cast<std::size_t>(stretched)] = 1;
      of_indices[stretched] = {};
    }
    const std::int64_t size = value.shape[along];
    const dense indices =
        tabulated(held, [&](const position&) { return static_cast<double>(pick.from(-size, size - 1)); });
    const dense expected = tabulated(shape, [&](position at) {
      position in_indices = at;
      for (std::size_t d = 0; d < 3; ++d) in_indices[d] %= held[d];
      at[along] = (static_cast<std::int64_t>(indices.values[indices.offset(in_indices)]) + size) % size;
      return value.values[value.offset(at)];
    });
    CHECK(holds(take_along_variable("take_along", place(ranks, value, placed, dtype::f32), dim,
                                    place(ranks, indices, of_indices, dtype::i64)),
                expected));
  });
  check_gradients<spec<a, b>>("take_along", {smooth({3, 4}, 1)}, [](const auto& t) {
    return gs::take_along<1>(t, gs::from_global<spec<a, whole>>(t.mesh(), {3, 3}, {0, 0, 3, -1, 3, 2, 1, 1, 1}));
  });
  on_line(1, [](const line& mesh) {
    const auto t = gs::zeros<float, spec<x, whole>>(mesh, {2, 3});
    const auto indices = gs::full<std::int32_t, spec<x, whole>>(mesh, {3, 1}, 3);
    CHECK_ERROR(gs::take_along<1>(t, indices), shape, "dimension 0 of operand 1, which is [3, 1], must be 2");
    CHECK_ERROR(values_of(gs::take_along<1>(t, gs::slice<0>(indices, 0, 2))), invalid_argument, "the index 3");
  });
}

TEST_CASE("a sort is stable in either order, on lines of any length") {
  sweep(6, [](const gs::detail::context_ptr& ranks, chooser& pick) {
    position shape = pick.shape(3, 1, 3);
    const int dim = pick.below(3);
    const auto along = static_cast<std::size_t>(dim);
    const std::int64_t length = shape[along] = pick.below(8) == 0 ? pick.from(2049, 4200) : pick.from(0, 40);
    const dense value = pick.values(shape);
    const bool descends = pick.below(2) == 0;
    dense indices = value;
    dense sorted = value;
    shape[along] = 1;
    each_position(shape, [&](position at) {
      const auto offset = [&](std::int64_t i) {
        at[along] = i;
        return value.offset(at);
      };
      position order(static_cast<std::size_t>(length));
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {},
                        [&](std::int64_t i) { return std::pair((descends ? -1 : 1) * value.values[offset(i)], i); });
      for (std::int64_t i = 0; const std::int64_t from : order) {
        indices.values[offset(i)] = static_cast<double>(from);
        sorted.values[offset(i++)] = value.values[offset(from)];
      }
    });
    const dtype type =
        std::array{dtype::f32, dtype::bf16, dtype::i32, dtype::i8}.at(static_cast<std::size_t>(pick.below(4)));
    const array t = place(ranks, value, pick.layout(3).summed(), type);
    const auto order = descends ? gs::sort_order::descending : gs::sort_order::ascending;
    CHECK(holds(sort_variable("argsort", t, dim, order, false), indices));
    CHECK(holds(sort_variable("sort", t, dim, order, true), sorted));
  });
  on_lines([](const line& mesh) {
    const auto t = gs::from_global<spec<x>>(mesh, {7}, numbers{nan, 0.0, -inf, -nan, -0.0, inf, -1e-310});
    CHECK(values_of(gs::argsort(t)) == numbers{2, 6, 1, 4, 5, 0, 3});
    CHECK(values_of(gs::argsort(t, gs::sort_order::descending)) == numbers{0, 3, 5, 1, 4, 6, 2});
    const std::vector<std::int64_t> close{INT64_MAX, INT64_MAX - 1, INT64_MIN};
    CHECK(values_of(gs::argsort(gs::from_global<spec<x>>(mesh, {3}, close))) == numbers{2, 1, 0});
  });
  check_gradients<spec<a, b>>("sort", {smooth({3, 5}, 1)}, [](const auto& t) { return gs::sort<1>(t); });
}

TEST_CASE("stack, squeeze and unsqueeze keep the other dimensions' splits") {
  on_planes([](const plane& mesh) {
    const auto t = gs::iota<std::int32_t, spec<a, b>>(mesh, {2, 3});
    const auto pairs = gs::stack<-1>(t, gs::replicate(-t));
    static_assert(has_spec<decltype(pairs), spec<a, b, whole>>);
    CHECK(values_of(pairs) == numbers{0, 0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5});
    CHECK(values_of(gs::stack<1>(std::vector{t, t})) == numbers{0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5});
    const std::int64_t before = mesh.memory().bytes_in_use;
    const auto wider = gs::unsqueeze<1>(t);
    const auto again = gs::squeeze<1>(wider);
    static_assert(has_spec<decltype(wider), spec<a, whole, b>> && has_spec<decltype(again), spec<a, b>>);
    CHECK(mesh.memory().bytes_in_use == before);
    CHECK((wider.shape() == gs::shape<3>{2, 1, 3} && values_of(again) == values_of(t)));
    CHECK_ERROR(gs::squeeze<2>(pairs), shape, "squeeze: dimension 2 of [2, 3, 2] is not of size 1");
    CHECK_ERROR(gs::stack<0>(t, gs::slice<1>(t, 0, 2)), shape, "stack: the shapes [2, 3] and [2, 2] differ");
    CHECK_ERROR(gs::stack<0>(std::vector<std::decay_t<decltype(t)>>{}), shape, "stack: there are no tensors");
    const std::vector<float> memory{1, 2};
    const auto adopted = gs::from_local<spec<whole>>(mesh, {2}, gs::adopt(memory));
    CHECK((values_of(gs::unsqueeze<0>(adopted) + 1) == numbers{2, 3} && memory[0] == 1));
  });
  check_gradients<spec<a, b>, spec<whole, b>>(
      "stack", {smooth({3, 2}, 1), smooth({3, 2}, 2)},
      [](const auto& t, const auto& u) { return gs::squeeze<0>(gs::unsqueeze<0>(gs::stack<1>(t, u * t))); });
}

TEST_CASE("triangles go by global positions, in any layout") {
  sweep(8, [](const gs::detail::context_ptr& ranks, chooser& pick) {
    const dense value = pick.values(pick.shape(3, 0, 6));
    const std::int64_t least = pick.from(-4, 2);
    const std::int64_t most = pick.from(-2, 4);
    const dense expected = tabulated(value.shape, [&](const position& at) {
      return at[2] - at[1] >= least && at[2] - at[1] <= most ? value.values[value.offset(at)] : 0;
    });
    CHECK(holds(band_variable("tril", place(ranks, value, pick.layout(3), dtype::f64), least, most), expected));
  });
  on_planes([](const plane& mesh) {
    const auto everywhere = gs::full<bool, spec<a, b>>(mesh, {2, 3}, true);
    CHECK(values_of(gs::tril(everywhere)) == numbers{1, 0, 0, 1, 1, 0});
    CHECK(values_of(gs::triu(everywhere, 1)) == numbers{0, 1, 1, 0, 0, 1});
    CHECK(values_of(gs::triu(gs::full<float, spec<a, b>>(mesh, {1, 2}, nan), INT64_MAX)) == numbers{0, 0});
  });
  check_gradients<spec<a, b>>("tril", {smooth({3, 4}, 1)}, [](const auto& t) { return gs::tril(t, 1); });
}

}  // namespace
}  // namespace test
