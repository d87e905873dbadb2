#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>

#include "gshard/core/tape.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE const variable& deferred::value_of(const variable& form, bool is_last_use) {
  const std::scoped_lock lock(mutex_);
  if (!made_.ranks) {
    buffer storage = make(is_last_use).storage;
    made_ = {form, form.id};
    made_.storage = std::move(storage);
  }
  return made_;
}

GSHARD_DETAIL_INLINE void realise(variable& x) {
  if (!x.later) return;
  const variable form = std::exchange(x, {});
  x = form.later->value_of(form, form.later.use_count() == 1);
  x.is_frozen = form.is_frozen;
}

GSHARD_DETAIL_INLINE value_id source_of(const variable& x) {
  const tape* current = x.ranks->recording;
  return current != nullptr && current->serial == x.id.tape ? x.id : value_id{};
}

GSHARD_DETAIL_INLINE bool any_traced(std::span<const value_id> sources) {
  return std::ranges::any_of(sources, [](value_id id) { return static_cast<bool>(id); });
}

GSHARD_DETAIL_INLINE array form_of(array x) {
  x.storage.reset();
  x.weight = {};
  return x;
}

GSHARD_DETAIL_INLINE value_id add_value(tape& record, const array& x) {
  record.values.push_back({form_of(x), {}, 0, 0, false, false});
  record.values.back().form.placed.partial = 0;
  return {record.serial, std::ssize(record.values) - 1};
}

GSHARD_DETAIL_INLINE void record_step(std::span<variable* const> outputs, std::span<const value_id> inputs,
                                      gradient_rule rule) {
  const context& ranks = *outputs.front()->ranks;
  tape& record = *ranks.recording;
  record.steps.push_back({{inputs.begin(), inputs.end()},
                          std::ssize(record.values),
                          std::ssize(outputs),
                          std::move(rule),
                          {},
                          ranks.current_operation});
  for (variable* output : outputs) output->id = add_value(record, *output);
  for (const value_id input : inputs) {
    if (input) ++record[input.index].readers;
  }
}

GSHARD_DETAIL_INLINE void pullback::give(std::size_t input, array gradient) {
  if (wants(input)) outgoing.emplace_back(inputs[input], std::move(gradient));
}

GSHARD_DETAIL_INLINE void pullback::give_patch(std::size_t input, array form,
                                               std::function<void(const array&)> add_to) {
  if (wants(input)) patches.push_back({inputs[input], std::move(form), std::move(add_to)});
}

}  // namespace gshard::detail
