#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/io/batch_stream.hpp"

namespace gshard::detail {

struct batch_ahead {
  stream_state state;
  std::future<std::vector<std::byte>> rows;
};

/// Starts to read this rank's rows of the batch at the current position.
inline void read_ahead(stream_core& self, std::launch policy) {
  self.ahead = nullptr;  // waits, so that the reader is never called twice at once
  self.ahead = std::make_shared<batch_ahead>();
  self.ahead->state = self.state;
  self.ahead->rows = std::async(policy, [state = self.state, read = self.read, examples = self.examples,
                                         first = self.form.local.offset[0], rows = self.form.local.shape[0],
                                         elements = product(self.form.shape, 1), width = bytes_of(self.form.type)] {
    std::vector<std::byte> batch(static_cast<std::size_t>(rows * elements * width));
    for (index_t row = 0; row < rows; ++row) {
      const index_t position = state.position + first + row;
      (*read)(state.shuffles ? random::shuffled(state.key, examples, position) : position % examples,
              batch.data() + row * elements * width, static_cast<std::size_t>(elements));
    }
    return batch;
  });
}

GSHARD_DETAIL_INLINE array next_batch(stream_core& self) {
  constexpr const char* operation = "batch_stream";
  if (self.state.position < 0)
    fail(error_kind::invalid_argument, operation, ": the position is ", self.state.position,
         ", but must be at least 0");
  const operation_span span(self.form, operation);
  if (self.form.space().is_dry()) {
    self.state.position += self.form.shape[0];
    return uninitialized_like(operation, self.form, self.form.type);
  }
  if (!self.ahead || self.ahead->state != self.state) read_ahead(self, std::launch::deferred);
  layout by_rows = layout::replicated(self.form.shape.size());
  by_rows[0] = self.form.placed[0];
  array batch = outline(operation, self.form.ranks, self.form.type, by_rows, self.form.shape);
  batch.storage = batch.space().upload<std::byte>(operation, std::exchange(self.ahead, nullptr)->rows.get());
  self.state.position += self.form.shape[0];
  if (self.prefetches) read_ahead(self, std::launch::async);
  return reshard(operation, std::move(batch), self.form.placed);
}

}  // namespace gshard::detail
