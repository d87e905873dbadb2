#pragma once

// Pipeline parallelism. Each index along one axis of the mesh is a stage, which runs some of a model's layers, and
// micro-batches pass from each stage to the next.

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/core/stages.hpp"
#include "gshard/train/value_and_grad.hpp"

namespace gshard {

/// A model that is cut into stages, for micro-batches of type `Batch`. What passes between stages is a tensor or a tree
/// of tensors.
///
/// - `between(batch)` gives that with no values, from `declare`, so that each stage knows what to expect.
/// - `first(params, batch)` makes it, on the first stage.
/// - `stage(params, x, batch, index)` takes it through the layers of the stage with that index, and keeps its shapes.
/// - `last(params, x, batch)` gives the micro-batch's share of the loss, on the last stage.
///
/// None of them may communicate along the stages' axis.
template <class Model, class Params, class Batch>
concept staged_model = requires(const Model& model, const Params& params, const Batch& batch) {
  { model.first(params, batch) } -> std::same_as<decltype(model.between(batch))>;
  { model.stage(params, model.between(batch), batch, 0) } -> std::same_as<decltype(model.between(batch))>;
  { model.last(params, model.between(batch), batch) } -> detail::scalar_loss;
};

namespace detail {

struct pipeline_call {
  const char* operation;
  int axis;
  bool differentiates;
  dtype loss_type;
  layout loss_layout;
  /// For each micro-batch, with no values.
  std::vector<std::vector<variable>> between;
  /// Takes what the stage before has sent, if there is one. It gives what to send on, or on the last stage the loss.
  function_ref<std::vector<variable>(std::size_t, std::vector<variable>)> run;
};

/// Gives the sum of the losses. If it differentiates, it replaces each parameter by its gradient.
array run_pipeline(const leaves& params, const pipeline_call& program);

struct only_tensors {
  template <class X>
  void operator()(const tree_place& /*place*/, const X& /*part*/) const {
    static_assert(tensor<X>,
                  "pipeline: only tensors pass between stages; make a number a scalar tensor, or put it in the batch");
  }
};

template <class Axis, class Model, class Params, class Batch>
auto through_stages(const char* operation, bool differentiates, const Model& model, Params& params,
                    const std::vector<Batch>& batches) {
  using loss_type = decltype(model.last(params, model.between(batches[0]), batches[0]));
  using mesh_type = mesh_of<loss_type>;
  constexpr int axis = stage_axis<mesh_type, Axis>();
  const leaves weights = leaves_of(operation, params);
  const context& ranks = *ranks_of(operation, weights);
  const int index = ranks.mesh().coordinate(ranks.rank(), axis);
  const auto run = [&](std::size_t number, std::vector<variable> received) {
    const Batch& batch = batches[number];
    auto x = index == 0 ? model.first(std::as_const(params), batch) : model.between(batch);
    if (index > 0) {
      for (std::size_t i = 0; const leaf& part : leaves_of(operation, x)) *part.value = std::move(received[i++]);
    }
    x = model.stage(std::as_const(params), std::move(x), batch, index);
    if (index + 1 < ranks.mesh().sizes[axis]) return values_of(leaves_of(operation, x));
    return std::vector{access::get(operation, model.last(std::as_const(params), std::move(x), batch))};
  };
  pipeline_call program{operation, axis, differentiates, dtype_of<element_of<loss_type>>, layout_of<loss_type>,
                        {},        run};
  for (const Batch& batch : batches) {
    const auto forms = model.between(batch);
    walk_tree({}, only_tensors{}, forms);
    program.between.push_back(values_of(leaves_of(operation, forms)));
  }
  return access::make<sharded_tensor<element_of<loss_type>, mesh_type, spec<>>>(run_pipeline(weights, program));
}

template <class Axis, class Model, class Params, class Batch>
auto through_pipeline(const char* operation, bool differentiates, const Model& model, Params& params,
                      const std::vector<Batch>& batches) {
  static_assert(
      staged_model<Model, Params, Batch>,
      "pipeline: the model is not a staged_model; give it const members between(batch), first(params, batch), "
      "stage(params, x, batch, index) and last(params, x, batch), of which three return one type and the last a "
      "scalar");
  static_assert(!borrows<Params>(),
                "pipeline: the parameters have references, pointers or const fields; use std::tuple for std::tie");
  if constexpr (staged_model<Model, Params, Batch>) {
    return through_stages<Axis>(operation, differentiates, model, params, batches);
  } else {
    return sharded_tensor<float, decltype(first_mesh(find_tensor_types<Params>())), spec<>>{};
  }
}

}  // namespace detail

/// A collective: the sum of the micro-batches' losses, on every rank.
template <class Axis, class Model, class Params, class Batch>
[[nodiscard]] auto pipeline_value(const Model& model, Params params, const std::vector<Batch>& micro_batches) {
  return detail::through_pipeline<Axis>("pipeline_value", false, model, params, micro_batches);
}

/// The same with that sum's gradients, as `value_and_grad` gives them. Each stage takes turns at one micro-batch's
/// forward pass and another's backward pass, so with P stages it keeps the activations of at most 2P - 1. A weight that
/// is kept on a stage has its gradient there. Any other may be used by several, and every stage gets their sum.
template <class Axis, class Model, class Params, class Batch>
[[nodiscard]] auto pipeline_value_and_grad(const Model& model, Params params, const std::vector<Batch>& micro_batches) {
  auto loss = detail::through_pipeline<Axis>("pipeline_value_and_grad", true, model, params, micro_batches);
  return detail::with_extras(params, loss);
}

}  // namespace gshard
