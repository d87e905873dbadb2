#pragma once

#include <cstdint>
#include <string>

#include "common/dry_run.hpp"
#include "palm/options.hpp"
#include "palm/utilisation.hpp"

namespace palm {

inline void print_dry_run(const options& o) {
  const recipe& r = o.recipe;
  const common::prediction predicted = common::predict_step<Mesh>(
      o.mesh_sizes(), o.flags, r.training, {{}, r.training.dropout},
      [&]<class W>(const Mesh& mesh, W /*type*/) { return initial_weights<W>(mesh, r.shape, gs::random::key(0)); },
      [&]<class T>(const auto& w, const Mesh& mesh, const pass& how, T /*type*/) {
        return loss_of<T>(w, gs::zeros<std::int32_t, gs::spec_of<token_ids>>(mesh, {r.batch, r.context + 1}), how);
      });
  const gs::topology& machine = predicted.costs.topology;
  const double rate = r.training.dtype == "double"  ? machine.double_flops
                      : r.training.dtype == "float" ? machine.float_flops
                                                    : machine.bfloat16_flops;
  const double per_token =
      model_flops_per_token(r.shape, predicted.weights, r.context) / (rate * predicted.costs.devices);
  const double tokens_per_second =
      static_cast<double>(r.batch * r.context * r.training.accumulate) / predicted.costs.step.seconds;
  nlohmann::json fields{{"tokens_per_second", tokens_per_second},
                        {"model_flops_utilization", tokens_per_second * per_token}};
  std::string lines = "tokens per second     " + std::to_string(std::llround(tokens_per_second)) +
                      "\nmodel utilisation     " + percent(tokens_per_second * per_token) + '\n';
  if (r.shape == largest_model && r.context == 2048 && predicted.costs.devices == 6144 && machine.name == "tpu-v4") {
    constexpr double published = 238300;
    fields["paper"] = {{"tokens_per_second", published}, {"model_flops_utilization", published * per_token}};
    lines += "in the paper          238,300 tokens per second, which is " + percent(published * per_token) + '\n';
  }
  predicted.print(o.flags, fields, lines);
}

}  // namespace palm
