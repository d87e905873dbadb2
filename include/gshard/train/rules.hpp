#pragma once

#include <cstdint>

#include "gshard/train/schedule.hpp"

namespace gshard {

/// v = momentum · v + g + weight_decay · w, then w -= learning_rate · v, as in PyTorch.
struct sgd {
  schedule learning_rate = 1e-2;
  double momentum = 0;
  double weight_decay = 0;
};

/// Adam with decoupled weight decay, which the learning rate scales, as in PyTorch and Optax.
struct adamw {
  schedule learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
};

/// Adafactor as in Optax. Its means span all of a weight's shards, by all-reduces of a value per row and column.
struct adafactor {
  schedule learning_rate = 1e-2;
  /// The running means keep 1 - (step + 1)^-decay_rate of themselves.
  double decay_rate = 0.8;
  /// A weight whose two largest dimensions are at least this long keeps means over those, in place of a whole tensor.
  std::int64_t min_size_to_factor = 128;
  /// The most that an update's RMS may be, before the learning rate.
  double clip_rms = 1;
  /// Multiply each update by its weight's RMS, or by 1e-3 if that is more.
  bool scale_by_weight = true;
  double momentum = 0;
  /// The learning rate does not scale it.
  double weight_decay = 0;
};

}  // namespace gshard
