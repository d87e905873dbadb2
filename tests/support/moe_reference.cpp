#include "support/moe_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace test {
namespace {

struct naive_token {
  std::int64_t index;
  numbers probabilities;
  double log_total;
  std::array<std::size_t, 2> best;
  bool second_wins_draw;

  [[nodiscard]] double gate(std::size_t choice) const {
    return probabilities[best.at(choice)] / (probabilities[best[0]] + probabilities[best[1]]);
  }
};

std::vector<naive_token> tokens_of_group(const dense& logits, const naive_options& options, std::int64_t group) {
  std::vector<naive_token> tokens;
  for (std::int64_t s = 0; s < logits.shape[1]; ++s) {
    const auto flat = static_cast<std::size_t>(group * logits.shape[1] + s);
    if (!options.padding.empty() && options.padding[flat] != 0) continue;
    numbers p;
    each_position({logits.shape[2]},
                  [&](const position& e) { p.push_back(std::exp(logits.values[logits.offset({group, s, e[0]})])); });
    const double total = std::accumulate(p.begin(), p.end(), 0.0);
    for (double& value : p) value /= total;
    std::vector<std::size_t> order(p.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(
        order, {}, [&](std::size_t e) { return std::pair(-p[e] - (options.bias.empty() ? 0 : options.bias[e]), e); });
    naive_token& token = tokens.emplace_back(naive_token{s, p, std::log(total), {order[0], order[1]}, true});
    if (!options.draws.empty()) token.second_wins_draw = 2 * token.gate(1) > options.draws[flat];
  }
  return tokens;
}

void seat_group(const std::vector<naive_token>& tokens, const naive_options& options, std::int64_t group,
                naive_routing& route) {
  position counts(route.loads.size());
  for (const std::size_t choice : {0U, 1U}) {
    for (const naive_token& token : tokens) {
      const std::size_t expert = token.best.at(choice);
      const bool wanted = choice == 0 || token.second_wins_draw;
      if (!wanted && !options.as_in_paper) continue;
      const std::int64_t slot = counts[expert]++;
      if (!wanted) continue;
      if (slot >= options.capacity) {
        ++route.dropped;
        continue;
      }
      ++route.loads[expert];
      route.combine.values[route.combine.offset({group, token.index, static_cast<std::int64_t>(expert), slot})] =
          token.gate(choice);
    }
  }
}

}  // namespace

naive_routing naive_top2(const dense& logits, const naive_options& options) {
  const auto experts = static_cast<double>(logits.shape[2]);
  naive_routing route;
  route.combine = dense::random({logits.shape[0], logits.shape[1], logits.shape[2], options.capacity}, 0);
  std::ranges::fill(route.combine.values, 0);
  route.loads.resize(static_cast<std::size_t>(logits.shape[2]));
  double groups = 0;
  double all_tokens = 0;
  for (std::int64_t group = 0; group < logits.shape[0]; ++group) {
    const std::vector<naive_token> tokens = tokens_of_group(logits, options, group);
    seat_group(tokens, options, group, route);
    const auto count = static_cast<double>(tokens.size());
    numbers firsts(route.loads.size());
    numbers mass(route.loads.size());
    for (const naive_token& token : tokens) {
      ++firsts[token.best[0]];
      for (std::size_t e = 0; e < mass.size(); ++e) mass[e] += token.probabilities[e];
      route.z_loss += token.log_total * token.log_total;
    }
    if (count > 0)
      route.balance_loss +=
          experts * std::inner_product(firsts.begin(), firsts.end(), mass.begin(), 0.0) / count / count;
    groups += tokens.empty() ? 0 : 1;
    all_tokens += count;
  }
  route.balance_loss /= groups * (options.as_in_paper ? experts * experts : 1);
  route.z_loss /= all_tokens;
  return route;
}

numbers naive_layer(const naive_routing& route, const dense& tokens, const dense& wi, const dense& wo) {
  dense hidden = naive_einsum({"gsm", "emh"}, "gseh", {tokens, wi});
  for (double& value : hidden.values) value = std::max(value, 0.0);
  return naive_einsum({"gse", "gseh", "ehm"}, "gsm", {naive_einsum({"gsec"}, "gse", {route.combine}), hidden, wo})
      .values;
}

}  // namespace test
