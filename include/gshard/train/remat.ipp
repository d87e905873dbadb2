#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "gshard/train/remat.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void forget_since(const tape_mark& mark, const leaves& results,
                                       std::function<std::vector<variable>()> run_again) {
  tape& record = *mark.record;
  std::vector<value_id> inputs;
  for (; record.steps.size() > mark.steps; record.steps.pop_back()) {
    for (const value_id input : record.steps.back().inputs) {
      if (!input || input.index >= mark.values) continue;
      inputs.push_back(input);
      --record[input.index].readers;
    }
  }
  for (index_t i = mark.values; i < std::ssize(record.values); ++i) record[i].forgotten = true;

  std::vector<variable*> outputs;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!mark.is_newer(*results[i].value)) continue;
    outputs.push_back(results[i].value);
    places.push_back(i);
  }
  if (outputs.empty()) return;
  record_step(outputs, inputs, nullptr);
  record.steps.back().replay = [places, run_again = std::move(run_again)] {
    const std::vector<variable> all = run_again();
    std::vector<variable> traced;
    for (const std::size_t place : places) {
      if (place < all.size() && source_of(all[place])) traced.push_back(all[place]);
    }
    return traced;
  };
}

GSHARD_DETAIL_INLINE tape_mark::tape_mark(const leaves& arguments)
    : record(arguments.empty() ? nullptr : arguments.front().value->ranks->recording) {
  if (record == nullptr) return;
  values = std::ssize(record->values);
  steps = record->steps.size();
}

}  // namespace gshard::detail
