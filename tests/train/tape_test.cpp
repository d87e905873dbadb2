// value_and_grad, trees, remat and custom_vjp.

#include <map>

#include "support/gradients.hpp"

namespace test {
namespace {

using vector = gs::sharded_tensor<float, line, spec<x>>;

vector constant(const line& mesh, double value, std::int64_t size = 3) {
  return gs::full<float, spec<x>>(mesh, {size}, value);
}

struct model {
  std::vector<vector> layers;
  std::map<std::string, vector> named;
  std::optional<vector> absent;
  gs::buffer<vector> statistics;
  gs::sharded_tensor<std::int32_t, line, spec<x>> counts;
  int depth;

  GSHARD_FIELDS(layers, named, absent, statistics, counts, depth)
};

model model_on(const line& mesh) {
  return {{constant(mesh, 1), constant(mesh, 2)},
          {{"unused", constant(mesh, 3)}},
          std::nullopt,
          {constant(mesh, 4)},
          gs::iota<std::int32_t, spec<x>>(mesh, {3}),
          7};
}

TEST_CASE("gradients have the tree's type, with zeros for what is not a weight or not used") {
  on_lines([](const line& mesh) {
    const auto loss = [](const model& m) {
      return std::tuple(gs::sum(m.layers[0] * m.layers[1] * m.statistics.value), m.depth, m.layers[1]);
    };
    const auto [value, gradients, extra] = gs::value_and_grad(loss, model_on(mesh));
    CHECK(gs::item(value) == 24);
    CHECK((std::get<0>(extra) == 7 && gradients.depth == 7));
    CHECK((values_of(gradients.layers[0]) == numbers(3, 8) && values_of(gradients.layers[1]) == numbers(3, 4)));
    CHECK(values_of(gradients.named.at("unused")) == numbers(3, 0));
    CHECK((values_of(gradients.statistics.value) == numbers(3, 0) && values_of(gradients.counts) == numbers(3, 0)));
    CHECK(distance(values_of(gs::global_norm(gradients)), {std::sqrt(240.0)}) < 1e-7);
  });
}

TEST_CASE("tree_map gives paths, passes the rest through, and compares the trees") {
  on_line(2, [](const line& mesh) {
    const model m = model_on(mesh);
    std::vector<std::string> paths;
    const auto add = [&](const std::string& path, const auto& p, const auto& q) {
      paths.push_back(path);
      return p + q;
    };
    model twice = gs::tree_map_with_path(add, m, m);
    CHECK(paths == std::vector<std::string>{"layers.0", "layers.1", "named.unused", "counts"});
    CHECK((values_of(twice.layers[1]) == numbers(3, 4) && values_of(m.layers[1]) == numbers(3, 2)));
    CHECK((values_of(twice.statistics.value) == numbers(3, 4) && twice.depth == 7));
    twice.layers.pop_back();
    CHECK_ERROR(gs::tree_map([](auto p, const auto& /*q*/) { return p; }, m, twice), shape, "'layers'");
  });
}

TEST_CASE("what stops gradients, and what cannot be differentiated") {
  on_line(2, [](const line& mesh) {
    const vector w = constant(mesh, 3);
    const auto gradient = [&](const std::function<vector(const vector&)>& f) {
      return values_of(gs::value_and_grad([&](const vector& t) { return gs::sum(f(t)); }, w).gradients);
    };
    CHECK(gradient([](const vector& t) { return t * gs::stop_gradient(t); }) == numbers(3, 3));
    CHECK(gradient([](const vector& t) { return t * gs::item(gs::sum(t)); }) == numbers(3, 9));
    // NOLINTNEXTLINE(performance-no-automatic-move): the captured tensor itself is the case
    CHECK(gradient([&](const vector& /*t*/) { return w; }) == numbers(3, 0));
    vector leaked;
    CHECK(gradient([&](const vector& t) { return leaked = t * t; }) == numbers(3, 6));
    CHECK(gradient([&](const vector& t) { return t * leaked; }) == numbers(3, 9));

    const auto opaque = [](const vector& t) { return gs::local_map<spec<x>>({3}, [](const auto&...) {}, t); };
    CHECK_ERROR(gradient(opaque), invalid_argument, "local_map", "custom_vjp");
    const auto nested = [&](const vector& t) { return t * gradient([](const vector& u) { return u; })[0]; };
    CHECK_ERROR(gradient(nested), invalid_argument, "second derivatives");
    CHECK_ERROR(gs::value_and_grad([&](const auto& /*p*/) { return gs::sum(w); }, std::pair(w, vector{})),
                invalid_argument, "'1' is empty");
    CHECK(gradient([](const vector& t) { return t * 2; }) == numbers(3, 2));
  });
}

TEST_CASE("float weights get float gradients through bfloat16, summed in float") {
  on_lines([](const line& mesh) {
    const auto ones = gs::full<gs::bfloat16, spec<x, whole>>(mesh, {600, 1}, 1);
    const auto loss = [&](const auto& w) { return gs::sum(gs::cast<float>(gs::nn::linear(ones, w))); };
    CHECK(values_of(gs::value_and_grad(loss, gs::full<float, spec<whole, whole>>(mesh, {1, 1}, 1)).gradients) ==
          numbers{600});
  });
}

TEST_CASE("a replicated weight costs one all-reduce, however often it is used") {
  on_line(2, [](const line& mesh) {
    const auto data = gs::iota<float, spec<x, whole>>(mesh, {4, 2});
    const auto loss = [&](const auto& w) { return gs::sum(gs::nn::linear(gs::nn::linear(data, w), w)); };
    static_cast<void>(gs::value_and_grad(loss, gs::iota<float, spec<whole, whole>>(mesh, {2, 2})));
    CHECK(mesh.traffic().total().calls == 2);  // the other is the loss's
  });
}

void outer_product(const gs::execution_space& space, gs::local_view<double, 2> out,
                   gs::local_view<const double, 1> left, gs::local_view<const double, 1> right) {
  space.parallel_for(
      out.size(), GSHARD_LAMBDA(std::int64_t i) { out[i] = left[i / right.size()] * right[i % right.size()]; });
}

TEST_CASE("custom_vjp gives a local_map a gradient, which may be partial") {
  const auto outer = [](const on_ab<a>& rows, const on_ab<whole>& columns) {
    const auto forward = [](const on_ab<a>& p, const on_ab<whole>& q) {
      return std::pair(gs::local_map<spec<a, whole>>({p.size(), q.size()}, outer_product, p, q), std::pair(p, q));
    };
    const auto backward = [](const auto& kept, const on_ab<a, whole>& dy) {
      return std::tuple(gs::einsum<"ij,j->i">(dy, kept.second), gs::einsum<"ij,i->j">(dy, kept.first));
    };
    return gs::custom_vjp(forward, backward, rows, columns);
  };
  check_gradients<spec<a>, spec<whole>>("outer", {smooth({5}, 1), smooth({3}, 2)}, outer);
}

TEST_CASE("custom_vjp with two results, and its errors") {
  on_line(2, [](const line& mesh) {
    const auto two = [](const vector& t, const vector& /*other*/) { return std::pair(std::tuple(t * 2, t * 3), 0); };
    const auto rule = [](int /*kept*/, const vector& first, const vector& second) {
      return std::tuple(first * 20 + second * 30, std::nullopt);
    };
    const auto second_only = [&](const vector& t) { return gs::sum(std::get<1>(gs::custom_vjp(two, rule, t, t))); };
    CHECK(values_of(gs::value_and_grad(second_only, constant(mesh, 1)).gradients) == numbers(3, 30));

    const auto too_long = [](int /*kept*/, const vector& dy) { return constant(dy.mesh(), 1, 4); };
    const auto misshapen = [&](const vector& t) {
      return gs::sum(gs::custom_vjp([](const vector& u) { return std::pair(u, 0); }, too_long, t));
    };
    CHECK_ERROR(gs::value_and_grad(misshapen, constant(mesh, 1)), shape, "input 0 is [4]");
    const auto hidden = [&](const vector& t) {
      return gs::sum(gs::custom_vjp([&](const vector& u) { return std::pair(u * t, 0); }, too_long, t));
    };
    CHECK_ERROR(gs::value_and_grad(hidden, constant(mesh, 1)), invalid_argument, "not among the inputs");
  });
}

TEST_CASE("remat changes no gradient, alone or nested") {
  check_gradients<spec<a, b>, spec<b, whole>>(
      "remat", {smooth({5, 3}, 1), smooth({3, 3}, 2)}, [](const auto& t, const auto& weight) {
        const auto layer = [](const on_ab<a, b>& in, const on_ab<b, whole>& w) {
          const auto hidden = gs::remat([](const on_ab<a, b>& u) { return gs::tanh(u); }, in);
          return std::tuple(gs::einsum<"ik,kj->ij", spec<a, b>>(hidden, w), in, gs::exp(hidden), gs::argmax<1>(in));
        };
        const auto [y, same, unused, choice] = gs::remat(layer, t, weight);
        return std::get<0>(gs::remat(layer, y * same, weight));
      });
}

TEST_CASE("pitfall: recomputation does not redraw, and loads are counted once") {
  on_lines([](const line& mesh) {
    const auto drop = [](const vector& t, gs::random::key key) {
      const auto route = gs::moe::top2{}(gs::zeros<float, spec<x, whole, whole>>(t.mesh(), {3, 1, 2}));
      return std::pair(gs::nn::dropout(t, 0.5, key), route.loads());
    };
    const auto loss = [&](const vector& t) {
      const auto results = gs::remat(drop, t, gs::random::key(1));
      return std::pair(gs::sum(results.first), results);
    };
    const auto [value, gradient, results] = gs::value_and_grad(loss, constant(mesh, 1, 100));
    CHECK(values_of(gradient) == values_of(results.first));
    CHECK((gs::item(value) > 60 && gs::item(value) < 140));
    CHECK(values_of(results.second) == numbers{3, 3});
  });
}

TEST_CASE("inference keeps nothing, the backward pass frees as it goes, and remat keeps only arguments") {
  constexpr std::int64_t size = 1 << 14;
  using step = std::function<void(const vector&)>;
  const auto tensors_at_peak = [](const step& run) {
    double peak = 0;
    on_line(1, [&](const line& mesh) {
      run(constant(mesh, 1, size));
      peak = static_cast<double>(mesh.memory().peak_bytes) / (4 * size);
      CHECK(mesh.memory().bytes_in_use == 0);
    });
    return peak;
  };
  const auto block = [](vector t) { return gs::sin(gs::sin(gs::sin(gs::sin(std::move(t))))); };
  const auto deep = [&](bool again) {
    return [=](vector t) {
      for (int i = 0; i < 12; ++i) t = again ? gs::remat(block, t) : block(std::move(t));
      return gs::sum(t);
    };
  };
  CHECK(tensors_at_peak([&](const vector& t) { deep(false)(t); }) < 2.5);
  CHECK(tensors_at_peak([&](const vector& t) { static_cast<void>(gs::value_and_grad(deep(false), t)); }) < 48 + 3);
  CHECK(tensors_at_peak([&](const vector& t) { static_cast<void>(gs::value_and_grad(deep(true), t)); }) < 12 + 4 + 3);
}

}  // namespace
}  // namespace test
