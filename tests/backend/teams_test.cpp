// Kernels that give each row a team, at widths on both sides of every step, against naive loops. CTest runs them again
// with teams of several threads where Kokkos has those.

#include <algorithm>
#include <cmath>
#include <gshard/backend/teams.hpp>
#include <numeric>

#include "support/gradients.hpp"
#include "support/moe_reference.hpp"

namespace test {
namespace {

using whole_rows = spec<whole, whole>;

constexpr std::array<std::int64_t, 9> team_widths{1, 2, 16, 17, 63, 100, 1031, 8300, 33000};

/// Calls check(two rows as a tensor, their values), and expects what it gives to be f(each row).
void check_rows(const std::function<numbers(const gs::sharded_tensor<double, line, whole_rows>&)>& got,
                const std::function<numbers(numbers)>& naive) {
  on_line(1, [&](const line& mesh) {
    for (const std::int64_t width : team_widths) {
      INFO("width ", width);
      dense rows = smooth({2, width}, static_cast<unsigned>(width));
      for (double& value : rows.values) value = std::round(40 * value) / 8;  // so that there are ties
      numbers expected;
      for (auto start = rows.values.begin(); start != rows.values.end(); start += width)
        std::ranges::copy(naive({start, start + width}), std::back_inserter(expected));
      dirty_pool(mesh);
      CHECK(distance(got(tensor_of<double, whole_rows>(mesh, rows)), expected) < 1e-12);
    }
  });
}

double total_of(const numbers& row) { return std::accumulate(row.begin(), row.end(), 0.0); }

numbers each_of(numbers row, const std::function<double(double)>& f) {
  std::ranges::transform(row, row.begin(), f);
  return row;
}

struct team_size_kernel {
  std::int64_t* out;

  GSHARD_FUNCTION void operator()(std::int64_t row, const gs::detail::row_team& team) const {
    const std::int64_t members = team.combined(gs::detail::add_op{}, std::int64_t{1});
    if (team.leads()) out[row] = members;
  }
};

TEST_CASE("a team has as many threads as the backend, or the test, asks for") {
  on_line(1, [](const line& mesh) {
    const auto sizes = gs::zeros<std::int64_t, spec<whole>>(mesh, {3});
    const gs::detail::array& memory = gs::detail::access::get("test", sizes);
    for_teams(memory.space(), 3, 4096, team_size_kernel{memory.values<std::int64_t>()});
    const double asked = gs::detail::number_setting("GSHARD_TEST_TEAM_SIZE", 1, 512).value_or(1);
    CHECK(values_of(sizes) == numbers(3, gs::detail::on_gpu ? 256 : asked));
  });
}

TEST_CASE("teams sum, and sum cumulatively in both directions") {
  check_rows([](const auto& t) { return values_of(gs::sum<1>(t)); },
             [](const numbers& row) { return numbers{total_of(row)}; });
  check_rows([](const auto& t) { return values_of(gs::cumsum<1>(gs::cast<std::int32_t>(t * 8))); },
             [](numbers row) {
               std::partial_sum(row.begin(), row.end(), row.begin());
               return each_of(row, [](double v) { return 8 * v; });
             });
  check_rows(
      [](const auto& t) {
        return values_of(gs::value_and_grad([&](const auto& w) { return gs::sum(gs::cumsum<1>(w) * t); }, t).gradients);
      },
      [](numbers row) {
        std::partial_sum(row.rbegin(), row.rend(), row.rbegin());
        return row;
      });
}

TEST_CASE("a team of one adds strictly in order, so a cumulative sum of probabilities never falls") {
  on_line(1, [](const line& mesh) {
    if (gs::detail::access::context_of(mesh)->space().team_size(9) > 1) return skip("it needs teams of one");
    numbers row{0.1, 0.2, 0.3, 0.4, 0.1, 0.1, 0.1, 0, 0};
    const numbers sums = values_of(gs::cumsum<0>(gs::from_global<spec<whole>>(mesh, {9}, row)));
    std::partial_sum(row.begin(), row.end(), row.begin());
    CHECK(sums == row);
  });
}

TEST_CASE("teams take softmax and its gradient") {
  const auto probabilities = [](const numbers& row) {
    const numbers weights = each_of(row, [](double v) { return std::exp(v); });
    return each_of(weights, [total = total_of(weights)](double w) { return w / total; });
  };
  check_rows([](const auto& t) { return values_of(gs::log_softmax(t + 1000)); },
             [&](const numbers& row) { return each_of(probabilities(row), [](double p) { return std::log(p); }); });
  check_rows(
      [](const auto& t) {
        return values_of(gs::value_and_grad([&](const auto& w) { return gs::sum(gs::softmax(w) * t); }, t).gradients);
      },
      [&](numbers row) {
        const numbers p = probabilities(row);
        const double mean = std::inner_product(p.begin(), p.end(), row.begin(), 0.0);
        for (std::size_t i = 0; i < row.size(); ++i) row[i] = p[i] * (row[i] - mean);
        return row;
      });
}

TEST_CASE("teams take a norm and its gradient") {
  const auto deviation = [](const numbers& row) {
    const auto count = static_cast<double>(row.size());
    const double mean = total_of(row) / count;
    return std::pair(
        mean, std::sqrt(total_of(each_of(row, [=](double v) { return (v - mean) * (v - mean); })) / count + 0.25));
  };
  const auto norm = [](const auto& t) {
    const auto ones = gs::full<double, spec<whole>>(t.mesh(), {t.shape()[1]}, 1);
    return gs::nn::layer_norm(t, ones, ones, 0.25);
  };
  check_rows([&](const auto& t) { return values_of(norm(t)); },
             [&](const numbers& row) {
               return each_of(row, [by = deviation(row)](double v) { return (v - by.first) / by.second + 1; });
             });
  // Of the sum of norm(w) · t at w = t, it is (t - mean) · epsilon / deviation³.
  check_rows(
      [&](const auto& t) {
        return values_of(gs::value_and_grad([&](const auto& w) { return gs::sum(norm(w) * t); }, t).gradients);
      },
      [&](const numbers& row) {
        return each_of(row, [by = deviation(row)](double v) { return (v - by.first) * 0.25 / std::pow(by.second, 3); });
      });
}

TEST_CASE("teams find the largest, and give a tie to the lower index") {
  for (const std::int64_t k : {1, 7, 150}) {
    const auto naive = [k](const numbers& row) {
      std::vector<std::pair<double, double>> order;
      for (const double value : row) order.emplace_back(-value, static_cast<double>(order.size()));
      std::ranges::sort(order);
      numbers indices;
      for (std::size_t i = 0; i < std::min(static_cast<std::size_t>(k), row.size()); ++i)
        indices.push_back(order[i].second);
      return indices;
    };
    check_rows([k](const auto& t) { return values_of(gs::largest(t, std::min(k, t.shape()[1])).indices); }, naive);
    check_rows(
        [k](const auto& t) {
          const auto best = gs::largest<0>(gs::transpose<1, 0>(t), std::min(k, t.shape()[1]));
          return values_of(gs::transpose<1, 0>(best.indices));
        },
        naive);
  }
}

TEST_CASE("teams route many tokens among many experts") {
  on_line(1, [](const line& mesh) {
    const dense logits = smooth({2, 300, 40}, 1, -3, 3);
    const auto given = tensor_of<double, spec<x, whole, whole>>(mesh, logits);
    const auto check = [&](const auto& route, naive_options options) {
      options.capacity = 12;
      const naive_routing expected = naive_route(logits, options);
      CHECK(distance(values_of(route.combine_weights()), expected.combine.values) < 1e-14);
      CHECK(values_of(route.loads()) == expected.loads);
      CHECK(values_of(route.dropped()) == numbers{expected.dropped});
    };
    naive_options options;
    options.k = 18;
    check(gs::moe::top_k{.k = 18, .capacity = 12}(given), options);
    options.sigmoid = true;
    options.groups = 2;
    check(gs::moe::grouped_sigmoid{.k = 18, .groups = 2, .capacity = 12}(given), options);
  });
}

}  // namespace
}  // namespace test
