// The gradients of the tensor operations and collectives.

#include "support/gradients.hpp"

namespace test {
namespace {

using both = spec<a, b>;
using row_spec = spec<a, whole>;
using addends = partial<spec<whole, b>, a>;

TEST_CASE("element-wise functions") {
  const auto check = [](const char* name, double low, on_ab<a, b> (*f)(const on_ab<a, b>&)) {
    check_gradients<both>(name, {smooth({5, 3}, 1, low, 2)}, f);
  };
#define CHECK_SLOPE(f, low) check(#f, low, [](const on_ab<a, b>& t) { return f(t); })
  CHECK_SLOPE(-, -2);
  CHECK_SLOPE(gs::abs, -2);
  CHECK_SLOPE(gs::square, -2);
  CHECK_SLOPE(gs::sqrt, 0.2);
  CHECK_SLOPE(gs::rsqrt, 0.2);
  CHECK_SLOPE(gs::exp, -2);
  CHECK_SLOPE(gs::expm1, -2);
  CHECK_SLOPE(gs::log, 0.2);
  CHECK_SLOPE(gs::log1p, -0.5);
  CHECK_SLOPE(gs::sin, -2);
  CHECK_SLOPE(gs::cos, -2);
  CHECK_SLOPE(gs::tanh, -2);
  CHECK_SLOPE(gs::erf, -2);
  CHECK_SLOPE(gs::floor, -2);
  CHECK_SLOPE(gs::ceil, -2);
  CHECK_SLOPE(gs::round, -2);
  CHECK_SLOPE(gs::relu, -2);
  CHECK_SLOPE(gs::sigmoid, -2);
  CHECK_SLOPE(gs::softplus, -2);
  CHECK_SLOPE(gs::silu, -2);
  CHECK_SLOPE(gs::gelu, -2);
  CHECK_SLOPE(gs::gelu_tanh, -2);
#undef CHECK_SLOPE
}

TEST_CASE("arithmetic, with operands that are stretched, sliced or partial") {
  const dense left = smooth({5, 3}, 1, 0.5, 2);
  const auto all = [](const auto& p, const auto& q) {
    return p * q - p / q + gs::pow(p, q) + gs::minimum(p, q) + 3 * gs::maximum(p, q) + gs::where(p > q, p, 2 / q);
  };
  check_gradients<both, both>("alike", {left, smooth({5, 3}, 2, 0.5, 2)}, all);
  check_gradients<both, spec<whole>>("a row", {left, smooth({3}, 2, 0.5, 2)}, all);
  check_gradients<row_spec, spec<whole, b>>("stretched both ways",
                                            {smooth({5, 1}, 1, 0.5, 2), smooth({1, 3}, 2, 0.5, 2)}, all);
  check_gradients<spec<>, both>("a scalar", {smooth({}, 3, 0.5, 2), left}, all);
  check_gradients<addends, spec<whole>>("a partial", {left, smooth({3}, 2, 0.5, 2)},
                                        [](const auto& p, const auto& q) { return p * q - p / q + p; });
  check_gradients<both>("in place", {left}, [](auto t) {
    t *= t;
    t += gs::exp(-t);
    return gs::relu(std::move(t) - 2);
  });
}

TEST_CASE("collectives and reshardings") {
  const dense value = smooth({5, 3}, 1);
  const auto check = [&]<class Spec>(const char* name, Spec /*from*/, auto move) {
    check_gradients<Spec>(name, {value}, [move](const auto& t) { return gs::sin(move(t * 2)); });
  };
  check("all_gather", both{}, [](const auto& t) { return gs::all_gather<a>(t); });
  check("all_reduce", addends{}, [](const auto& t) { return gs::all_reduce<a>(t); });
  check("reduce_scatter", addends{}, [](const auto& t) { return gs::reduce_scatter<1, a>(t); });
  check("all_to_all", row_spec{}, [](const auto& t) { return gs::all_to_all<1, a>(t); });
  check("split", spec<whole, whole>{}, [](const auto& t) { return gs::split<0, axes<b, a>>(t); });
  check("exchange", both{}, [](const auto& t) { return gs::shard<spec<b, a>>(t); });
  check("to a partial", both{}, [](const auto& t) { return gs::replicate(gs::shard<addends>(t)); });
  check_gradients<row_spec>("collective_permute", {smooth({12, 2}, 1)}, [](const auto& t) {
    const int ranks = t.mesh().template size<a>();
    std::vector<std::pair<int, int>> ring;
    ring.reserve(static_cast<std::size_t>(ranks));
    for (int i = 0; i < ranks; ++i) ring.emplace_back(i, (i + 1) % ranks);
    const auto turned = gs::collective_permute<a>(t, ring);
    const std::int64_t block = 12 / ranks;
    return gs::concat<0>(gs::slice<0>(turned, block, 12), gs::slice<0>(turned, 0, block));
  });
}

TEST_CASE("einsum") {
  const std::array pair{smooth({5, 3}, 1), smooth({3, 4}, 2)};
  const auto product = [](const auto& p, const auto& q) { return gs::einsum<"ik,kj->ij">(p, q); };
  const auto planned = [](const auto& p, const auto& q) { return gs::einsum<"ik,kj->ij", both>(p, q); };
  check_gradients<row_spec, spec<whole, b>>("free labels", pair, product);
  check_gradients<both, spec<b, whole>>("a split contraction", pair, product);
  check_gradients<addends, spec<whole, whole>>("a partial operand", pair, product);
  check_gradients<row_spec, both>("a gathered operand", pair, planned);
  check_gradients<spec<whole, axes<a, b>>, spec<axes<a, b>, whole>>("a scattered result", pair, planned);
  check_gradients<spec<a, whole, whole>, spec<a, b>, spec<b>>(
      "three operands, a diagonal and a summed label", {smooth({3, 4, 4}, 1), smooth({3, 5}, 2), smooth({5}, 3)},
      [](const auto& p, const auto& q, const auto& r) { return gs::einsum<"gii,gk,k->kg">(p, q, r); });
  check_gradients<both>("an operand used twice", {pair[0]},
                        [](const auto& t) { return gs::einsum<"ik,jk->ij", both>(t, t); });
  check_gradients<both>("one operand", {pair[0]}, [](const auto& t) { return gs::einsum<"ik->k">(t); });
}

TEST_CASE("operations along a dimension") {
  const auto check = [](const char* name, auto f) {
    check_gradients<spec<a, b, whole>>(name, {smooth({3, 5, 2}, 4)}, f);
  };
  check("sum", [](const auto& t) { return gs::sum<0, 2>(t) * gs::sum(t); });
  check("mean", [](const auto& t) { return gs::mean<1>(t) * gs::mean(t); });
  check("max", [](const auto& t) { return gs::max<1>(t) + gs::sum(gs::max<2>(t)); });
  check("largest", [](const auto& t) { return gs::largest<1>(t, 3).values; });
  check("softmax", [](const auto& t) { return gs::softmax<1>(t) + gs::softmax(t); });
  check("log_softmax", [](const auto& t) { return gs::log_softmax<1>(t) + gs::log_softmax(t); });
  check("logsumexp", [](const auto& t) { return gs::logsumexp<0>(t); });
  check("cumsum", [](const auto& t) { return gs::cumsum<1>(t) + gs::cumsum<2>(t); });
  check("global_norm", [](const auto& t) { return gs::global_norm(std::pair(t, gs::sum<0>(t))); });
}

TEST_CASE("layout operations") {
  const dense value = smooth({5, 3, 2}, 5);
  using leading = spec<a, b, whole>;
  const auto indices = []<class Spec>(const plane& mesh, Spec /*spec*/) {
    return gs::from_global<Spec>(mesh, {5}, std::array{2, 0, 2, -1, 1});
  };
  check_gradients<spec<a, whole, whole>>("reshape", {value},
                                         [](const auto& t) { return gs::reshape<row_spec>(t, {5, 6}); });
  check_gradients<leading>("transpose", {value}, [](const auto& t) { return gs::transpose<2, 0, 1>(t); });
  check_gradients<leading>("slice", {value}, [](const auto& t) { return gs::slice<2>(gs::slice<0>(t, 1, 4), 1, 2); });
  check_gradients<leading, spec<whole, b, whole>>("concat", {value, smooth({2, 3, 2}, 6)},
                                                  [](const auto& p, const auto& q) { return gs::concat<0>(p, q, p); });
  check_gradients<leading, spec<whole, whole, whole>>(
      "update_slice", {value, smooth({2, 3, 2}, 6)},
      [](const auto& t, const auto& update) { return gs::update_slice<0>(t * 2, update, 2); });
  check_gradients<spec<a, whole, b>, spec<a, whole, b>>(
      "update_slice by row", {value, smooth({5, 2, 2}, 6)}, [=](const auto& t, const auto& update) {
        return gs::update_slice<1>(t, update, gs::cast<std::int32_t>(indices(t.mesh(), spec<a>{}) > 0));
      });
  check_gradients<spec<whole, b, whole>>("take", {value},
                                         [=](const auto& t) { return gs::take<1>(t, indices(t.mesh(), spec<a>{})); });
  check_gradients<spec<b, whole>, row_spec>(
      "scatter_add", {smooth({3, 2}, 5), smooth({5, 2}, 6)},
      [=](const auto& t, const auto& updates) { return gs::scatter_add<0>(t, indices(t.mesh(), spec<a>{}), updates); });
}

}  // namespace
}  // namespace test
