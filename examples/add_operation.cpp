// The code of the manual's "Adding an operation": an element-wise function and two operations, and their tests.

#include <gshard/elementwise.hpp>
#include <gshard/testing.hpp>
#include <iostream>

namespace gs = gshard;
using gs::spec, gs::whole;
struct data : gs::axis<"data"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<data, model>;

struct soft_cap {
  double cap = 30;

  template <class V>
  GSHARD_FUNCTION V operator()(const V& x) const {
    return cap * gs::tanh(x / cap);
  }
};

struct hard_swish {
  GSHARD_FUNCTION double operator()(double x) const { return x < -3 ? 0 : x > 3 ? x : x * (x + 3) / 6; }
  GSHARD_FUNCTION static double derivative(double x) { return x < -3 ? 0 : x > 3 ? 1 : x / 3 + 0.5; }
};

template <class T>
using matrix = gs::local_view<T, 2>;

struct squared_distances {
  using signature = gs::signature<"squared_distances", "...n,kn->...k">;

  template <class T>
  void operator()(const gs::execution_space& space, matrix<T> y, matrix<const T> x, matrix<const T> c) const {
    space.parallel_for(
        y.size(), GSHARD_LAMBDA(std::int64_t at) {
          const std::int64_t row = at / y.shape()[1];
          const std::int64_t k = at % y.shape()[1];
          gs::accumulator_t<T> total = 0;
          for (std::int64_t n = 0; n < x.shape()[1]; ++n) total += (x(row, n) - c(k, n)) * (x(row, n) - c(k, n));
          y[at] = T(total);
        });
  }

  template <class T>
  void gradient(const gs::execution_space& space, matrix<T> dx, matrix<T> dc, matrix<const T> dy, matrix<const T> x,
                matrix<const T> c) const {
    space.parallel_for(
        dx.size(), GSHARD_LAMBDA(std::int64_t at) {
          const std::int64_t row = at / dx.shape()[1];
          const std::int64_t n = at % dx.shape()[1];
          gs::accumulator_t<T> total = 0;
          for (std::int64_t k = 0; k < c.shape()[0]; ++k) total += dy(row, k) * (x(row, n) - c(k, n));
          dx[at] = T(2 * total);
        });
    space.parallel_for(
        dc.size(), GSHARD_LAMBDA(std::int64_t at) {
          const std::int64_t k = at / dc.shape()[1];
          const std::int64_t n = at % dc.shape()[1];
          gs::accumulator_t<T> total = 0;
          for (std::int64_t row = 0; row < x.shape()[0]; ++row) total += dy(row, k) * (c(k, n) - x(row, n));
          dc[at] = T(2 * total);
        });
  }

  static gs::operation_cost cost(const gs::operation_sizes& local) {
    return {.flops = 3.0 * static_cast<double>(local['.'] * local['k'] * local['n'])};
  }
};

struct differences {
  using signature = gs::signature<"differences", "...[n]->...[m]">;
  static constexpr std::array linear_in{0};

  static std::int64_t size_of(char /*label*/, const gs::operation_sizes& global) { return global['n'] - 1; }

  template <class T>
  void operator()(const gs::execution_space& space, matrix<T> y, matrix<const T> x) const {
    space.parallel_for(
        y.shape()[0], GSHARD_LAMBDA(std::int64_t row) {
          for (std::int64_t m = 0; m < y.shape()[1]; ++m) y(row, m) = x(row, m + 1) - x(row, m);
        });
  }
};

namespace {

void check_all() {
  const auto make_inputs = [](const Mesh& mesh) {
    const auto [first, second] = gs::random::split<2>(gs::random::key(0));
    return std::pair(gs::random::normal<double, spec<data, whole, model>>(mesh, {3, 2, 5}, first),
                     gs::random::normal<double, spec<whole, whole>>(mesh, {4, 5}, second));
  };
  gs::testing::check_gradients<Mesh>(make_inputs, [](const auto& inputs) {
    const auto& [x, centres] = inputs;
    const auto addends = gs::apply(squared_distances{}, x, centres);  // partial<spec<data, whole, whole>, model>
    return gs::elementwise(soft_cap{.cap = 5}, gs::all_reduce<model>(addends));
  });

  gs::testing::check_gradients<Mesh>(
      make_inputs, [](const auto& inputs) { return gs::elementwise(hard_swish{}, 4 * inputs.first); });

  const auto in_experts = [](const auto& inputs) {
    const auto x = gs::all_gather<model>(inputs.first);
    const auto route = gs::moe::top_k{.k = 2}(x);
    const auto rows = gs::moe::dispatch<data>(x, route);
    return gs::moe::combine(gs::apply(squared_distances{}, gs::nn::rms_norm(rows), inputs.second), route);
  };
  gs::testing::check_gradients<Mesh>(make_inputs, in_experts);

  gs::testing::check_meshes<Mesh>([](const Mesh& mesh) {
    const auto x = gs::square(gs::iota<float, spec<data, model, whole>>(mesh, {3, 3, 4}));
    return gs::apply(differences{}, gs::sum<1>(x));
  });
}

}  // namespace

int main() {
  try {
    check_all();
  } catch (const std::exception& fault) {
    std::cerr << fault.what() << '\n';
    return 1;
  }
  std::cout << "Values and gradients agree on every mesh of up to 4 ranks.\n";
}
