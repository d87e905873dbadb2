#pragma once

#include <cstdint>

#include "common/pass.hpp"

namespace t5 {

struct stack_shape {
  std::int64_t blocks = 4;
  /// Every so many blocks have experts, from the second on; all do for 1, and none for 0.
  std::int64_t expert_period = 2;

  GSHARD_FIELDS(blocks, expert_period)

  [[nodiscard]] bool has_experts(std::int64_t block) const {
    return expert_period == 1 || (expert_period > 1 && block % expert_period == 1);
  }
};

/// What the forward pass needs to know besides the weights.
struct conventions {
  double epsilon = 1e-6;
  std::int64_t max_distance = 128;
  /// By M^−½, before the logits.
  bool scales_output = true;
  std::int32_t start = 1;
  std::int32_t end = 2;
  /// An expert's slots for each sequence, outside training; 0 for no limit.
  gshard::zero_if_absent<std::int64_t> expert_capacity{};

  GSHARD_FIELDS(epsilon, max_distance, scales_output, start, end, expert_capacity)
};

struct architecture {
  std::int64_t vocabulary = 4000;
  stack_shape encoder;
  stack_shape decoder;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t head_width = 32;
  std::int64_t hidden = 512;
  std::int64_t experts = 8;  // 0 for a dense model
  std::int64_t buckets = 32;
  /// Flan-T5's feed-forward layers are gated tanh-GELU, and its logits have a matrix of their own.
  bool gated = false;
  bool tied = true;
  conventions rules;
  /// Whether a stack has embeddings that are not the shared ones.
  gshard::zero_if_absent<bool> encoder_embeds{};
  gshard::zero_if_absent<bool> decoder_embeds{};

  GSHARD_FIELDS(vocabulary, encoder, decoder, width, heads, head_width, hidden, experts, buckets, gated, tied, rules,
                encoder_embeds, decoder_embeds)
};

}  // namespace t5
