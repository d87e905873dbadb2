#pragma once

#include <cstdint>

namespace gshard {

/// How `packed` holds a weight.
enum class packing : std::uint8_t {
  exact,  ///< Its own values, in the order that products read them.
  int8,   ///< 8.5 bits for each: blocks of 32 inputs share a scale.
  int4,   ///< 4.375 bits for each: blocks of 64 inputs share a scale and a zero point.
};

namespace detail {

/// Marks a matrix whose memory is as `panel_layout` says, so that its strides mean nothing.
struct packed_form {
  packing format = packing::exact;
  bool is_transposed = false;  // the panels' depth is its last dimension
  int panel_columns = 0;       // 0 if it is not packed

  explicit operator bool() const { return panel_columns != 0; }
  [[nodiscard]] bool is_quantised() const { return format != packing::exact; }
};

}  // namespace detail

}  // namespace gshard
