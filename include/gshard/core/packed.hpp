#pragma once

// Arrays whose matrices are packed. Their last two dimensions are the matrices', and a third before them counts
// experts.

#include "gshard/core/array.hpp"

namespace gshard::detail {

/// The array that x would become, with no storage. Throws if a shard would end inside a quantised block. It is not
/// packed if that would only be slower, as exact values are on a GPU.
array packed_outline(const char* operation, const array& x, packing format, bool is_transposed);

/// Packs x as `form` is, which has its layout.
array packed_like(const char* operation, const array& form, const array& x);

/// An array that is not packed is returned as it is.
array unpacked_array(const char* operation, const array& x);

/// A packed array as a plain one that loses nothing, to be saved or sent: its values if they are exact, and else the
/// bytes of its blocks. With `fills` false it has no storage.
array portable_form(const char* operation, const array& x, bool fills = true);

/// The way back, for a `form` with the same layout.
array from_portable_form(const char* operation, const array& form, const array& portable);

/// `reshard` for a packed array. Unless each rank keeps its shard, it goes by way of the portable form.
array reshard_packed(const char* operation, array x, const layout& to);

}  // namespace gshard::detail
