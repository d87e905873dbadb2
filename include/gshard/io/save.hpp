#pragma once

// A rank's file gets its name only once it is synced, and the index only once all the files have theirs. Whichever rank
// finishes last renames the index, so a save in the background completes with no collective.

#include <algorithm>
#include <future>
#include <iostream>
#include <random>
#include <utility>
#include <vector>

#include "gshard/io/agree.hpp"
#include "gshard/io/checkpoint.hpp"
#include "gshard/io/checkpoint_index.hpp"

namespace gshard::detail {

/// The id in the name of a file that some save wrote, or nothing.
template <class = void>
std::string save_id_in(const std::string& name) {
  const std::string prefix = "part-";
  const bool is_ours = name.starts_with(prefix) && (name.ends_with(".safetensors") || name.ends_with(".pending")) &&
                       name.find_first_not_of("0123456789abcdef", prefix.size()) == prefix.size() + checksum_digits;
  return is_ours ? name.substr(prefix.size(), checksum_digits) : "";
}

template <class = void>
std::vector<std::filesystem::path> files_of_saves(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (!save_id_in(entry.path().filename().string()).empty()) found.push_back(entry.path());
  }
  return found;
}

template <class = void>
class save_job {
 public:
  static constexpr const char* operation = "save";

  save_job(const std::filesystem::path& folder, const saved_tree& tree, bool in_background)
      : ranks_(ranks_of(operation, tree.tensors)), rank_(ranks_->mesh().position_of(ranks_->rank())) {
    std::random_device entropy;
    const auto id =
        all_reduce_host(*ranks_, operation, std::uniform_int_distribution<index_t>()(entropy), reduce_op::max);
    index_ = {hexadecimal(static_cast<std::uint64_t>(id)), {ranks_->mesh().sizes, {}}, {}};
    std::vector<array> values;
    values.reserve(tree.tensors.size());
    for (const leaf& part : tree.tensors)
      values.push_back(reshard(operation, *part.value, part.value->placed.summed()));
    succeed_together(operation, ranks_, [&] {
      for (std::size_t i = 0; i < values.size(); ++i) add_tensor(tree.tensors[i].path, values[i], in_background);
      for (const plain_leaf& part : tree.plains)
        std::visit([&](const auto& value) { add_plain(part.path, value); }, part.value);
      folder_ = std::filesystem::absolute(folder);
      if (rank_ != 0) return;
      make_folder(folder_);
      older_files_ = files_of_saves(folder_);
    });
    writing_ = std::async(in_background ? std::launch::async : std::launch::deferred, [this] { write(); });
  }

  save_job(const save_job&) = delete;
  save_job& operator=(const save_job&) = delete;

  ~save_job() {
    try {
      if (writing_.valid()) writing_.get();
    } catch (const std::exception& fault) {
      std::cerr << "gshard: a save that nothing waited for failed: " << fault.what() << '\n';
    }
  }

  void finish() {
    try {
      succeed_together(operation, ranks_, [&] { writing_.get(); });
    } catch (const error& fault) {
      if (fault.kind() == error_kind::file) discard();
      throw;
    }
    succeed_together(operation, ranks_, [&] {
      if (rank_ != 0) return;
      if (!commit_if_whole())
        fail_file(folder_, "rank 0 does not see every rank's file; all ranks must share the folder");
      remove_older_files();
    });
  }

 private:
  /// Whether this rank writes a part of it.
  bool add_entry(const std::string& name, const checkpoint_index::entry& tensor) {
    if (name == "__metadata__" || !index_.tensors.emplace(name, tensor).second) {
      fail(error_kind::file, "the name '", name, "' is reserved or used twice");
    }
    return index_.is_written_by(rank_, tensor);
  }

  static auto reader_of(std::vector<std::byte> bytes) {
    return [bytes = std::move(bytes)](std::byte* to, interval range) {
      std::copy_n(bytes.begin() + range.offset, range.size, to);
    };
  }

  void add_tensor(const std::string& name, const array& x, bool copies) {
    if (!add_entry(name, {stored_name(x.type), x.shape, x.placed})) return;
    outgoing_tensor& tensor = own_.emplace_back(outgoing_tensor{name, stored_name(x.type), x.local, {}});
    tensor.read = [x](std::byte* to, interval range) {
      x.space().to_host(to, x.storage.get() + range.offset, range.size);
    };
    if (!copies) return;
    std::vector<std::byte> bytes(static_cast<std::size_t>(tensor.bytes()));
    tensor.read(bytes.data(), {0, tensor.bytes()});
    tensor.read = reader_of(std::move(bytes));
  }

  void add_bytes(const std::string& name, const char* type, const dims& shape, std::span<const std::byte> bytes) {
    if (!add_entry(name, {type, shape, layout::replicated(shape.size())})) return;
    own_.push_back({name, type, {dims::filled(shape.size(), 0), shape}, reader_of({bytes.begin(), bytes.end()})});
  }

  void add_plain(const std::string& name, const std::string& value) {
    add_bytes(name, "U8", {std::ssize(value)}, std::as_bytes(std::span(value)));
  }

  template <class T>
  void add_plain(const std::string& name, const T& value) {
    add_bytes(name, stored_name(dtype_of<T>), {}, std::as_bytes(std::span(&value, 1)));
  }

  [[nodiscard]] std::filesystem::path part_path(int rank) const { return folder_ / index_.part_name(rank); }
  [[nodiscard]] std::filesystem::path pending_part() const { return part_path(rank_) += ".pending"; }
  [[nodiscard]] std::filesystem::path pending_index() const {
    return folder_ / text("part-", index_.id, "-index.pending");
  }

  void write() {
    if (rank_ == 0) {
      const std::string source = index_.to_json().dump() + '\n';
      if (std::ssize(source) > max_json_bytes) fail_file(folder_, "the index would pass the limit of 100 MB");
      const open_file file(pending_index(), open_file::to_create);
      file.write(source.data(), 0, std::ssize(source));
      file.sync();
    }
    write_safetensors(pending_part(), std::exchange(own_, {}));
    std::filesystem::rename(pending_part(), part_path(rank_));
    sync_folder(folder_);
    static_cast<void>(commit_if_whole());
  }

  [[nodiscard]] bool commit_if_whole() const {
    for (int rank = 0; rank < index_.mesh.size(); ++rank) {
      if (!std::filesystem::exists(part_path(rank))) return false;
    }
    sync_folder(folder_);
    std::error_code fault;
    std::filesystem::rename(pending_index(), folder_ / index_file_name, fault);
    const bool another_rank_did = fault == std::errc::no_such_file_or_directory;
    if (fault && !another_rank_did) fail_file(folder_ / index_file_name, "cannot replace it: ", fault.message());
    sync_folder(folder_);
    return true;
  }

  // A failure may have been a full disk. Once the index has its name, the files are the checkpoint and must stay.
  void discard() const {
    std::error_code ignored;
    std::filesystem::remove(pending_part(), ignored);
    const bool committed =
        all_reduce_host<index_t>(*ranks_, operation,
                                 rank_ == 0 && !std::filesystem::remove(pending_index(), ignored) ? 1 : 0,
                                 reduce_op::max) != 0;
    if (!committed) std::filesystem::remove(part_path(rank_), ignored);
    ranks_->barrier("the end of a failed save");
  }

  // An earlier save may still be running, so it loses its index before the current one is read.
  void remove_older_files() const {
    if (older_files_.empty()) return;
    for (const std::filesystem::path& file : older_files_) {
      if (file.extension() == ".pending") std::filesystem::remove(file);
    }
    const std::string current = read_index(folder_ / index_file_name).id;
    for (const std::filesystem::path& file : older_files_) {
      if (save_id_in(file.filename().string()) != current) std::filesystem::remove(file);
    }
  }

  context_ptr ranks_;
  int rank_;  // in row-major order, which is how files are numbered whatever the device assignment
  std::filesystem::path folder_;
  checkpoint_index index_;
  std::vector<outgoing_tensor> own_;
  std::vector<std::filesystem::path> older_files_;
  std::future<void> writing_;
};

template <class Unused>
std::function<void()> start_save(const std::filesystem::path& folder, const saved_tree& tree, bool in_background) {
  const context_ptr ranks = ranks_of("save", tree.tensors);
  if (ranks->space().is_dry()) return [] {};
  const operation_span span(*ranks, "save");
  return [job = std::make_shared<save_job<Unused>>(folder, tree, in_background)] { job->finish(); };
}
GSHARD_DETAIL_COMPILED(start_save<>)

/// The index goes first, so that what a crash leaves is no checkpoint. Other files stay, and with them the folder.
template <class>
void remove_checkpoint(const std::filesystem::path& folder) {
  std::filesystem::remove(folder / index_file_name);
  for (const std::filesystem::path& file : files_of_saves(folder)) std::filesystem::remove(file);
  if (std::filesystem::is_empty(folder)) std::filesystem::remove(folder);
}
GSHARD_DETAIL_COMPILED(remove_checkpoint<>)

}  // namespace gshard::detail
