#pragma once

// Gives tokens their places with the experts that they chose.

#include <memory>

#include "gshard/core/tape.hpp"

namespace gshard::detail {

/// What a router decided. Optional arrays have no mesh when they are absent.
struct router_choices {
  array choices;     // int64 [G, S, K], negative for none
  variable weights;  // [G, S, K]
  array padding;     // bool [G, S], optional
  array declined;    // bool [G, S, K], optional: choices that the router itself turned down
  bool declined_use_slots = false;
  index_t experts = 0;
  index_t capacity = 0;
};

struct slot_table {
  router_choices router;
  array slots;       // int64 [G, S, K], -1 where the token does not go
  variable weights;  // 0 where it does not
  array used;        // int64 [G, E]: slots handed out
  array loads;       // int64 [G, chunks, E]: slots filled
  array firsts;      // int64 [G, chunks, E]: first choices, before capacity
  array dropped;     // int64 [G, chunks]

  [[nodiscard]] index_t tokens() const { return slots.shape[1]; }
  [[nodiscard]] index_t k() const { return slots.shape[2]; }
};

template <class F>
std::shared_ptr<const slot_table> fill_slots(const char* operation, const router_choices& router);

}  // namespace gshard::detail
