#include "support/gradients.hpp"

namespace test {
namespace {

TEST_CASE("a pullback takes a gradient for each result, in any layout, once") {
  on_planes([](const plane& mesh) {
    const std::vector value{dense::random({3, 4}, 1), dense::random({4, 5}, 2), dense::random({3, 5}, 3)};
    const std::pair inputs(tensor_of<double, spec<a, b>>(mesh, value[0]),
                           tensor_of<double, spec<b, whole>>(mesh, value[1]));
    const auto f = [](const auto& p) {
      return std::tuple(gs::einsum<"ik,kn->in">(p.first, p.second), p.second, gs::argmax<0>(p.first));
    };
    const auto [results, pullback] = gs::vjp(f, inputs);
    const auto& [product, same, indices] = results;
    CHECK(values_of(product) == naive_einsum({"ik", "kn"}, "in", {value[0], value[1]}).values);
    const auto dy = tensor_of<double, partial<spec<whole, b>, a>>(mesh, value[2]);
    CHECK_ERROR(pullback(dy), shape, "vjp: the result has 3 tensors, but there are 1 gradients");
    CHECK_ERROR(pullback(std::tuple(same, same, indices)), shape,
                "'0' is double[4, 5], but the result is double[3, 5]");

    const auto [dx, dw] = pullback(std::tuple(dy, same, indices));
    CHECK(values_of(dx) == naive_einsum({"in", "kn"}, "ik", {value[2], value[1]}).values);
    CHECK(values_of(dw - same) == naive_einsum({"ik", "in"}, "kn", {value[0], value[2]}).values);
    CHECK_ERROR(pullback(results), invalid_argument, "its pullback was called already");
  });
}

TEST_CASE("pullbacks wait side by side, chain, and free what they kept") {
  on_lines([](const line& mesh) {
    const auto t = gs::iota<float, spec<x>>(mesh, {3});
    const auto cube = [](const auto& v) { return gs::remat([](const auto& u) { return u * u * u; }, v); };
    const std::int64_t before = mesh.memory().bytes_in_use;
    {
      const auto [y, first] = gs::vjp(cube, t);
      const auto [z, second] = gs::vjp(cube, y);
      const auto [unused, dropped] = gs::vjp(cube, z);
      const auto nested = [&, back = second](const auto& v) { return gs::sum(back(v)); };
      CHECK_ERROR(gs::value_and_grad(nested, t), invalid_argument, "no second derivatives");
      CHECK(values_of(first(second(t))) == numbers{0, 9, 9 * 512});
    }
    CHECK(mesh.memory().bytes_in_use == before);
  });
}

TEST_CASE("the rule of a custom_vjp may call vjp") {
  check_gradients<spec<a, b>>("nested", {smooth({3, 4}, 1)}, [](const auto& t) {
    const auto backward = [](const auto& kept, const auto& dy) {
      return gs::vjp([](const auto& v) { return gs::softmax(v); }, kept).second(dy);
    };
    return gs::custom_vjp([](const auto& v) { return std::pair(gs::softmax(v), v); }, backward, t);
  });
}

}  // namespace
}  // namespace test
