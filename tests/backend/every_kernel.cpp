// Instantiates, for every element type, the kernels that gshard::compiled leaves to its users. It is only compiled.

#include <gshard/gshard.hpp>

// NOLINTBEGIN(misc-use-internal-linkage): nothing calls these functions
namespace every_kernel {

namespace gs = gshard;

struct x : gs::axis<"x"> {};
using Mesh = gs::mesh<x>;
using vector_spec = gs::spec<x>;

template <class... Values>
void use(const Values&... /*values*/) {}

struct write_ones {
  gs::local_view<float, 1> out;
  GSHARD_FUNCTION void operator()(std::int64_t i) const { out(i) = static_cast<float>(out.offsets()[0] + out.size()); }
};

template <class T>
void for_element(const Mesh& mesh) {
  const auto t = gs::iota<T, vector_spec>(mesh, {1});
  const auto route = gs::moe::top2{}(gs::zeros<float, gs::spec<x, gs::whole, gs::whole>>(mesh, {1, 1, 2}));
  const auto wide_route = gs::moe::top2{}(gs::zeros<double, gs::spec<x, gs::whole, gs::whole>>(mesh, {1, 1, 2}));
  use(gs::full<T, vector_spec>(mesh, {1}, 1), gs::one_hot<T>(gs::cast<std::int32_t>(t), 1), gs::where(t == 0, t, t),
      t != 0);
  use(gs::cast<float>(t), gs::cast<double>(t), gs::cast<gs::bfloat16>(t), gs::cast<std::int64_t>(t), gs::cast<bool>(t));
  use(route.dispatch_mask<T>(), wide_route.combine_weights<T>());
  if constexpr (std::same_as<T, bool>) {
    use(t && !t, t || !t);
  } else {
    use(t + 1, t - 1, t * 1, t / 1, -t, (t < 1), t <= 1, (t > 1), t >= 1);
    use(gs::minimum(t, t), gs::maximum(t, t), gs::abs(t), gs::square(t), gs::relu(t));
  }
  if constexpr (gs::floating_element<T>) {
    use(gs::sqrt(t), gs::rsqrt(t), gs::exp(t), gs::expm1(t), gs::log(t), gs::log1p(t), gs::sin(t), gs::cos(t));
    use(gs::tanh(t), gs::erf(t), gs::floor(t), gs::ceil(t), gs::round(t), gs::pow(t, t), gs::softplus(t));
    use(gs::isnan(t), gs::isinf(t), gs::isfinite(t), gs::sigmoid(t), gs::silu(t), gs::gelu(t), gs::gelu_tanh(t));
    use(gs::nn::dropout(t, 0.5, gs::random::key(0)), gs::global_norm(t), gs::nn::sample(t, 1, gs::random::key(0)));
  }
}

template void for_element<float>(const Mesh&);
template void for_element<double>(const Mesh&);
template void for_element<gs::bfloat16>(const Mesh&);
template void for_element<std::int32_t>(const Mesh&);
template void for_element<std::int64_t>(const Mesh&);
template void for_element<bool>(const Mesh&);

void users_kernel(const gs::execution_space& space, gs::local_view<float, 1> out) {
  space.parallel_for(out.size(), write_ones{out});
  space.parallel_for(out.size(), GSHARD_LAMBDA(std::int64_t i) { out[i] = 0; });
}

}  // namespace every_kernel
// NOLINTEND(misc-use-internal-linkage)
