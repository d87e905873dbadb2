#pragma once

// Chooses the order in which an einsum multiplies its operands. It goes by global sizes, so every mesh takes the same.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "gshard/sharding/equation.hpp"

namespace gshard::detail {

/// Positions in a list of operands. Each product takes its first operand's place, and the second is erased.
using pair_order = std::vector<std::pair<std::size_t, std::size_t>>;

class order_search {
 public:
  /// A term has no label that only it has, unless the output does too.
  order_search(std::span<const labels> terms, const labels& output, const by_label<index_t>& sizes)
      : output_(set_of(output)), sizes_(&sizes) {
    for (const labels& term : terms) start_.terms.push_back(set_of(term));
  }

  /// The fewest FLOPs, for up to `most_exact` operands. Beyond that, greedy rules choose the first pairs, and the best
  /// of many tries wins. Empty if every order that was tried needs a tensor of too many dimensions.
  [[nodiscard]] pair_order run() const {
    constexpr int greedy_tries = 64;
    path best;
    best.cost = unreachable;
    std::minstd_rand noise;  // whose numbers the standard fixes, so that all ranks draw alike
    for (int attempt = 0; attempt < (start_.terms.size() > most_exact ? greedy_tries : 1); ++attempt) {
      path next = start_;
      while (next.terms.size() > most_exact && next.cost < best.cost) take_greedily(next, attempt, noise);
      if (next.cost < best.cost) finish_exactly(next);
      if (next.cost < best.cost) best = std::move(next);
    }
    return best.pairs;
  }

 private:
  /// FLOPs, and then the elements of the products, which settle a tie.
  using price = std::pair<double, double>;

  static constexpr std::size_t most_exact = 10;
  static constexpr price unreachable{HUGE_VAL, HUGE_VAL};

  struct path {
    std::vector<label_set> terms;
    pair_order pairs;
    price cost;
  };

  static label_set set_of(const labels& names) {
    label_set set = 0;
    for (const char label : names) set |= only_label(label);
    return set;
  }

  static price plus(const price& a, const price& b) { return {a.first + b.first, a.second + b.second}; }

  [[nodiscard]] double elements(label_set set) const {
    double count = 1;
    for (; set != 0; set &= set - 1)
      count *= static_cast<double>((*sizes_)[static_cast<char>(least_label + std::countr_zero(set))]);
    return count;
  }

  [[nodiscard]] price price_of(label_set both, label_set kept) const {
    if (std::popcount(kept) > max_dims) return unreachable;
    return {elements(both) * (both == kept ? 1 : 2), elements(kept)};
  }

  /// The first tries take the pair whose product is smallest, less some multiple of its operands. The later ones
  /// disturb those scores. Operands that share no label come last.
  void take_greedily(path& p, int attempt, std::minstd_rand& noise) const {
    constexpr std::array<double, 4> credits{1, 0, 0.25, 4};
    const double credit = credits[static_cast<std::size_t>(attempt) % credits.size()];
    label_set once = 0;
    label_set twice = output_;
    label_set thrice = output_;
    for (const label_set term : p.terms) {
      thrice |= twice & term;
      twice |= once & term;
      once |= term;
    }
    const auto kept_by = [&](label_set a, label_set b) { return ((a ^ b) & twice) | (a & b & thrice); };
    std::pair<std::size_t, std::size_t> best{0, 1};
    std::pair<int, double> least{3, 0};
    for (std::size_t i = 0; i < p.terms.size(); ++i) {
      for (std::size_t j = i + 1; j < p.terms.size(); ++j) {
        const label_set a = p.terms[i];
        const label_set b = p.terms[j];
        const double luck = attempt < std::ssize(credits) ? 1 : static_cast<double>(32 + noise() % 96) / 64;
        const std::pair score{std::popcount(kept_by(a, b)) > max_dims ? 2
                              : (a & b) == 0                          ? 1
                                                                      : 0,
                              luck * (elements(kept_by(a, b)) - credit * (elements(a) + elements(b)))};
        if (score >= least) continue;
        least = score;
        best = {i, j};
      }
    }
    const auto [i, j] = best;
    p.cost = plus(p.cost, price_of(p.terms[i] | p.terms[j], kept_by(p.terms[i], p.terms[j])));
    p.terms[i] = kept_by(p.terms[i], p.terms[j]);
    p.terms.erase(p.terms.begin() + static_cast<std::ptrdiff_t>(j));
    p.pairs.push_back(best);
  }

  /// The best way to multiply one subset of the operands, which is a set of bits.
  struct subproduct {
    label_set all = 0;
    label_set kept = 0;
    price cost;
    std::size_t second = 0;  // the half without the subset's first operand
  };

  /// Finds each subset's best pair of halves, from the smallest subsets up.
  void finish_exactly(path& p) const {
    std::vector<subproduct> table(std::size_t{1} << p.terms.size());
    const std::size_t everything = table.size() - 1;
    for (std::size_t set = 1; set <= everything; ++set)
      table[set].all = table[set & (set - 1)].all | p.terms[static_cast<std::size_t>(std::countr_zero(set))];
    for (std::size_t set = 1; set <= everything; ++set) {
      subproduct& here = table[set];
      here.kept = here.all & (table[everything ^ set].all | output_);
      const std::size_t rest = set & (set - 1);
      if (rest != 0) here.cost = unreachable;
      for (std::size_t second = rest; second != 0; second = (second - 1) & rest) {
        const price halves = plus(table[set ^ second].cost, table[second].cost);
        if (halves >= here.cost) continue;
        const price cost = plus(halves, price_of(table[set ^ second].kept | table[second].kept, here.kept));
        if (cost >= here.cost) continue;
        here.cost = cost;
        here.second = second;
      }
    }
    p.cost = plus(p.cost, table[everything].cost);
    std::size_t remaining = everything;
    list_pairs(table, everything, remaining, p.pairs);
  }

  static void list_pairs(const std::vector<subproduct>& table, std::size_t set, std::size_t& remaining,
                         pair_order& pairs) {
    const std::size_t second = table[set].second;
    if (second == 0) return;
    list_pairs(table, set ^ second, remaining, pairs);
    list_pairs(table, second, remaining, pairs);
    const auto first_of = [](std::size_t subset) { return std::size_t{1} << std::countr_zero(subset); };
    const auto position = [&](std::size_t subset) { return std::popcount(remaining & (first_of(subset) - 1)); };
    pairs.emplace_back(position(set), position(second));
    remaining ^= first_of(second);
  }

  label_set output_;
  const by_label<index_t>* sizes_;
  path start_;
};

/// The search can take longer than a small einsum does, so each thread remembers its answers.
inline pair_order best_order(std::span<const labels> terms, const labels& output, const by_label<index_t>& sizes) {
  constexpr std::size_t most_remembered = 1024;
  thread_local std::map<std::vector<index_t>, pair_order> known;
  std::vector<index_t> problem(output.begin(), output.end());
  for (const labels& term : terms) {
    problem.push_back(-1);
    for (const char label : term) problem.insert(problem.end(), {label, sizes[label]});
  }
  if (known.size() > most_remembered) known.clear();
  pair_order& order = known[problem];
  if (order.empty()) order = order_search(terms, output, sizes).run();
  if (order.size() + 1 == terms.size()) return order;
  fail(error_kind::shape, "einsum: every order of its products needs a tensor of more than ", max_dims,
       " dimensions; merge some labels");
}

}  // namespace gshard::detail
