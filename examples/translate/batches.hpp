#pragma once

// Batches of sentences of similar lengths, with about the same number of tokens in each.

#include <cstdint>
#include <vector>

#include "common/vocabulary.hpp"
#include "translate/model.hpp"

namespace translate {

struct example {
  token_list source;
  token_list target;
};

using example_list = std::vector<example>;
using batch_rows = std::vector<const example*>;

/// A batch has at most `tokens` on either side, padding included, unless `groups` sentences alone have more.
std::vector<batch_rows> cut_into_batches(batch_rows rows, std::int64_t tokens, std::int64_t groups);
std::vector<batch_rows> cut_into_batches(const example_list& examples, std::int64_t tokens);

/// Rows of padding make the sentences a multiple of `groups`.
sentence_batch place_batch(const Mesh& mesh, const batch_rows& rows, std::int64_t groups);

double target_tokens(const batch_rows& rows);

struct sampling {
  std::int64_t batch_tokens = 2048;
  std::int64_t groups = 4;
  /// A language pair with n sentences is drawn in proportion to n^(1 / temperature).
  double temperature = 5;

  GSHARD_FIELDS(batch_tokens, groups, temperature)
};

/// Zeros in the shape of a full batch, for a dry run.
sentence_batch blank_batch(const Mesh& mesh, const sampling& how, std::int64_t length);

/// An endless stream that is the same on every mesh. It goes through pools of up to a hundred batches, in which each
/// language pair has its share. It is a tree: a checkpoint holds its place.
class batch_sampler {
 public:
  /// The lists must outlive it, and none may be empty if `next` is called.
  batch_sampler(const std::vector<example_list>& languages, const sampling& how, gs::random::key key);

  batch_rows next();
  /// The tokens of the longest sentence.
  [[nodiscard]] std::int64_t longest() const;

  GSHARD_FIELDS(pool, taken, order)

  std::int64_t pool = 0;
  std::int64_t taken = 0;  // batches of this pool
  gs::random::key order;

 private:
  void fill_pool();

  const std::vector<example_list>* languages_;
  sampling how_;
  std::vector<double> shares_;  // sentences in a pool
  std::vector<batch_rows> batches_;
};

}  // namespace translate
