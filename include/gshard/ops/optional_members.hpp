#pragma once

// Finds out whether a user's struct has a member of some name. One with the wrong parameters then gets the compiler's
// own error, where a test of the call would take it for missing.

#include <type_traits>

namespace gshard::detail {

struct optional_members {
  int gradient;
  int cost;
  int derivative;
};

/// A name that the struct has too is ambiguous here.
template <class Struct>
struct beside_optional_members : Struct, optional_members {};  // NOLINT(misc-multiple-inheritance): it is never made

template <class Struct>
  requires std::is_final_v<Struct>
struct beside_optional_members<Struct> : optional_members {
  static_assert(!std::is_final_v<Struct>, "apply or elementwise: the struct is final; remove that");
};

}  // namespace gshard::detail
