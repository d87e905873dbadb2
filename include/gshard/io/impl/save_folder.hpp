#pragma once

// Saves a tree as a folder with a file for each rank. No rank looks for a name that another has yet to make, since an
// NFS client would remember that it was missing. Rank 0 first makes every rank an empty file in a staging folder. Each
// rank fills its own, moves it out, and tries to remove that folder. Only the last can, and it renames the index. So a
// save in the background completes with no collective.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "gshard/io/impl/agree.hpp"
#include "gshard/io/impl/checkpoint.hpp"
#include "gshard/io/impl/checkpoint_index.hpp"
#include "gshard/io/impl/outgoing.hpp"

namespace gshard::detail {

/// The id in the name of a file that some save wrote, or nothing.
inline std::string save_id_in(const std::string& name) {
  const std::string prefix = "part-";
  const bool is_ours = name.starts_with(prefix) && (name.ends_with(".safetensors") || name.ends_with(".pending")) &&
                       name.find_first_not_of("0123456789abcdef", prefix.size()) == prefix.size() + checksum_digits;
  return is_ours ? name.substr(prefix.size(), checksum_digits) : "";
}

/// Sorted, which puts a save's pending index before its staging folder.
inline std::set<std::filesystem::path> files_of_saves(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (!save_id_in(entry.path().filename().string()).empty()) found.insert(entry.path());
  }
  return found;
}

class folder_save final : public save_job {
 public:
  folder_save(const std::filesystem::path& folder, const saved_tree& tree, bool in_background)
      : ranks_(ranks_of(save_name, tree.tensors)),
        rank_(ranks_->mesh().position_of(ranks_->rank())),
        index_{new_save_id(*ranks_), {ranks_->mesh().sizes, {}}, {}} {
    std::vector<array> values;
    values.reserve(tree.tensors.size());
    for (const leaf& part : tree.tensors)
      values.push_back(reshard(save_name, *part.value, part.value->placed.summed()));
    together_or_discard([&] {
      check_names(tree.tensors, &leaf::path, tree.plains);
      for (std::size_t i = 0; i < values.size(); ++i)
        add(outgoing(tree.tensors[i].path, values[i]), values[i].shape, values[i].placed, in_background);
      for (const plain_leaf& part : tree.plains) {
        outgoing_tensor value = outgoing(part);
        const dims shape = value.part.shape;
        add(std::move(value), shape, layout::replicated(shape.size()), false);
      }
      folder_ = std::filesystem::absolute(folder);
      make_folder(folder_);  // on every rank, which makes an NFS client forget that it was missing
      if (rank_ == 0) stage();
    });
    writer_.emplace(ranks_, in_background, [this] { write(); });
  }

  bool has_ended() override { return !writer_ || writer_->has_ended_everywhere(); }

  void finish() override {
    together_or_discard([&] {
      if (writer_) writer_->wait();
    });
    succeed_together(save_name, ranks_, [&] {
      if (rank_ != 0) return;
      commit();  // in case a file server's answer to the last rank was lost
      remove_older_files();
    });
  }

 private:
  void add(outgoing_tensor tensor, const dims& shape, const layout& placed, bool copies) {
    const checkpoint_index::entry& entry = index_.tensors[tensor.name] = {tensor.type, shape, placed};
    if (index_.is_written_by(rank_, entry))
      own_.push_back(copies ? with_own_bytes(std::move(tensor)) : std::move(tensor));
  }

  [[nodiscard]] std::filesystem::path pending_index() const {
    return folder_ / text("part-", index_.id, "-index.pending");
  }
  [[nodiscard]] std::filesystem::path staging() const { return folder_ / text("part-", index_.id, ".pending"); }

  void stage() {
    older_files_ = files_of_saves(folder_);
    static_cast<void>(open_file(pending_index(), open_file::to_create));
    is_staged_ = true;
    std::filesystem::create_directory(staging());
    for (int rank = 0; rank < index_.mesh.size(); ++rank)
      static_cast<void>(open_file(staging() / index_.part_name(rank), open_file::to_create));
  }

  void write() {
    if (rank_ == 0) {
      const std::string source = index_.to_json().dump() + '\n';
      if (std::ssize(source) > max_json_bytes) fail_file(folder_, "the index would pass the limit of 100 MB");
      const open_file file(pending_index(), open_file::to_fill);
      file.write(source.data(), 0, std::ssize(source));
      file.sync();
    }
    const std::string name = index_.part_name(rank_);
    if (!std::filesystem::exists(staging() / name))
      fail_file(folder_, "a rank does not see what rank 0 made there; all ranks must share the folder");
    write_safetensors(staging() / name, std::exchange(own_, {}), true);
    std::filesystem::rename(staging() / name, folder_ / name);
    sync_folder(folder_);
    if (std::error_code not_last; std::filesystem::remove(staging(), not_last)) commit();
  }

  void commit() const {
    sync_folder(folder_);
    std::error_code fault;
    std::filesystem::rename(pending_index(), folder_ / index_file_name, fault);
    const bool is_done_already = fault == std::errc::no_such_file_or_directory;
    if (fault && !is_done_already) fail_file(folder_ / index_file_name, "cannot replace it: ", fault.message());
    sync_folder(folder_);
  }

  // A failure may have been a full disk. Once the index has its name, the files are the checkpoint and must stay.
  void together_or_discard(function_ref<void()> work) const {
    try {
      succeed_together(save_name, ranks_, work);
    } catch (const error& fault) {
      if (fault.kind() != error_kind::file) throw;
      if (std::error_code ignored; is_staged_ && std::filesystem::remove(pending_index(), ignored)) {
        std::filesystem::remove_all(staging(), ignored);
        for (int rank = 0; rank < index_.mesh.size(); ++rank)
          std::filesystem::remove(folder_ / index_.part_name(rank), ignored);
      }
      ranks_->barrier("the end of a failed save");
      throw;
    }
  }

  // An earlier save may still be running, so it loses its index before the current one is read.
  void remove_older_files() const {
    if (older_files_.empty()) return;
    for (const std::filesystem::path& file : older_files_) {
      if (file.extension() != ".pending") continue;
      std::error_code in_use;
      std::filesystem::is_directory(file) ? std::filesystem::remove_all(file, in_use)
                                          : std::filesystem::remove_all(file);
    }
    const std::string current = read_index(folder_ / index_file_name).id;
    for (const std::filesystem::path& file : older_files_) {
      if (file.extension() != ".pending" && save_id_in(file.filename().string()) != current)
        std::filesystem::remove(file);
    }
  }

  context_ptr ranks_;
  int rank_;  // in row-major order, which is how files are numbered whatever the device assignment
  checkpoint_index index_;
  std::filesystem::path folder_;
  std::vector<outgoing_tensor> own_;
  std::set<std::filesystem::path> older_files_;
  bool is_staged_ = false;        // by this rank
  std::optional<writer> writer_;  // last, so that it ends before what it uses
};

}  // namespace gshard::detail
