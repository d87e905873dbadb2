#pragma once

// Saves a tree as one safetensors file of whole tensors. Rank 0 writes it under another name, and renames it once it
// is synced.

#include <algorithm>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "gshard/io/impl/agree.hpp"
#include "gshard/io/impl/outgoing.hpp"

namespace gshard::detail {

class file_save final : public save_job {
 public:
  file_save(const std::filesystem::path& path, const saved_tree& tree, bool in_background)
      : ranks_(ranks_of(save_name, tree.tensors)), writes_(ranks_->rank() == 0), tensors_(tree.tensors) {
    const std::string id = new_save_id(*ranks_);
    succeed_together(save_name, ranks_, [&] {
      check_names(tree);
      path_ = std::filesystem::absolute(path);
      pending_ = path_.string() + '.' + id + ".pending";
      if (!writes_) return;
      if (std::filesystem::is_directory(path_))
        fail_file(path_, "it is a folder, but a name that ends in .safetensors is saved as one file; move it away");
      make_folder(path_.parent_path());
    });
    // In the order that they are written, so that no more than one is whole at a time.
    std::ranges::sort(tensors_, std::greater{},
                      [](const leaf& part) { return std::pair{bytes_of(part.value->type), part.path}; });
    succeed_together(save_name, ranks_, [&] { gather_while([&] { start(tree, in_background); }); });
  }

  bool has_ended() override { return !writer_ || writer_->has_ended_everywhere(); }

  void finish() override {
    if (writer_) succeed_together(save_name, ranks_, [&] { writer_->wait(); });
  }

 private:
  /// Rank 0 gathers each tensor when it needs it. However that ends, it then joins the others in the rest.
  void gather_while(function_ref<void()> work) {
    std::exception_ptr fault;
    try {
      work();
    } catch (...) {
      fault = std::current_exception();
    }
    gather_up_to(tensors_.size());
    whole_ = {};
    if (fault) std::rethrow_exception(fault);
  }

  void gather_up_to(std::size_t count) {
    for (; gathered_ < count; ++gathered_) {
      const array& x = *tensors_[gathered_].value;
      whole_ = {};
      whole_ = reshard(save_name, x, layout::replicated(x.shape.size()));
    }
  }

  void start(const saved_tree& tree, bool in_background) {
    std::vector<outgoing_tensor> parts;
    for (std::size_t i = 0; writes_ && i < tensors_.size(); ++i) {
      const array& x = *tensors_[i].value;
      const auto read = [this, i](std::byte* to, interval range) {
        gather_up_to(i + 1);
        whole_.space().to_host(to, whole_.storage.get() + range.offset, range.size);
      };
      parts.push_back({tensors_[i].path, stored_name(x.type), {dims::filled(x.shape.size(), 0), x.shape}, read});
      if (in_background) parts.back() = with_own_bytes(std::move(parts.back()));
    }
    for (const plain_leaf& part : tree.plains) parts.push_back(outgoing(part));
    if (!in_background) return write(parts);
    writer_.emplace(ranks_, true, [this, all = std::move(parts)]() mutable { write(std::exchange(all, {})); });
  }

  void write(const std::vector<outgoing_tensor>& parts) const {
    if (!writes_) return;
    try {
      static_cast<void>(open_file(pending_, open_file::to_create));
      write_safetensors(pending_, parts, false);
      std::filesystem::rename(pending_, path_);
    } catch (const std::exception&) {
      std::error_code ignored;
      std::filesystem::remove(pending_, ignored);
      throw;
    }
    sync_folder(path_.parent_path());
  }

  context_ptr ranks_;
  bool writes_;
  leaves tensors_;  // of the caller's tree, which is read only while this is made
  std::size_t gathered_ = 0;
  array whole_;
  std::filesystem::path path_;
  std::filesystem::path pending_;
  std::optional<writer> writer_;  // last, so that it ends before what it uses
};

}  // namespace gshard::detail
