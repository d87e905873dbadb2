#include "support/moe_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace test {
namespace {

using indices = std::vector<std::size_t>;

struct naive_token {
  std::int64_t index;
  numbers probabilities;
  double log_total;
  indices best;
  numbers gates;
  bool second_wins_draw;
};

/// The places of the largest values, of which the first wins a tie.
indices best_of(const numbers& values, std::size_t count) {
  indices order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(-values[i], i); });
  order.resize(std::min(count, order.size()));
  return order;
}

indices choose(numbers scores, const naive_options& options) {
  for (std::size_t e = 0; e < options.bias.size(); ++e) scores[e] += options.bias[e];
  const std::size_t size = scores.size() / options.groups;
  std::vector<numbers> members(options.groups);
  for (std::size_t e = 0; e < scores.size(); ++e) members[e / size].push_back(scores[e]);
  numbers totals(options.groups);
  for (std::size_t g = 0; g < options.groups; ++g) {
    for (const std::size_t i : best_of(members[g], 2)) totals[g] += members[g][i];
  }
  const indices kept = best_of(totals, options.kept_groups);
  for (std::size_t e = 0; e < scores.size(); ++e) {
    if (std::ranges::count(kept, e / size) == 0) scores[e] = -inf;
  }
  return best_of(scores, options.k);
}

naive_token token_of(std::int64_t index, const numbers& exponentials, const naive_options& options) {
  const double total = std::accumulate(exponentials.begin(), exponentials.end(), 0.0);
  naive_token token{index, {}, std::log(total), {}, {}, true};
  numbers scores;
  for (const double value : exponentials) {
    token.probabilities.push_back(value / total);
    scores.push_back(value / (options.sigmoid ? 1 + value : total));
  }
  token.best = choose(scores, options);
  double chosen = 0;
  for (const std::size_t e : token.best) chosen += scores[e];
  for (const std::size_t e : token.best)
    token.gates.push_back(options.scale * scores[e] / (options.normalize ? chosen : 1));
  return token;
}

std::vector<naive_token> tokens_of_group(const dense& logits, const naive_options& options, std::int64_t group) {
  std::vector<naive_token> tokens;
  for (std::int64_t s = 0; s < logits.shape[1]; ++s) {
    const auto flat = static_cast<std::size_t>(group * logits.shape[1] + s);
    if (!options.padding.empty() && options.padding[flat] != 0) continue;
    numbers p;
    each_position({logits.shape[2]},
                  [&](const position& e) { p.push_back(std::exp(logits.values[logits.offset({group, s, e[0]})])); });
    naive_token& token = tokens.emplace_back(token_of(s, p, options));
    if (!options.draws.empty()) token.second_wins_draw = 2 * token.gates[1] > options.draws[flat];
  }
  return tokens;
}

void let_experts_choose(const std::vector<naive_token>& tokens, const naive_options& options, std::int64_t group,
                        naive_routing& route) {
  for (std::size_t e = 0; e < route.loads.size(); ++e) {
    numbers p(tokens.size());
    std::ranges::transform(tokens, p.begin(), [&](const naive_token& token) { return token.probabilities[e]; });
    indices taken = best_of(p, static_cast<std::size_t>(options.capacity));
    std::ranges::sort(taken);
    for (std::int64_t slot = 0; const std::size_t i : taken) {
      route.combine.values[route.combine.offset({group, tokens[i].index, static_cast<std::int64_t>(e), slot++})] = p[i];
      ++route.loads[e];
    }
  }
}

void seat_group(const std::vector<naive_token>& tokens, const naive_options& options, std::int64_t group,
                naive_routing& route) {
  position counts(route.loads.size());
  for (std::size_t choice = 0; choice < options.k; ++choice) {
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
          token.gates[choice];
    }
  }
}

}  // namespace

naive_routing naive_route(const dense& logits, const naive_options& options) {
  const auto experts = static_cast<double>(logits.shape[2]);
  naive_routing route;
  route.combine = dense::random({logits.shape[0], logits.shape[1], logits.shape[2], options.capacity}, 0);
  std::ranges::fill(route.combine.values, 0);
  route.loads.resize(static_cast<std::size_t>(logits.shape[2]));
  double groups = 0;
  double all_tokens = 0;
  for (std::int64_t group = 0; group < logits.shape[0]; ++group) {
    const std::vector<naive_token> tokens = tokens_of_group(logits, options, group);
    (options.experts_choose ? let_experts_choose : seat_group)(tokens, options, group, route);
    const auto count = static_cast<double>(tokens.size());
    numbers firsts(route.loads.size());
    numbers mass(route.loads.size());
    for (const naive_token& token : tokens) {
      ++firsts[token.best[0]];
      for (std::size_t e = 0; e < mass.size(); ++e) mass[e] += token.probabilities[e];
      for (const double p : token.probabilities) route.entropy -= p * std::log(p);
      route.z_loss += token.log_total * token.log_total;
    }
    if (count > 0 && !options.experts_choose)
      route.balance_loss +=
          experts * std::inner_product(firsts.begin(), firsts.end(), mass.begin(), 0.0) / count / count;
    groups += tokens.empty() ? 0 : 1;
    all_tokens += count;
  }
  route.balance_loss /= groups * (options.as_in_paper ? experts * experts : 1);
  route.z_loss /= all_tokens;
  route.entropy /= all_tokens;
  return route;
}

numbers naive_layer(const naive_routing& route, const dense& tokens, const dense& wi, const dense& wo) {
  dense hidden = naive_einsum({"gsm", "emh"}, "gseh", {tokens, wi});
  for (double& value : hidden.values) value = std::max(value, 0.0);
  return naive_einsum({"gse", "gseh", "ehm"}, "gsm", {naive_einsum({"gsec"}, "gse", {route.combine}), hidden, wo})
      .values;
}

}  // namespace test
