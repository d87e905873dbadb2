#pragma once

// One sequence's beam search, on the host.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace gshard {

namespace nn {

struct decode_options {
  /// The token that the model is given first, and the one with which it ends a sequence. Both must be given.
  std::int32_t start = -1;
  std::int32_t end = -1;
  std::int64_t beams = 4;
  /// α. A score is the log-probability over ((5 + length) / 6)^α, with the end counted in the length.
  double length_penalty = 0.6;
};

struct hypothesis {
  /// Without the start and the end.
  std::vector<std::int32_t> tokens;
  double score = 0;
};

}  // namespace nn

namespace detail {

class beam {
 public:
  struct path {
    std::vector<std::int32_t> tokens;
    std::vector<std::size_t> slots;  // that it had at each earlier step
    double log_probability = 0;
  };

  beam(std::int64_t limit, const nn::decode_options& options);

  /// None once the search is over.
  [[nodiscard]] const std::vector<path>& live() const { return live_; }
  [[nodiscard]] const std::vector<nn::hypothesis>& finished() const { return finished_; }

  /// Takes `each` best next tokens for every slot, and their log-probabilities. They are tried from the likeliest down,
  /// until the beam is full; those that are the end are finished instead.
  void advance(std::span<const std::int64_t> tokens, std::span<const double> log_probabilities, std::size_t each);

 private:
  [[nodiscard]] double score_of(const path& p, std::int64_t length) const;

  void finish(const path& p, std::int64_t length);

  /// Stops at the limit, or once no path could beat a finished one even if it lost nothing more on the way there.
  void settle(std::int64_t length);

  std::int64_t limit_;
  nn::decode_options options_;
  std::vector<path> live_;
  std::vector<nn::hypothesis> finished_;
};

}  // namespace detail

}  // namespace gshard
