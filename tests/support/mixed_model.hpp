#pragma once

#include "support/meshes.hpp"

namespace test {

struct mixed_model_options {
  gs::moe::top2 router = {};
  std::int64_t experts = 11;
  int steps = 2;
};

/// Trains a model that uses every collective: convolution, pooling, a reshape, a ring, attention and experts. It gives
/// the losses and then the last gradient's norm, which do not depend on the mesh.
numbers train_mixed_model(const plane& mesh, const mixed_model_options& options = {});

/// A mesh of this rank alone, even under a launcher.
plane lone_plane();

}  // namespace test
