#pragma once

// The experts of gpt-oss: a SwiGLU whose inputs are clamped, with a bias on each of its three products.

#include <gshard/elementwise.hpp>
#include <utility>

namespace gpt_oss {

namespace gs = gshard;
using gs::spec, gs::whole;

struct clamped_swiglu {
  template <class V>
  GSHARD_FUNCTION V operator()(const V& gate, const V& up) const {
    const V g = gs::minimum(gate, 7);
    return (gs::clamp(up, -7, 7) + 1) * g * gs::sigmoid(1.702 * g);
  }
};

/// `Experts` splits E, and `Hidden` the hidden width.
template <class T, class Mesh, class Experts, class Hidden = whole>
struct experts {
  template <class In, class Out>
  using projection = gs::moe::biased<gs::sharded_tensor<T, Mesh, spec<Experts, In, Out>>,
                                     gs::sharded_tensor<T, Mesh, spec<Experts, Out>>>;

  projection<whole, Hidden> gate, up;
  projection<Hidden, whole> down;
  GSHARD_FIELDS(gate, up, down)

  auto operator()(gs::moe::dispatched auto x) const {
    return gs::moe::block(std::move(x), clamped_swiglu{}, gate, up, down);
  }
};

}  // namespace gpt_oss
