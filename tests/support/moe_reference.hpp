#pragma once

// The routers, and GShard's Algorithm 2, a token at a time.

#include <cstdint>
#include <vector>

#include "support/reference.hpp"

namespace test {

struct naive_options {
  std::int64_t capacity = 0;
  bool as_in_paper = false;
  numbers draws;    // [G, S], or none
  numbers padding;  // [G, S], or none
  numbers bias;     // [E], or none
  std::size_t k = 2;
  bool normalize = true;
  bool sigmoid = false;
  double scale = 1;
  std::size_t groups = 1;
  std::size_t kept_groups = 1;
  bool experts_choose = false;
};

struct naive_routing {
  dense combine;  // [G, S, E, C]
  numbers loads;
  double dropped = 0;
  double balance_loss = 0;
  double z_loss = 0;
  double entropy = 0;
};

naive_routing naive_route(const dense& logits, const naive_options& options);

/// Σ_e gate · relu(x · wi[e]) · wo[e].
numbers naive_layer(const naive_routing& route, const dense& tokens, const dense& wi, const dense& wo);

}  // namespace test
