#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/pass.hpp"

namespace causal_lm {

namespace gs = gshard;
namespace nn = gs::nn;

using token_list = std::vector<std::int32_t>;

enum class qk_norm : std::uint8_t { none, of_each_head, across_heads };

/// What a block needs beside its weights.
struct block_rules {
  std::int64_t head_width = 0;
  std::optional<std::int64_t> window;
  qk_norm normalizes = qk_norm::none;
  std::optional<double> clip;  // of queries, keys and values
  std::optional<double> attention_multiplier;
  double residual_multiplier = 1;
  double epsilon = 0;
  bool has_experts = false;
};

struct architecture {
  std::string family;  // Transformers' model_type
  std::string dtype;
  std::int64_t vocabulary = 0;
  std::int64_t max_length = 0;
  std::int64_t width = 0;
  std::int64_t heads = 0;
  std::int64_t key_value_heads = 0;
  std::int64_t dense_hidden = 0;
  std::int64_t experts = 0;
  std::int64_t expert_hidden = 0;
  std::optional<std::int64_t> shared_hidden;
  gs::moe::top_k router;
  bool qkv_bias = false;
  bool output_bias = false;
  bool tied = false;
  std::int64_t padding_token = -1;  // whose embedding is not trained
  double embedding_multiplier = 1;
  double logits_divisor = 1;
  nn::rope rope;
  std::vector<block_rules> blocks;
};

}  // namespace causal_lm
