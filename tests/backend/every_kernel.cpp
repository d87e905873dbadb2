// Calls, for every element type, what gshard::compiled holds a copy of for each. It is built and never run: linking
// shows that no copy is missing, and a GPU's compiler sees a user's kernel.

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
void for_layers(const Mesh& mesh) {
  using gs::whole;
  const gs::random::key key(0);
  const auto heads = gs::random::normal<T, gs::spec<x, whole, whole, whole>>(mesh, {1, 1, 1, 2}, key);
  const auto tokens = gs::random::uniform<T, gs::spec<x, whole, whole>>(mesh, {1, 1, 2}, key);
  const auto vector = gs::zeros<T, gs::spec<whole>>(mesh, {2});
  const auto matrix = gs::zeros<T, gs::spec<whole, whole>>(mesh, {2, 2});
  use(gs::softmax(heads), gs::nn::rotary(heads, vector), gs::nn::max_pool(heads, 1), gs::nn::rms_norm(heads, vector));
  use(gs::nn::attention_layer<T, Mesh>{}.self(tokens), gs::nn::token_losses(matrix, gs::cast<std::int8_t>(vector)));
  const auto route = gs::moe::top2{}(tokens);
  const auto rows = gs::moe::dropout(gs::moe::dispatch<x>(tokens, route), 0.5, key);
  use(gs::moe::combine(gs::moe::relu_block(rows, tokens, tokens), route), gs::moe::per_expert(rows, matrix));
}

template <class T>
void for_element(const Mesh& mesh) {
  const auto t = gs::iota<T, vector_spec>(mesh, {1});
  const auto route = gs::moe::top2{}(gs::zeros<float, gs::spec<x, gs::whole, gs::whole>>(mesh, {1, 1, 2}));
  const auto wide_route = gs::moe::top2{}(gs::zeros<double, gs::spec<x, gs::whole, gs::whole>>(mesh, {1, 1, 2}));
  use(gs::full<T, vector_spec>(mesh, {1}, 1), gs::one_hot<T>(gs::cast<std::int32_t>(t), 1), gs::where(t == 0, t, t),
      t != 0);
  use(gs::cast<float>(t), gs::cast<double>(t), gs::cast<gs::bfloat16>(t), gs::cast<std::int64_t>(t), gs::cast<bool>(t));
  use(gs::cast<gs::float16>(t), gs::cast<std::int8_t>(t), gs::cast<std::uint8_t>(t), gs::pad<0>(t, 1, 1, 1));
  use(route.dispatch_mask<T>(), route.combine_weights<T>(), wide_route.dispatch_mask<T>(),
      wide_route.combine_weights<T>());
  if constexpr (std::same_as<T, bool>) {
    use(t && !t, t || !t);
  } else {
    use(t + 1, t - 1, t * 1, t / 1, -t, (t < 1), t <= 1, (t > 1), t >= 1);
    use(gs::minimum(t, t), gs::maximum(t, t), gs::abs(t), gs::square(t), gs::relu(t), gs::clamp(t, 0, 1));
    use(gs::cumsum<0>(t), gs::argmax<0>(t),
        gs::scatter_add<0>(gs::replicate(t), gs::replicate(gs::cast<std::uint8_t>(t)), gs::replicate(t)));
  }
  if constexpr (gs::floating_element<T>) {
    use(gs::sqrt(t), gs::rsqrt(t), gs::exp(t), gs::expm1(t), gs::log(t), gs::log1p(t), gs::sin(t), gs::cos(t));
    use(gs::tanh(t), gs::erf(t), gs::floor(t), gs::ceil(t), gs::round(t), gs::pow(t, t), gs::softplus(t));
    use(gs::isnan(t), gs::isinf(t), gs::isfinite(t), gs::sigmoid(t), gs::silu(t), gs::gelu(t), gs::gelu_tanh(t));
    use(gs::variance(t));
    use(gs::nn::dropout(t, 0.5, gs::random::key(0)), gs::global_norm(t), gs::nn::sample(t, 1, gs::random::key(0)));
    for_layers<T>(mesh);
  }
}

using gs::bfloat16;
using gs::float16;
#define INSTANTIATE(x, id, T, ...) template void for_element<T>(const Mesh&);
GSHARD_DETAIL_ELEMENT_TYPES(INSTANTIATE, )

void users_kernel(const gs::execution_space& space, gs::local_view<float, 1> out) {
  space.parallel_for(out.size(), write_ones{out});
  space.parallel_for(out.size(), GSHARD_LAMBDA(std::int64_t i) { out[i] = 0; });
}

}  // namespace every_kernel
// NOLINTEND(misc-use-internal-linkage)

int main() {}
