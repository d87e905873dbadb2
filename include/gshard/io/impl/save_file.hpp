#pragma once

// Saves a tree as one safetensors file of whole tensors. Rank 0 writes it under another name, and renames it once it
// is synced.

#include <cstddef>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/io/impl/agree.hpp"
#include "gshard/io/impl/file_tensors.hpp"
#include "gshard/io/impl/outgoing.hpp"

namespace gshard::detail {

class file_save final : public save_job {
 public:
  file_save(const std::filesystem::path& path, const saved_tree& tree, bool in_background,
            const stored_tensors& sources)
      : ranks_(ranks_of(save_name, tree.tensors)), writes_(ranks_->rank() == 0) {
    const std::string id = new_save_id(*ranks_);
    succeed_together(save_name, ranks_, [&] {
      check_names(tree.tensors, &leaf::path, {});
      tensors_ = file_tensors_of(tree.tensors, sources);
      check_names(tensors_, &file_tensor::name, tree.plains);
      path_ = std::filesystem::absolute(path);
      pending_ = path_.string() + '.' + id + ".pending";
      if (!writes_) return;
      if (std::filesystem::is_directory(path_))
        fail_file(path_, "it is a folder, but a name that ends in .safetensors is saved as one file; move it away");
      make_folder(path_.parent_path());
    });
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
    assembled_ = nullptr;
    if (fault) std::rethrow_exception(fault);
  }

  /// Leaves the last of them in `assembled_`. No more than one of the tree's tensors is whole at a time.
  void gather_up_to(std::size_t count) {
    for (; gathered_ < count; ++gathered_) {
      const file_tensor& tensor = tensors_[gathered_];
      assembled_ = nullptr;
      if (writes_ && !tensor.is_plain())
        assembled_ = ranks_->space().allocate(save_name, product(tensor.shape) * bytes_of(tensor.type));
      for (const auto& [source, piece] : tensor.sources) {
        if (std::exchange(whole_of_, source) != source) {
          whole_ = {};
          whole_ = reshard(save_name, *source, layout::replicated(source->shape.size()));
        }
        if (assembled_) copy(ranks_->space(), tensor.place_of(piece, assembled_.get()), whole_.data(piece.part));
      }
      if (tensor.is_plain()) assembled_ = whole_.storage;
    }
  }

  void start(const saved_tree& tree, bool in_background) {
    std::vector<outgoing_tensor> parts;
    for (std::size_t i = 0; writes_ && i < tensors_.size(); ++i) {
      const file_tensor& x = tensors_[i];
      const auto read = [this, i](std::byte* to, interval range) {
        gather_up_to(i + 1);
        ranks_->space().to_host(to, assembled_.get() + range.offset, range.size);
      };
      parts.push_back({x.name, stored_name(x.type), {dims::filled(x.shape.size(), 0), x.shape}, read});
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
  std::vector<file_tensor> tensors_;  // of the caller's tree, which is read only while this is made
  std::size_t gathered_ = 0;
  const array* whole_of_ = nullptr;
  array whole_;
  buffer assembled_;
  std::filesystem::path path_;
  std::filesystem::path pending_;
  std::optional<writer> writer_;  // last, so that it ends before what it uses
};

}  // namespace gshard::detail
