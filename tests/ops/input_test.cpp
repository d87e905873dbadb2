// Inputs that must be refused, or must not count: indices out of range, unequal replicas, and padding.

#include "support/reference.hpp"

namespace test {
namespace {

using ids = std::vector<std::int64_t>;

template <class Spec = spec<whole>>
auto placed_ids(const line& mesh, const ids& values) {
  return gs::from_global<Spec>(mesh, {values.size()}, values);
}

TEST_CASE("a negative index counts from the end in take, and stands for none in embed and one_hot") {
  on_lines([](const line& mesh) {
    const auto t = gs::from_global<spec<x>>(mesh, {3}, {10.0F, 20.0F, 30.0F});
    const auto at = placed_ids(mesh, {0, -1, -3});
    CHECK(values_of(gs::take<0>(t, at)) == numbers{10, 30, 10});
    CHECK(values_of(gs::scatter_add<0>(t, at, gs::replicate(t))) == numbers{50, 20, 50});
    CHECK(values_of(gs::value_and_grad([&](const auto& v) { return gs::sum(gs::take<0>(v, at)); }, t).gradients) ==
          numbers{2, 0, 1});
    CHECK(values_of(gs::nn::embed(gs::reshape<spec<x, whole>>(t, {3, 1}), at)) == numbers{10, 0, 0});
    CHECK(values_of(gs::one_hot<float>(at, 2)) == numbers{1, 0, 0, 0, 0, 0});
  });
}

TEST_CASE("an index out of range is an error by the time that the host reads") {
  on_lines([](const line& mesh) {
    const auto t = gs::zeros<float, spec<whole, whole>>(mesh, {3, 4});
    const auto two = gs::slice<1>(t, 0, 2);
    const auto at = [&](std::int64_t last) { return placed_ids(mesh, {0, 1, last}); };
    CHECK_ERROR(values_of(gs::take<0>(t, at(3))), invalid_argument, "take: the index 3", "size of 3");
    CHECK_ERROR(values_of(gs::take<1>(t, at(-5))), invalid_argument, "take: the index -5", "size of 4");
    CHECK_ERROR(values_of(gs::take<0>(t, at(INT64_MIN))), invalid_argument, "out of range");
    CHECK_ERROR(values_of(gs::nn::embed(t, at(50))), invalid_argument, "nn::embed: the index 50", "size of 3");
    CHECK_ERROR(values_of(gs::scatter_add<0>(t, at(3), t)), invalid_argument, "scatter_add: the index 3");
    CHECK_ERROR(values_of(gs::one_hot<float>(at(2), 2)), invalid_argument, "one_hot: the index 2");
    CHECK_ERROR(values_of(gs::nn::cross_entropy(t, at(4))), invalid_argument, "cross_entropy: the index 4",
                "size of 4");
    CHECK_ERROR(values_of(gs::update_slice<1>(t, two, at(3))), invalid_argument, "index 3, with 2 elements",
                "size of 4");
    CHECK_ERROR(values_of(gs::update_slice<1>(t, two, at(-1))), invalid_argument, "update_slice: the index -1");
    CHECK(values_of(gs::update_slice<1>(t, two, at(2))) == numbers(12, 0));
  });
  if (!can_run(2)) return;
  const auto on_one_rank = [](const line& mesh) {
    static_cast<void>(gs::one_hot<float>(placed_ids<spec<x>>(mesh, {0, 7}), 3));
  };
  CHECK_ERROR(on_line(2, on_one_rank), invalid_argument, "rank 1 threw: one_hot: the index 7");
}

TEST_CASE("from_local and from_uneven refuse replicas that differ") {
  on_planes([](const plane& mesh) {
    const auto piece = [](int number) { return std::vector<float>{1, static_cast<float>(number), 3}; };
    const auto by_rows = [&](const std::vector<float>& values) {
      return gs::from_local<spec<a, whole>>(mesh, {mesh.size<a>(), 3}, values);
    };
    CHECK(values_of(by_rows(piece(mesh.index<a>()))).back() == 3);
    CHECK(values_of(gs::from_local<partial<spec<whole>, a, b>>(mesh, {3}, piece(mesh.rank()))).front() == mesh.size());
    if (mesh.size<b>() == 1) return;
    const bool is_last = mesh.rank() == mesh.size() - 1;
    CHECK_ERROR(by_rows(piece(is_last ? 1 : 0)), invalid_argument, "from_local", "over b", "different values");
    CHECK_ERROR(by_rows(is_last ? std::vector<float>{3, 2, 1} : piece(2)), invalid_argument, "different values");
    CHECK_ERROR((gs::from_uneven<0, spec<a>>(mesh, {3}, piece(mesh.rank()))), invalid_argument, "from_uneven");
  });
}

TEST_CASE("a padded key reaches no value or gradient, whatever it holds") {
  on_lines([](const line& mesh) {
    using heads = spec<x, whole, whole, whole>;
    const auto of = [&](const numbers& values) {
      return gs::cast<float>(gs::from_global<heads>(mesh, {1, values.size(), 1, 1}, values));
    };
    const auto padding = gs::from_global<spec<whole, whole>>(mesh, {1, 2}, {false, true});
    const auto mask = gs::reshape<spec<whole, whole, whole>>(padding, {1, 1, 2});
    for (const double stray : {nan, inf, 3e38}) {
      const std::array inputs{of({1}), of({2, stray}), of({3, stray})};
      for (const bool by_mask : {false, true}) {
        const auto attend = [&](const auto& t) {
          return gs::sum(by_mask ? gs::nn::attention(t[0], t[1], t[2], {.mask = mask})
                                 : gs::nn::attention(t[0], t[1], t[2], {.padding = padding})) *
                 4;
        };
        const auto [value, gradients] = gs::value_and_grad(attend, inputs);
        CHECK(values_of(value) == numbers{12});
        CHECK(values_of(gs::concat<1>(gradients[0], gradients[1], gradients[2])) == numbers{0, 0, 0, 4, 0});
      }
    }
    const auto attend_to_itself = [&](const auto& t) {
      return gs::sum(gs::slice<1>(gs::nn::attention(t, t, t, {.padding = padding}), 0, 1));
    };
    CHECK(values_of(gs::value_and_grad(attend_to_itself, of({3, nan})).gradients) == numbers{1, 0});
  });
}

TEST_CASE("a NaN in the padding of a layer's input reaches no weight's gradient") {
  on_line(1, [](const line& mesh) {
    const gs::random::key key(4);
    const auto padding = gs::from_global<spec<whole, whole>>(mesh, {1, 3}, {false, false, true});
    const auto clean = gs::random::normal<double, spec<whole, whole, whole>>(mesh, {1, 3, 4}, key);
    const auto dirty = gs::where(gs::reshape<spec<whole, whole, whole>>(padding, {1, 3, 1}), nan, clean);
    const auto same_gradients = [&](const auto& layer, const auto& apply) {
      const auto norm = [&](const auto& input) {
        const auto loss = [&](const auto& w) { return gs::sum(gs::slice<1>(apply(w, input), 0, 2)); };
        return values_of(gs::global_norm(gs::value_and_grad(loss, layer).gradients));
      };
      CHECK(distance(norm(dirty), norm(clean)) < 1e-12);
    };
    same_gradients(gs::nn::attention_layer<double, line>::random(mesh, {4, 2, 2}, key),
                   [&](const auto& w, const auto& input) { return w.self(input, {.padding = padding}); });
    using routed = gs::moe::gelu_experts<double, line, whole>;
    using shared = gs::moe::gelu_experts<double, line, gs::moe::shared>;
    const gs::moe::layer<double, line, whole, gs::moe::top_k, routed, shared> mixture(
        {}, gs::random::normal<double, spec<whole, whole>>(mesh, {4, 3}, key), routed::random(mesh, {3, 4, 5}, key),
        shared::random(mesh, {1, 4, 5}, key));
    same_gradients(mixture, [&](const auto& w, const auto& input) { return w(input, {.padding = padding}).y; });
  });
}

}  // namespace
}  // namespace test
