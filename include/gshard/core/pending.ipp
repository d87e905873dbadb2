#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "gshard/core/context.hpp"
#include "gshard/core/pending.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE pending::pending(context& ranks, collective kind, flight_ptr work)
    : stage_(std::make_unique<stage>(stage{&ranks, kind, {}, {}, std::move(work)})) {}

GSHARD_DETAIL_INLINE void pending::keep(const buffer& memory) {
  if (stage_) stage_->kept.push_back(memory);
}

GSHARD_DETAIL_INLINE void pending::then(std::function<pending()> next) {
  if (stage_) return stage_->later.push_back(std::move(next));
  *this = next();
}

GSHARD_DETAIL_INLINE void pending::advance() {
  if (!stage_) return;
  stage_->ranks->finish(stage_->kind, *stage_->work);
  auto later = std::move(stage_->later);
  stage_.reset();
  for (auto& next : later) then(std::move(next));
}

GSHARD_DETAIL_INLINE void pending::wait() {
  while (stage_) advance();
}

}  // namespace gshard::detail
