#pragma once

#include <algorithm>
#include <deque>
#include <filesystem>
#include <memory>
#include <utility>

#include "gshard/core/packed.hpp"
#include "gshard/core/stages.hpp"
#include "gshard/io/impl/save_file.hpp"
#include "gshard/io/impl/save_folder.hpp"

namespace gshard::detail {

/// The array that is written. What is kept on one stage is spread over them all, along its longest dimension, so that
/// the rest of a save sees an ordinary sharded tensor.
inline array to_be_written(const variable& x) {
  variable portable = portable_form(save_name, x, x.absent == absence::none);
  if (!x.stage) return portable;
  portable.stage = x.stage;
  layout spread = portable.placed;
  if (const dims& shape = portable.shape; !shape.empty()) {
    const auto longest = static_cast<int>(std::ranges::max_element(shape) - shape.begin());
    spread = spread.with_minor_split(longest, x.stage.axis);
  }
  return from_stage(save_name, portable, spread);
}

GSHARD_DETAIL_INLINE std::unique_ptr<save_job> start_save(const std::filesystem::path& path, const saved_tree& given,
                                                          bool in_background, const stored_tensors& sources) {
  const context_ptr ranks = ranks_of(save_name, given.tensors);
  for (const leaf& part : given.tensors) {
    if (part.value->absent != absence::other_stage) static_cast<void>(values_of(save_name, part, true));
  }
  if (ranks->space().is_dry()) return nullptr;
  const operation_span span(*ranks, save_name);
  check_stages_agree(given.tensors);
  saved_tree tree = given;
  std::deque<variable> portable;
  for (leaf& part : tree.tensors) {
    if (!part.value->packed && !part.value->stage) continue;
    if (part.value->packed.is_quantised()) {
      if (sources.contains(part.path)) fail_packed(save_name, text('\'', part.path, '\''));
      tree.plains.push_back({part.path + quantised_shape_suffix, text(part.value->shape), nullptr, nullptr, false});
    }
    part.value = &portable.emplace_back(to_be_written(*part.value));
  }
  if (path.extension() == ".safetensors") return std::make_unique<file_save>(path, tree, in_background, sources);
  if (!sources.empty()) fail(error_kind::invalid_argument, "save: with sources, the path must end in .safetensors");
  return std::make_unique<folder_save>(path, tree, in_background);
}

/// The index goes first, so that what a crash leaves is no checkpoint. Other files stay, and with them the folder. Of a
/// link to a checkpoint elsewhere, only the link goes.
GSHARD_DETAIL_INLINE void remove_checkpoint(const std::filesystem::path& folder) {
  if (!std::filesystem::is_symlink(folder)) {
    std::filesystem::remove(folder / index_file_name);
    for (const std::filesystem::path& file : files_of_saves(folder)) std::filesystem::remove_all(file);
    if (!std::filesystem::is_empty(folder)) return;
  }
  std::filesystem::remove(folder);
}

}  // namespace gshard::detail
