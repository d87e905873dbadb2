#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "gshard/base/tree.hpp"
#include "gshard/io/shuffle.hpp"

namespace gshard {

struct stream_options {
  /// Shuffles each pass over the examples. Without a key they come in order.
  std::optional<random::key> key = std::nullopt;
  /// Read the next batch on another thread while this one is in use.
  bool prefetch = true;
};

namespace detail {

struct stream_state {
  std::int64_t position = 0;  // in examples, so that the batch size may change
  bool shuffles = false;
  random::key key{0};

  GSHARD_FIELDS(position, shuffles, key)
  friend bool operator==(const stream_state&, const stream_state&) = default;
};

struct batch_ahead;

struct stream_core {
  using reader = std::function<void(std::int64_t example, std::byte* to, std::size_t elements)>;

  array form;
  std::int64_t examples;
  std::shared_ptr<const reader> read;
  bool prefetches;
  stream_state state;
  std::shared_ptr<batch_ahead> ahead;
};

array next_batch(stream_core& self);

}  // namespace detail

/// An endless stream of batches, whose first dimension counts examples. Each rank reads only its own rows, and the
/// global batch is the same on every mesh. It is a tree: a checkpoint holds its position and key.
template <class T, class Mesh, class Spec>
class batch_stream {
 public:
  using batch_type = sharded_tensor<T, Mesh, Spec>;
  static_assert(batch_type::ndim > 0, "batch_stream: a batch needs a dimension of examples; give the spec an entry");

  /// read(example, values) fills one example, which starts as zeros. When prefetching it runs on another thread, one
  /// call at a time, and must not use the mesh.
  batch_stream(const Mesh& mesh, const shape<batch_type::ndim>& batch, std::int64_t examples,
               std::function<void(std::int64_t, std::span<T>)> read, const stream_options& options = {})
      : core_{detail::outline("batch_stream", detail::access::context_of(mesh), detail::dtype_of<T>,
                              detail::layout_of<batch_type>, detail::dims::from(batch)),
              examples,
              std::make_shared<const detail::stream_core::reader>(
                  [read = std::move(read)](std::int64_t example, std::byte* to, std::size_t elements) {
                    read(example, {detail::as<T>(to), elements});
                  }),
              options.prefetch,
              {0, options.key.has_value(), options.key.value_or(random::key(0))},
              nullptr} {
    if (examples < 1)
      detail::fail(error_kind::invalid_argument, "batch_stream: there are ", examples,
                   " examples, but it needs at least 1");
  }

  batch_stream(batch_stream&&) noexcept = default;
  batch_stream& operator=(batch_stream&&) noexcept = default;

  /// It does not communicate. What `read` threw is thrown here, and the position stays.
  [[nodiscard]] batch_type next() { return detail::access::make<batch_type>(detail::next_batch(core_)); }

  /// The examples given so far.
  [[nodiscard]] std::int64_t position() const { return core_.state.position; }
  void seek(std::int64_t position) { core_.state.position = position; }

  [[nodiscard]] auto gshard_fields() { return core_.state.gshard_fields(); }
  [[nodiscard]] auto gshard_fields() const { return core_.state.gshard_fields(); }
  static constexpr std::string_view gshard_field_names() { return detail::stream_state::gshard_field_names(); }

 private:
  detail::stream_core core_;
};

}  // namespace gshard
