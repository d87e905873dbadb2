#include "translate/batches.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace translate {
namespace {

std::int64_t longer_side(const example& e) { return std::max(std::ssize(e.source), std::ssize(e.target)); }

token_ids padded(const Mesh& mesh, const batch_rows& rows, std::int64_t count, const token_list example::* side,
                 bool starts) {
  const std::int64_t first = starts ? 1 : 0;
  std::int64_t length = 0;
  for (const example* row : rows) length = std::max(length, first + std::ssize(row->*side));
  token_list ids(static_cast<std::size_t>(count * length), -1);
  for (auto at = ids.begin(); const example* row : rows) {
    std::fill_n(at, first, vocabulary::start);
    std::ranges::copy(row->*side, at + first);
    at += length;
  }
  return gs::from_global<gs::spec_of<token_ids>>(mesh, {count, length}, ids);
}

}  // namespace

std::vector<batch_rows> cut_into_batches(batch_rows rows, std::int64_t tokens, std::int64_t groups) {
  // Equal lengths keep their order, or sentences that start alike would share batches.
  std::vector<std::tuple<std::int64_t, std::size_t, std::size_t, const example*>> sorted;
  sorted.reserve(rows.size());
  for (const example* row : rows) sorted.emplace_back(longer_side(*row), row->target.size(), sorted.size(), row);
  std::ranges::sort(sorted);
  std::ranges::transform(sorted, rows.begin(), [](const auto& entry) { return std::get<const example*>(entry); });
  std::vector<batch_rows> batches;
  for (auto at = rows.begin(); at != rows.end();) {
    const auto stop = at + std::min(groups, rows.end() - at);
    if (batches.empty() || (std::ssize(batches.back()) + groups) * longer_side(*stop[-1]) > tokens)
      batches.emplace_back();
    batches.back().insert(batches.back().end(), at, stop);
    at = stop;
  }
  return batches;
}

std::vector<batch_rows> cut_into_batches(const example_list& examples, std::int64_t tokens) {
  batch_rows rows(examples.size());
  std::iota(rows.begin(), rows.end(), examples.data());
  return cut_into_batches(rows, tokens, 1);
}

sentence_batch place_batch(const Mesh& mesh, const batch_rows& rows, std::int64_t groups) {
  const std::int64_t count = (std::ssize(rows) + groups - 1) / groups * groups;
  return {padded(mesh, rows, count, &example::source, false), padded(mesh, rows, count, &example::target, true),
          groups};
}

sentence_batch blank_batch(const Mesh& mesh, const sampling& how, std::int64_t length) {
  const std::int64_t count = std::max<std::int64_t>(how.batch_tokens / length / how.groups, 1) * how.groups;
  const auto ids = [&](std::int64_t width) {
    return gs::zeros<std::int32_t, gs::spec_of<token_ids>>(mesh, {count, width});
  };
  return {ids(length), ids(length + 1), how.groups};
}

double target_tokens(const batch_rows& rows) {
  double count = 0;
  for (const example* row : rows) count += static_cast<double>(row->target.size());
  return count;
}

batch_sampler::batch_sampler(const std::vector<example_list>& languages, const sampling& how, gs::random::key key)
    : order(key), languages_(&languages), how_(how) {
  constexpr double batches_in_pool = 100;
  double tokens = 0;
  double in_one_pass = 0;
  for (const example_list& examples : languages) {
    const auto count = static_cast<double>(examples.size());
    shares_.push_back(std::pow(count, 1 / how.temperature));
    for (const example& e : examples) {
      tokens += shares_.back() / count * static_cast<double>(longer_side(e));
      in_one_pass += static_cast<double>(longer_side(e));
    }
  }
  // In a pool of several passes, sorting would put a sentence's copies into one batch.
  const double in_pool = std::min(batches_in_pool * static_cast<double>(how.batch_tokens), in_one_pass);
  for (double& share : shares_) share *= in_pool / tokens;
}

batch_rows batch_sampler::next() {
  if (batches_.empty()) fill_pool();
  while (taken >= std::ssize(batches_)) {
    ++pool;
    taken = 0;
    fill_pool();
  }
  const auto key = gs::random::fold_in(gs::random::split<1>(order)[0], static_cast<std::uint64_t>(pool));
  return batches_[static_cast<std::size_t>(gs::random::shuffled(key, std::ssize(batches_), taken++))];
}

std::int64_t batch_sampler::longest() const {
  std::int64_t length = 1;
  for (const example_list& examples : *languages_) {
    for (const example& e : examples) length = std::max(length, longer_side(e));
  }
  return length;
}

// A language's place in its own shuffled stream follows from the pool's number, so nothing else need be saved.
void batch_sampler::fill_pool() {
  batch_rows rows;
  for (std::size_t language = 0; language < shares_.size(); ++language) {
    const example_list& examples = (*languages_)[language];
    const auto key = gs::random::fold_in(order, language);
    const auto drawn_before = [&](std::int64_t number) {
      return static_cast<std::int64_t>(static_cast<double>(number) * shares_[language]);
    };
    for (std::int64_t i = drawn_before(pool); i < drawn_before(pool + 1); ++i) {
      rows.push_back(&examples[static_cast<std::size_t>(gs::random::shuffled(key, std::ssize(examples), i))]);
    }
  }
  batches_ = cut_into_batches(rows, how_.batch_tokens, how_.groups);
}

}  // namespace translate
