#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>

#include "palm/model.hpp"

namespace palm {

/// The paper's count for training, 6N + 12·layers·H·D·T. It leaves out what is recomputed.
inline double model_flops_per_token(const architecture& a, std::int64_t weights, std::int64_t context) {
  return 6 * static_cast<double>(weights) +
         12 * static_cast<double>(a.layers * a.heads * a.head_width) * static_cast<double>(context);
}

/// A rank's FLOP/s in the best of five rounds, in which every rank multiplies large matrices of its own.
template <class T>
double measured_gemm_rate(const Mesh& mesh) {
  constexpr std::int64_t side = 2048;
  const auto matrices = gs::random::uniform<T, gs::spec<gs::axes<pod, data, model>, whole, whole>>(
      mesh, {mesh.size(), side, side}, gs::random::key(0));
  double best = 0;
  for (int round = 0; round < 5; ++round) {
    mesh.fence();
    const auto start = std::chrono::steady_clock::now();
    const auto product = gs::einsum<"rab,rbc->rac">(matrices, matrices);
    mesh.fence();
    best = std::max(best, 2.0 * side * side * side /
                              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

inline std::string percent(double share) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << 100 * share << '%';
  return text.str();
}

}  // namespace palm
