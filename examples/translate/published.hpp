#pragma once

#include <array>
#include <cstdint>

namespace translate {

/// One of the six models of Lepikhin et al. (2020), which had an expert on each TPU v3 core.
struct published_model {
  const char* name;
  std::int64_t experts;
  std::int64_t layers;
  std::int64_t batch_tokens;
  double weights;
  double steps_per_second;
};

inline constexpr std::array<published_model, 6> published_models{{{"600B", 2048, 36, 1 << 22, 600e9, 0.72},
                                                                  {"200B", 2048, 12, 1 << 22, 200e9, 2.15},
                                                                  {"150B", 512, 36, 1 << 20, 150e9, 1.05},
                                                                  {"50B", 512, 12, 1 << 20, 50e9, 3.28},
                                                                  {"37B", 128, 36, 1 << 20, 37e9, 0.67},
                                                                  {"12.5B", 128, 12, 1 << 20, 12.5e9, 2.16}}};

}  // namespace translate
