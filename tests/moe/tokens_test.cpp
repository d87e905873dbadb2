// What acts on rows gives on tokens what it gives on the tensor that they came from.

#include "support/gradients.hpp"
#include "support/own_operations.hpp"

namespace test {
namespace {

namespace moe = gs::moe;

auto uneven_route(const plane& mesh) {
  const auto leaning = gs::iota<double, spec<whole>>(mesh, {3}) * 0.4;
  return moe::top_k{.k = 2}(tensor_of<double, spec<a, whole, whole>>(mesh, smooth({2, 3, 3}, 7)) - leaning);
}

/// f(rows, w) acts along the last dimension. A token's routing weights sum to 1, so the layer gives f of its input.
template <class F>
void check_on_tokens(const char* name, const F& f) {
  const auto through_experts = [&](const auto& in, const auto& w) {
    const auto route = uneven_route(in.mesh());
    auto y = moe::combine(f(moe::dispatch<a>(in, route), w), route);
    CHECK_MESSAGE(distance(values_of(y), values_of(f(in, w))) < 1e-13, std::string(name));
    return y;
  };
  check_gradients<spec<a, whole, b>, spec<whole>>(name, {smooth({2, 3, 5}, 1), smooth({5}, 2)}, through_experts);
}

/// A reduction of tokens leaves one feature already.
template <class X>
auto with_feature(const X& reduced) {
  if constexpr (gs::tensor<X>) {
    return gs::unsqueeze<-1>(reduced);
  } else {
    return reduced;
  }
}

TEST_CASE("tokens take norms, and slices and joins of their features") {
  check_on_tokens("norms", [](const auto& t, const auto& w) {
    return gs::nn::rms_norm(t, w) + gs::nn::layer_norm(t, w, w) * gs::nn::rms_norm(t) - gs::nn::layer_norm(t, 0.1);
  });
  check_on_tokens("slices", [](const auto& t, const auto& w) {
    const auto picked = gs::all_reduce<b>(gs::take<-1>(t, gs::from_global<spec<whole>>(w.mesh(), {2}, {4, 0})));
    return gs::concat<-1>(gs::slice<-1>(t * w, 3, 5), gs::pad<-1>(gs::reverse<-1>(t), 1, 0, 2), picked);
  });
}

TEST_CASE("tokens take reductions, sorts and softmaxes of their features") {
  check_on_tokens("reductions", [](const auto& t, const auto& w) {
    const auto total = gs::all_reduce<b>(gs::sum<-1>(t * w) + gs::mean<-1>(t));
    const auto has_large = gs::cast<double>(gs::any<-1>(t > 0.6));
    return t * with_feature(total + gs::variance<-1>(t) + gs::min<-1>(t) * gs::logsumexp<-1>(t) + has_large);
  });
  check_on_tokens("orders", [](const auto& t, const auto& w) {
    const auto best = gs::all_reduce<b>(gs::take_along<-1>(gs::softmax(t * w), gs::largest(t, 5).indices));
    return gs::sort(gs::cumsum<-1>(t)) * best;
  });
}

TEST_CASE("tokens take products with a shared matrix, and custom operations") {
  check_on_tokens("products", [](const auto& t, const auto& w) {
    const auto matrix = gs::sin(gs::einsum<"k,n->kn">(w, w + 1));
    const auto products = gs::nn::linear(t, gs::split<1, a>(matrix)) + gs::einsum<"...k,nk->...n">(t, matrix) +
                          gs::apply(own_product{}, t, matrix);
    return gs::all_reduce<b>(products) * with_feature(std::get<0>(gs::apply(row_peak{}, gs::all_gather<b>(t))));
  });
}

struct scaled_rows {
  using signature = gs::signature<"scaled_rows", "...n,...->...n">;

  void operator()(const gs::execution_space& space, view_of<double, 2> y, view_of<const double, 2> in,
                  view_of<const double, 1> scale) const {
    space.parallel_for(y.size(), GSHARD_LAMBDA(std::int64_t i) { y[i] = in[i] * scale[i / y.shape()[1]]; });
  }
};

TEST_CASE("a single feature stands for one value in each row") {
  check_on_tokens("values", [](const auto& t, const auto& w) {
    const auto peak = gs::max<-1>(t * w);
    const auto fixed =
        gs::apply(scaled_rows{}, gs::one_hot<double, b>(gs::argmax<-1>(t), 5), gs::cast<double>(peak > 0.3));
    return gs::einsum<"...k,...->...k">(t, peak) + fixed;
  });
}

TEST_CASE("unused slots reach no gradient, even through a function that is not finite at zero") {
  const auto layer = [](const auto& in, const auto& w) {
    gs::detail::access::context_of(in.mesh())->pads_slots = true;
    const auto route =
        moe::top_k{.k = 1, .capacity = 2}(gs::zeros<double, spec<a, whole, whole>>(in.mesh(), {2, 3, 3}));
    const auto hidden = moe::grouped_matmul(moe::dispatch<a>(in, route), w);
    return moe::combine(moe::grouped_matmul(hidden * gs::rsqrt(gs::variance<1>(hidden)), w), route);
  };
  check_gradients<spec<a, whole, whole>, spec<a, whole, whole>>("padded", {smooth({2, 3, 3}, 1), smooth({3, 3, 3}, 2)},
                                                                layer);
}

struct write_cubes {
  template <class Out, class In>
  void operator()(const gs::execution_space& space, Out out, In in) const {
    space.parallel_for(in.size(), GSHARD_LAMBDA(std::int64_t i) { out[i] = in[i] * in[i] * in[i]; });
  }
};

TEST_CASE("tokens take local_map and custom gradients") {
  check_on_tokens("custom_vjp", [](const auto& t, const auto& w) {
    const auto forward = [](const auto& v, const auto& scale) {
      const auto cubes = gs::local_map<gs::spec_of<decltype(v)>>(v.shape(), write_cubes{}, v);
      return std::pair(cubes * scale, std::pair(v, scale));
    };
    const auto backward = [](const auto& kept, const auto& dy) {
      const auto& [v, scale] = kept;
      if constexpr (gs::tensor<decltype(v)>) {
        return std::pair(3 * dy * v * v * scale, gs::sum<0, 1>(dy * v * v * v));
      } else {
        return std::pair(3 * dy * v * v * scale, dy * v * v * v);
      }
    };
    return gs::custom_vjp(forward, backward, t, w);
  });
}

TEST_CASE("tokens of two dispatches do not meet, and local_map keeps their rows") {
  on_planes([](const plane& mesh) {
    const auto in = gs::zeros<double, spec<a, whole, whole>>(mesh, {2, 3, 4});
    const auto rows = moe::dispatch<a>(in, uneven_route(mesh));
    const auto others = moe::dispatch<a>(in, uneven_route(mesh));
    CHECK_ERROR(gs::concat<1>(rows, others), invalid_argument, "concat: the tokens come from different dispatches");
    CHECK_ERROR((gs::einsum<"rk,rk->r">(rows, others)), invalid_argument, "different dispatches");
    CHECK_ERROR(gs::take_along<1>(rows, gs::argmax<1>(others)), invalid_argument, "different dispatches");
    CHECK_ERROR(gs::apply(scaled_rows{}, rows, rows), shape, "operand 1 must have one value for each row, but has 4");
    CHECK_ERROR((gs::local_map<spec<whole, whole>>({99, 4}, write_cubes{}, rows)), shape, "rows of the tokens");
  });
}

}  // namespace
}  // namespace test
