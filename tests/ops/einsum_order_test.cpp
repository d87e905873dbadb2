// The order of an einsum's products, and dimensions of size 1 that stretch.

#include <fstream>
#include <gshard/ops/impl/contraction_order.hpp>
#include <random>
#include <set>
#include <sstream>

#include "support/folders.hpp"
#include "support/gradients.hpp"

namespace test {
namespace {

struct network {
  std::vector<std::set<char>> terms;
  gs::detail::labels output;
  gs::detail::by_label<std::int64_t> sizes;

  explicit network(const std::string& equation) {
    std::vector<gs::detail::labels> parsed;
    REQUIRE(gs::detail::parse_equation(equation, parsed, output) == gs::detail::equation_fault::none);
    for (const auto& term : parsed) terms.emplace_back(term.begin(), term.end());
  }

  /// Gives that product's FLOPs.
  double multiply(std::size_t i, std::size_t j) {
    std::set<char> both = terms[i];
    both.merge(terms[j]);
    terms[i].clear();
    terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(j));
    double flops = 1;
    std::set<char> kept;
    for (const char label : both) {
      flops *= static_cast<double>(sizes[label]);
      if (output.contains(label) || std::ranges::any_of(terms, [&](const auto& t) { return t.contains(label); }))
        kept.insert(label);
    }
    terms[i] = kept;
    return kept == both ? flops : 2 * flops;
  }

  [[nodiscard]] double chosen_flops() const {
    std::vector<gs::detail::labels> lists(terms.size());
    std::ranges::transform(terms, lists.begin(), [](const auto& term) { return gs::detail::labels::from(term); });
    network rest = *this;
    double flops = 0;
    for (const auto& [i, j] : gs::detail::best_order(lists, output, sizes)) flops += rest.multiply(i, j);
    return flops;
  }

  /// By trying every order.
  [[nodiscard]] double fewest_flops() const {
    double fewest = terms.size() == 1 ? 0 : inf;
    for (std::size_t j = 1; j < terms.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        network rest = *this;
        const double first = rest.multiply(i, j);
        fewest = std::min(fewest, first + rest.fewest_flops());
      }
    }
    return fewest;
  }
};

TEST_CASE("a few tokens go through two matrices in turn, and the matrices are not multiplied first") {
  on_line(1, [](const line& mesh) {
    const auto ones = [&](int rows, int columns) {
      return gs::full<float, spec<whole, whole>>(mesh, {rows, columns}, 1);
    };
    const auto y = gs::einsum<"tm,mh,hn->tn">(ones(16, 512), ones(512, 2048), ones(2048, 512));
    CHECK(mesh.flops() == 2.0 * 2 * 16 * 512 * 2048);
    CHECK(values_of(y) == numbers(std::size_t{16} * 512, 512 * 2048));
  });
}

TEST_CASE("the order has the fewest FLOPs of all orders") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 40; ++trial) {
    std::vector<std::string> terms(3 + random() % 4);
    std::string output;
    for (const char label : std::string("abcdefgh")) {
      std::ranges::shuffle(terms, random);
      const std::size_t holders = 1 + random() % 3;
      for (std::size_t i = 0; i < holders; ++i) terms[i] += label;
      if (holders == 1 || random() % 4 == 0) output += label;
    }
    const std::string equation = gs::detail::joined(terms, ",") + "->" + output;
    CAPTURE(equation);
    network problem(equation);
    for (std::int64_t& size : problem.sizes.values) size = std::int64_t{1} << random() % 6;
    CHECK(problem.chosen_flops() == problem.fewest_flops());
  }
}

TEST_CASE("with many operands the order is as good as opt_einsum's greedy one") {
  std::ifstream file(fixture("greedy_orders.txt"));
  int cases = 0;
  for (std::string row; std::getline(file, row);) {
    std::istringstream fields(row);
    std::string equation;
    double greedy = 0;
    if (!(fields >> equation >> greedy)) continue;
    network problem(equation);
    for (char label = 'a'; fields >> problem.sizes[label];) label = label == 'z' ? 'A' : static_cast<char>(label + 1);
    CAPTURE(equation);
    CHECK(problem.chosen_flops() <= greedy);
    ++cases;
  }
  CHECK(cases == 24);
}

TEST_CASE("a whole dimension of size 1 stretches in an einsum") {
  on_lines([](const line& mesh) {
    using matrices = spec<whole, whole, whole>;
    const auto one = gs::from_global<matrices>(mesh, {1, 1, 2}, {1.0F, 2.0F});
    const auto two = gs::from_global<spec<x, whole, whole>>(mesh, {2, 2, 1}, {3.0F, 4.0F, 5.0F, 6.0F});
    CHECK(values_of(gs::einsum<"bij,bjk->bik">(one, two)) == numbers{11, 17});
    CHECK(values_of(gs::einsum<"bij,bjk->ik">(one, two)) == numbers{28});
    CHECK(values_of(gs::ring_einsum<"bij,bjk->bik", spec<whole, whole, x>>(gs::split<2, x>(one),
                                                                           gs::split<2, x>(two))) == numbers{11, 17});
    CHECK_ERROR(gs::einsum<"bij,bjk->bik">(gs::split<0, x>(one), two), shape, "'b' is 1 in operand 0", "whole");
    CHECK_ERROR(gs::einsum<"bii,bik->k">(one, two), shape, "'i' is 1");
  });
}

TEST_CASE("a stretched operand's gradient is summed over that dimension") {
  const std::array inputs{smooth({1, 3, 4}, 1), smooth({3, 4, 2}, 2)};
  check_gradients<spec<whole, b, whole>, spec<a, whole, whole>>(
      "a stretched batch", inputs, [](const auto& l, const auto& r) { return gs::einsum<"bij,bjk->bik">(l, r); });
  check_gradients<spec<whole, whole, a>, spec<a, whole, b>>(
      "an axis that would move to it", inputs,
      [](const auto& l, const auto& r) { return gs::einsum<"bij,bjk->bik", spec<a, b, whole>>(l, r); });
  check_gradients<spec<whole, whole>, spec<a, b>>(
      "a stretched sum", {smooth({3, 1}, 3), smooth({5, 2}, 4)},
      [](const auto& l, const auto& r) { return gs::einsum<"ij,jk->ik", spec<whole, whole>>(l, r); });
}

}  // namespace
}  // namespace test
