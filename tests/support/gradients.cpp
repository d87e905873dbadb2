#include "support/gradients.hpp"

#include <memory>
#include <random>

namespace test {
namespace {

using gs::detail::access;
using gs::detail::context_ptr;
using gs::detail::layout;
using gs::detail::variable;

struct any_tensor : gs::detail::handle {
  explicit any_tensor(variable value) : handle(std::move(value)) {}
};

on_ab<whole> flattened(const any_tensor& t) {
  const variable& y = access::get("test", t);
  const variable everywhere(reshard("test", y, layout::replicated(y.shape.size())), y.id);
  return access::make<on_ab<whole>>(reshape_variable(everywhere, layout::replicated(1), {product(y.shape)}));
}

struct gradient_problem {
  std::vector<dense> inputs;
  std::span<const layout> layouts;
  const untyped_function* f;

  [[nodiscard]] std::vector<any_tensor> placed(const context_ptr& ranks) const {
    std::vector<any_tensor> tensors;
    tensors.reserve(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      tensors.emplace_back(place(ranks, inputs[i], layouts[i], gs::detail::dtype::f64));
    return tensors;
  }

  on_ab<> operator()(const std::vector<any_tensor>& tensors) const {
    std::vector<variable> values;
    values.reserve(tensors.size());
    for (const any_tensor& t : tensors) values.push_back(access::get("test", t));
    const on_ab<whole> y = flattened(any_tensor((*f)(values)));
    return gs::sum(y * tensor_of<double, spec<whole>>(y.mesh(), smooth({y.size()}, 99)));
  }

  /// The loss, and then each input's gradient.
  [[nodiscard]] numbers solved(const context_ptr& ranks) const {
    const auto [loss, gradients] = gs::value_and_grad(*this, placed(ranks));
    numbers all = values_of(loss);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      CHECK(access::get("test", gradients[i]).placed == layouts[i]);
      for (const double value : values_of(flattened(gradients[i]))) all.push_back(value);
    }
    return all;
  }
};

numbers by_differences(gradient_problem p, const context_ptr& ranks) {
  constexpr double step = 1e-6;
  const auto loss = [&] { return gs::item(p(p.placed(ranks))); };
  numbers all{loss()};
  for (dense& input : p.inputs) {
    for (double& value : input.values) {
      const double centre = std::exchange(value, value + step);
      const double above = loss();
      value = centre - step;
      all.push_back((above - loss()) / (2 * step));
      value = centre;
    }
  }
  return all;
}

}  // namespace

dense smooth(const position& shape, unsigned seed, double low, double high) {
  std::mt19937 generator(seed);
  dense result = dense::random(shape, 0);
  for (double& value : result.values) value = low + (high - low) * static_cast<double>(generator()) / 0x1p32;
  return result;
}

void check_untyped_gradients(const char* name, std::span<const dense> inputs, std::span<const layout> layouts,
                             const untyped_function& f) {
  const gradient_problem p{{inputs.begin(), inputs.end()}, layouts, &f};
  const auto alone = std::make_shared<gs::detail::context>(grid_of({1, 1}), 0, gs::detail::engine_setup{});
  const numbers expected = p.solved(alone);
  if (!processes()) CHECK_MESSAGE(distance(expected, by_differences(p, alone)) < 1e-7, std::string(name));
  on_planes([&](const plane& mesh) {
    dirty_pool(mesh);
    CHECK_MESSAGE(distance(p.solved(access::context_of(mesh)), expected) < 1e-12, std::string(name));
  });
}

}  // namespace test
