#pragma once

// What the two kinds of save share: a tree's parts as bytes, and the thread that writes them.

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "gshard/io/checkpoint.hpp"
#include "gshard/io/impl/safetensors.hpp"

namespace gshard::detail {

inline constexpr const char* save_name = "save";

/// `tensors` have the names that `name_of` gives.
template <class Tensors, class Name>
void check_names(const Tensors& tensors, Name name_of, const std::vector<plain_leaf>& plains) {
  std::set<std::string_view> names{"__metadata__"};
  const auto add = [&](const std::string& name) {
    if (!names.insert(name).second) fail(error_kind::file, "the name '", name, "' is reserved or used twice");
  };
  for (const auto& tensor : tensors) add(tensor.*name_of);
  for (const plain_leaf& part : plains) add(part.path);
}

/// A collective. It keeps one save's files apart from another's.
inline std::string new_save_id(context& ranks) {
  std::random_device entropy;
  const index_t id =
      all_reduce_host(ranks, save_name, std::uniform_int_distribution<index_t>()(entropy), reduce_op::max);
  return hexadecimal(static_cast<std::uint64_t>(id));
}

/// The same with its bytes on the host, where another thread may read them.
inline outgoing_tensor with_own_bytes(outgoing_tensor tensor) {
  std::vector<std::byte> bytes(static_cast<std::size_t>(tensor.bytes()));
  tensor.read(bytes.data(), {0, tensor.bytes()});
  tensor.read = [bytes = std::move(bytes)](std::byte* to, interval range) {
    std::copy_n(bytes.begin() + range.offset, range.size, to);
  };
  return tensor;
}

/// This rank's shard.
inline outgoing_tensor outgoing(const std::string& name, const array& x) {
  return {name, stored_name(x.type), x.local,
          [x](std::byte* to, interval range) { x.space().to_host(to, x.storage.get() + range.offset, range.size); }};
}

inline outgoing_tensor outgoing(const plain_leaf& part) {
  const auto of = [&]<class T>(const T& value) -> outgoing_tensor {
    const auto bytes_at = [](const void* data) {
      return
          [data](std::byte* to, interval range) { std::copy_n(static_cast<const std::byte*>(data), range.size, to); };
    };
    if constexpr (std::same_as<T, std::string>) {
      return {part.path, "U8", {{0}, {std::ssize(value)}}, bytes_at(value.data())};
    } else {
      return {part.path, stored_name(dtype_of<T>), {}, bytes_at(&value)};
    }
  };
  return with_own_bytes(std::visit(of, part.value));
}

/// A rank's writing, on another thread or when it is waited for. Until a caller has been told how it ended, the rank's
/// context knows of it, so that a failure cannot go unnoticed.
class writer {
 public:
  writer(context_ptr ranks, bool in_background, std::function<void()> write)
      : ranks_(std::move(ranks)),
        in_background_(in_background),
        done_(std::async(in_background ? std::launch::async : std::launch::deferred, std::move(write))) {
    if (!in_background) return;
    ticket_ = ranks_->unawaited.add([done = done_] {
      try {
        done.get();
      } catch (const std::exception& fault) {
        fail(error_kind::file, "a save that nothing waited for failed: ", fault.what());
      }
    });
  }
  writer(const writer&) = delete;
  writer& operator=(const writer&) = delete;

  ~writer() {
    if (in_background_ && !has_failed()) ranks_->unawaited.remove(ticket_);
  }

  /// A collective.
  [[nodiscard]] bool has_ended_everywhere() const {
    const bool is_running = done_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
    const index_t state = is_running ? 0 : in_background_ && has_failed() ? -1 : 1;
    return all_reduce_host(*ranks_, save_name, state, reduce_op::min) != 0;
  }

  /// Throws what the writing threw.
  void wait() {
    ranks_->unawaited.remove(ticket_);
    done_.get();
  }

 private:
  [[nodiscard]] bool has_failed() const noexcept {
    try {
      done_.get();
      return false;
    } catch (...) {
      return true;
    }
  }

  context_ptr ranks_;
  bool in_background_;
  std::shared_future<void> done_;
  index_t ticket_ = -1;
};

}  // namespace gshard::detail
