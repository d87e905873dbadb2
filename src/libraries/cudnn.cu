// cuDNN's fused attention, through its frontend's graphs. It is all host code.

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <map>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "gshard/backend/attention_library.hpp"

namespace gshard::detail {
namespace {

namespace fe = cudnn_frontend;
using graph_ptr = std::shared_ptr<fe::graph::Graph>;
using tensor_ptr = std::shared_ptr<fe::graph::Tensor_attributes>;

enum array_id : std::int64_t { of_q = 1, of_k, of_v, of_y, of_log_totals, of_dy, of_dq, of_dk, of_dv };

void check(cudnnStatus_t status, const char* function) {
  if (status != CUDNN_STATUS_SUCCESS) throw library_fault(std::string(function) + ": " + cudnnGetErrorString(status));
}

/// cuDNN lists the dimensions as [sequences, heads, positions, depth], whatever their order in memory.
void describe(fe::graph::Tensor_attributes& tensor, array_id id, const attention_sizes& s) {
  tensor.set_uid(id);
  if (id == of_log_totals) {
    tensor.set_data_type(fe::DataType_t::FLOAT)
        .set_dim({s.sequences, s.heads, s.queries, 1})
        .set_stride({s.heads * s.queries, s.queries, 1, 1});
    return;
  }
  const bool is_per_key = id == of_k || id == of_v || id == of_dk || id == of_dv;
  const std::int64_t positions = is_per_key ? s.keys : s.queries;
  const std::int64_t heads = is_per_key ? s.groups : s.heads;
  const std::int64_t depth = id == of_q || id == of_k || id == of_dq || id == of_dk ? s.depth : s.value_depth;
  const std::int64_t per_position = (id == of_k || id == of_v ? s.stored_groups : heads) * depth;
  tensor.set_dim({s.sequences, heads, positions, depth}).set_stride({positions * per_position, depth, per_position, 1});
}

template <class Options>
Options options_for(const attention_sizes& s) {
  Options options;
  options.set_attn_scale(s.scale);
  if (s.causal) s.queries == s.keys ? options.set_causal_mask(true) : options.set_causal_mask_bottom_right(true);
  if (s.window > 0) options.set_sliding_window_length(static_cast<int>(s.window));
  return options;
}

graph_ptr graph_for(const attention_sizes& s, bool is_backward) {
  const auto graph = std::make_shared<fe::graph::Graph>();
  graph->set_io_data_type(s.is_bfloat16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto input = [&](array_id id) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, id, s);
    return graph->tensor(tensor);
  };
  const auto output = [&](const tensor_ptr& tensor, array_id id) { describe(tensor->set_output(true), id, s); };
  if (is_backward) {
    // Replicas, and a run that is resumed, must get the same bits.
    const auto [dq, dk, dv] =
        graph->sdpa_backward(input(of_q), input(of_k), input(of_v), input(of_y), input(of_dy), input(of_log_totals),
                             options_for<fe::graph::SDPA_backward_attributes>(s).set_deterministic_algorithm(true));
    output(dq, of_dq);
    output(dk, of_dk);
    output(dv, of_dv);
  } else {
    const auto [y, log_totals] = graph->sdpa(input(of_q), input(of_k), input(of_v),
                                             options_for<fe::graph::SDPA_attributes>(s).set_generate_stats(true));
    output(y, of_y);
    output(log_totals, of_log_totals);
  }
  return graph;
}

class cudnn_attention final : public attention_library {
 public:
  explicit cudnn_attention(cudaStream_t stream) {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    handle_.reset(handle);
    check(cudnnSetStream(handle, stream), "cudnnSetStream");
  }

  bool run(const attention_sizes& sizes, const attention_arrays& arrays,
           function_ref<void*(std::size_t)> workspace) override {
    const bool is_backward = arrays.dy != nullptr;
    const graph_ptr graph = built(sizes, is_backward);
    if (!graph) return false;
    std::unordered_map<std::int64_t, void*> addresses{
        {of_q, arrays.q}, {of_k, arrays.k}, {of_v, arrays.v}, {of_y, arrays.y}, {of_log_totals, arrays.log_totals}};
    if (is_backward) addresses.insert({{of_dy, arrays.dy}, {of_dq, arrays.dq}, {of_dk, arrays.dk}, {of_dv, arrays.dv}});
    auto status =
        graph->execute(handle_.get(), addresses, workspace(static_cast<std::size_t>(graph->get_workspace_size())));
    if (status.is_bad()) throw library_fault("cuDNN's attention: " + status.get_message());
    return true;
  }

 private:
  /// The deterministic backward pass may keep all the scores' gradients, which grow as the square of the length.
  static constexpr std::int64_t largest_workspace = std::int64_t{2} << 30;

  /// Null if cuDNN has no kernel. Building one may compile it.
  graph_ptr built(const attention_sizes& sizes, bool is_backward) {
    const std::pair key(sizes, is_backward);
    if (const auto known = graphs_.find(key); known != graphs_.end()) return known->second;
    try {
      graph_ptr graph = graph_for(sizes, is_backward);
      auto status = graph->build(handle_.get(), {fe::HeurMode_t::A});
      const bool is_usable = status.is_good() && graph->get_workspace_size() <= largest_workspace;
      if (!is_usable) last_refusal = status.is_good() ? "its workspace is too large" : status.get_message();
      return graphs_[key] = is_usable ? graph : nullptr;
    } catch (const std::runtime_error& fault) {
      throw library_fault(std::string("cuDNN's frontend: ") + fault.what());
    }
  }

  std::unique_ptr<std::remove_pointer_t<cudnnHandle_t>, decltype(&cudnnDestroy)> handle_{nullptr, cudnnDestroy};
  std::map<std::pair<attention_sizes, bool>, graph_ptr> graphs_;
};

}  // namespace

std::shared_ptr<attention_library> make_cudnn_attention(void* stream) {
  return std::make_shared<cudnn_attention>(static_cast<cudaStream_t>(stream));
}

}  // namespace gshard::detail
