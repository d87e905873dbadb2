#include "causal_lm/benchmark.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>
#include <vector>

namespace causal_lm {
namespace {

using stopwatch = std::chrono::steady_clock;

double seconds_since(stopwatch::time_point start) {
  return std::chrono::duration<double>(stopwatch::now() - start).count();
}

token_ids random_tokens(const Mesh& mesh, const options& o, std::int64_t length) {
  const auto draws = gs::random::uniform<double, gs::spec_of<token_ids>>(mesh, {o.recipe.batch, length},
                                                                         gs::random::key(o.recipe.training.seed));
  return gs::cast<std::int32_t>(draws * o.shape.vocabulary);
}

std::int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return std::int64_t{1024} * usage.ru_maxrss;  // NOLINT(cppcoreguidelines-pro-type-union-access): glibc's own
}

}  // namespace

nlohmann::ordered_json time_generation(const Mesh& mesh, const options& o, const answerer& answer) {
  constexpr std::int64_t decoded = 128;
  const std::int64_t weights = mesh.memory().bytes_in_use;
  const token_list all = gs::to_vector(random_tokens(mesh, o, o.recipe.context));
  std::vector<token_list> prompts;
  for (auto at = all.begin(); at != all.end(); at += o.recipe.context) prompts.emplace_back(at, at + o.recipe.context);
  double prefill = HUGE_VAL;
  double decode = HUGE_VAL;
  for (std::int64_t i = 0; i < o.repeats; ++i) {
    mesh.fence();
    const stopwatch::time_point start = stopwatch::now();
    double first = 0;
    const auto note_first = [&](std::size_t /*sequence*/, std::int32_t /*token*/) {
      if (first == 0) first = seconds_since(start);
    };
    answer(prompts, {.max_tokens = 1 + decoded, .on_token = note_first});
    decode = std::min(decode, seconds_since(start) - first);
    prefill = std::min(prefill, first);
  }
  const auto largest = [&](auto own) { return mesh.all_reduce(own, gs::reduce_op::max); };
  return {{"dtype", o.recipe.training.dtype},
          {"weights", o.recipe.weights},
          {"prefill_tokens", o.recipe.context},
          {"prefill_tokens_per_second", static_cast<double>(o.recipe.batch * o.recipe.context) / largest(prefill)},
          {"decode_tokens", decoded},
          {"decode_tokens_per_second", static_cast<double>(o.recipe.batch * decoded) / largest(decode)},
          {"weight_bytes", largest(weights)},
          {"peak_bytes", largest(mesh.memory().peak_bytes)},
          {"peak_resident_bytes", largest(peak_resident_bytes())}};
}

double time_training(const Mesh& mesh, const options& o, const std::function<void(const token_ids&)>& step) {
  const token_ids rows = random_tokens(mesh, o, o.recipe.context + 1);
  double best = HUGE_VAL;
  for (std::int64_t i = 0; i < o.repeats; ++i) {
    mesh.fence();
    const stopwatch::time_point start = stopwatch::now();
    step(rows);
    mesh.fence();
    best = std::min(best, seconds_since(start));
  }
  return static_cast<double>(o.recipe.batch * o.recipe.context) / mesh.all_reduce(best, gs::reduce_op::max);
}

}  // namespace causal_lm
