#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "gshard/nn/sample.hpp"
#include "gshard/ops/from_host.hpp"

namespace gshard {

namespace nn {

struct generate_options {
  /// The most that are written for one prompt.
  std::int64_t max_tokens = 256;
  /// The most tokens in a prompt and its answer together.
  std::int64_t max_length = INT64_MAX;
  /// Any of these ends a sequence, and is left out of it.
  std::vector<std::int32_t> ends = {};  // NOLINT(readability-redundant-member-init): so that a caller may leave it out
  nn::sampling sampling = {.temperature = 0};
  random::key key{0};
  /// Divides the positive logits, and multiplies the negative ones, of the tokens that a sequence has already.
  double repetition_penalty = 1;
  /// Prompts are read so many tokens at a time, which bounds the activations' memory.
  std::int64_t chunk = 512;
  /// Called on every rank with each token that is written, and its prompt's number.
  std::function<void(std::size_t sequence, std::int32_t token)> on_token = nullptr;
};

/// `Batch` splits the sequences.
template <class Mesh, class Batch>
struct generate_step {
  /// [B, T]. A sequence that has fewer is filled up with -1.
  sharded_tensor<std::int32_t, Mesh, spec<Batch, whole>> tokens;
  /// [B, T], for `rotary`.
  sharded_tensor<std::int64_t, Mesh, spec<Batch, whole>> positions;
  /// Each sequence's tokens before these. `truncate` the caches to them first, which drops what was filled up.
  std::vector<std::int64_t> lengths;
};

}  // namespace nn

namespace detail {

/// The host's side of `generate`: what each sequence holds, and how much of that the model has read.
class generation {
 public:
  using token_lists = std::vector<std::vector<std::int32_t>>;

  struct input {
    index_t width;
    std::vector<std::int32_t> tokens;
    std::vector<std::int64_t> positions;
    std::vector<std::int64_t> lengths;
    bool ends_every_sequence;
  };

  generation(const token_lists& prompts, const nn::generate_options& options);

  [[nodiscard]] bool is_open() const;
  input next_input();
  /// [B, vocabulary]: whether each sequence has each token.
  [[nodiscard]] std::vector<bool> repeats(index_t vocabulary) const;
  void write(const std::vector<std::int64_t>& tokens);
  [[nodiscard]] token_lists answers() const;

 private:
  struct sequence {
    std::vector<std::int32_t> tokens;
    index_t prompt;
    index_t limit;  // of its tokens
    index_t read = 0;

    [[nodiscard]] bool is_open() const { return std::ssize(tokens) < limit; }
    [[nodiscard]] index_t unread() const { return is_open() ? std::ssize(tokens) - read : 0; }
  };

  const nn::generate_options* options_;
  std::vector<sequence> sequences_;
};

}  // namespace detail

namespace nn {

/// A collective: continues prompts of any lengths, and gives every rank what was written after each. It calls
/// step(generate_step), which keeps its own caches and returns the logits [B, 1, V] that follow its last column.
template <class Batch, class Mesh, class Step>
[[nodiscard]] std::vector<std::vector<std::int32_t>> generate(const Mesh& mesh,
                                                              const std::vector<std::vector<std::int32_t>>& prompts,
                                                              Step&& step, const generate_options& options = {}) {
  using rows = spec<Batch, whole>;
  const std::int64_t batch = std::ssize(prompts);
  detail::generation state(prompts, options);
  for (std::uint64_t written = 0; state.is_open();) {
    const detail::generation::input in = state.next_input();
    const auto logits =
        step(generate_step<Mesh, Batch>{from_global<rows>(mesh, {batch, in.width}, in.tokens),
                                        from_global<rows>(mesh, {batch, in.width}, in.positions), in.lengths});
    using Logits = std::remove_const_t<decltype(logits)>;
    static_assert(floating_element<element_of<Logits>> && Logits::ndim == 3 && !partial_tensor<Logits>,
                  "nn::generate: the step must return floating-point logits [B, 1, V] that are not partial; cast, "
                  "reshape or all_reduce them");
    if (logits.shape()[0] != batch || logits.shape()[1] != 1)
      detail::fail(error_kind::shape, "nn::generate: the step gave logits ", logits.shape(), ", not [", batch,
                   ", 1, V]");
    if (!in.ends_every_sequence) continue;
    auto scores = cast<accumulator_t<element_of<Logits>>>(logits);
    if (const double penalty = options.repetition_penalty; penalty != 1) {
      const auto repeats = from_global<spec_of<Logits>>(mesh, logits.shape(), state.repeats(logits.shape()[2]));
      scores = where(repeats, where(scores < 0, scores * penalty, scores / penalty), scores);
    }
    state.write(to_vector(sample(scores, options.sampling, random::fold_in(options.key, written++))));
  }
  return state.answers();
}

}  // namespace nn

}  // namespace gshard
