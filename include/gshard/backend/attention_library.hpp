#pragma once

// What a library's fused attention kernel must do. src/libraries/cudnn.cu has the only one.

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

#include "gshard/base/function_ref.hpp"

namespace gshard::detail {

struct attention_sizes {
  std::int64_t sequences;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t heads;
  std::int64_t groups;         // of neighbouring heads, which share a head of keys and values
  std::int64_t stored_groups;  // that k and v have room for between one position and the next
  std::int64_t depth;
  std::int64_t value_depth;
  std::int64_t window;  // 0 for none
  float scale;
  bool causal;  // with the queries as the last positions
  bool is_bfloat16;

  auto operator<=>(const attention_sizes&) const = default;
};

/// Each is [sequences, positions, heads, depth] in 16-bit floats, and dense but for k and v.
struct attention_arrays {
  void* q;
  void* k;
  void* v;
  void* y;
  float* log_totals;  // [sequences, heads, queries]: the log-sum-exp of each query's scaled scores
  void* dy = nullptr;
  void* dq = nullptr;
  void* dk = nullptr;
  void* dv = nullptr;
};

struct library_fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class attention_library {
 public:
  attention_library() = default;
  attention_library(const attention_library&) = delete;
  attention_library& operator=(const attention_library&) = delete;
  virtual ~attention_library() = default;

  /// Queues the forward pass, which fills y and `log_totals`, or the backward pass if there is a dy. It is false if
  /// there is no kernel for these sizes, and throws a `library_fault` if one fails.
  virtual bool run(const attention_sizes& sizes, const attention_arrays& arrays,
                   function_ref<void*(std::size_t bytes)> workspace) = 0;

  // Falling back to the tiles changes no result, so these are how a test knows.
  std::array<std::int64_t, 2> passes{};  // that it has run, forward and backward
  std::string last_refusal;
};

/// For a stream of the current device.
std::shared_ptr<attention_library> make_cudnn_attention(void* stream);

}  // namespace gshard::detail
