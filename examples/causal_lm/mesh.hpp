#pragma once

#include <algorithm>
#include <cstdint>

#include "common/mesh.hpp"

namespace causal_lm {

namespace gs = gshard;
using common::batch;
using common::fsdp;
using common::model;
using gs::whole;

// The usual mesh, and an axis that takes the place of `expert` when there are too few sequences to split, as for one
// prompt. It splits the experts too, but everything else as `model` does, so that no rank is idle in attention.
struct joint : gs::axis<"joint"> {};
// Two more split the blocks into a pipeline's stages, and each sequence's positions.
struct stage : gs::axis<"stage"> {};
struct sequence : gs::axis<"sequence"> {};
using Mesh = gs::mesh<stage, common::data, fsdp, common::expert, sequence, joint, model>;
using by_token = gs::spec<batch, sequence>;
using by_expert = gs::axes<common::expert, joint>;
using by_feature = gs::axes<joint, model>;

template <class T, class... Splits>
using tensor = gs::sharded_tensor<T, Mesh, gs::spec<Splits...>>;
using token_ids = tensor<std::int32_t, batch, whole>;

struct long_splits {
  int pipeline = 1;
  int sequence = 1;
  std::int64_t micro_batches = 0;  // for as many as suit the mesh
};

inline gs::mesh_sizes<Mesh> mesh_sizes(const common::run_flags& flags, const long_splits& more,
                                       std::int64_t sequences) {
  const bool is_joint =
      sequences / std::max<std::int64_t>(more.micro_batches, 1) < std::int64_t{std::max(flags.data, 1)} * flags.expert;
  return {more.pipeline,
          flags.split_weights ? 1 : flags.data,
          flags.split_weights ? flags.data : 1,
          is_joint ? 1 : flags.expert,
          more.sequence,
          is_joint ? flags.expert : 1,
          flags.model};
}

}  // namespace causal_lm
