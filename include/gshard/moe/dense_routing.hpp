#pragma once

// The paper's [G, S, E, C] tensors, from a table of slots.

#include <memory>

#include "gshard/moe/slots.hpp"

namespace gshard::detail {

template <class T, class F>
array dense_routing(const char* operation, const slot_table& table, bool weighted);

template <class T, class F>
variable dense_weights(const std::shared_ptr<const slot_table>& table);

}  // namespace gshard::detail
