#pragma once

#include <filesystem>
#include <memory>

#include "gshard/io/impl/save_file.hpp"
#include "gshard/io/impl/save_folder.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::unique_ptr<save_job> start_save(const std::filesystem::path& path, const saved_tree& tree,
                                                          bool in_background, const stored_tensors& sources) {
  const context_ptr ranks = ranks_of(save_name, tree.tensors);
  for (const leaf& part : tree.tensors) static_cast<void>(values_of(save_name, part));
  if (ranks->space().is_dry()) return nullptr;
  const operation_span span(*ranks, save_name);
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
