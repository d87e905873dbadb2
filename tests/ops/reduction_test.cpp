#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/reference.hpp"

namespace test {
namespace {

/// Applies a function to each row along the middle of three dimensions.
numbers along_middle(const dense& in, std::int64_t length, const std::function<numbers(const numbers&)>& function) {
  dense out = dense::random({in.shape[0], length, in.shape[2]}, 0);
  each_position({in.shape[0], in.shape[2]}, [&](const position& at) {
    numbers row;
    each_position({in.shape[1]}, [&](const position& i) { row.push_back(in.values[in.offset({at[0], i[0], at[1]})]); });
    row = function(row);
    for (std::int64_t i = 0; i < length; ++i)
      out.values[out.offset({at[0], i, at[1]})] = row[static_cast<std::size_t>(i)];
  });
  return out.values;
}

/// The middle dimension split and not, with rows that are contiguous and rows that are not.
template <class Check>
void on_rows(Check check) {
  on_planes([&](const plane& mesh) {
    dirty_pool(mesh);
    for (const position& shape : {position{3, 5, 19}, {2, 37, 1}}) {
      const dense value = dense::random(shape, 4);
      check(value, tensor_of<double, spec<whole, axes<b, a>, whole>>(mesh, value));
      check(value, tensor_of<double, spec<a, whole, b>>(mesh, value));
    }
  });
}

TEST_CASE("sums and means over a split dimension are partials") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    const std::vector value{dense::random({5, 2, 3}, 1)};
    const auto t = tensor_of<float, spec<a, whole, b>>(mesh, value[0]);
    const auto ends = gs::sum<0, -1>(t);
    const auto middle = gs::mean<1>(t);
    const auto again = gs::sum<1>(gs::sum<0>(t));
    static_assert(has_spec<decltype(ends), partial<spec<whole>, a, b>> && has_spec<decltype(middle), spec<a, b>>);
    static_assert(has_spec<decltype(gs::sum(ends)), spec<>>);
    static_assert(has_spec<decltype(gs::mean(t)), spec<>>);
    CHECK(mesh.traffic().total().calls == 0);
    CHECK(values_of(ends) == naive_einsum({"ijk"}, "j", value).values);
    CHECK(values_of(again) == values_of(ends));
    CHECK(values_of(middle * 2) == naive_einsum({"ijk"}, "ik", value).values);
    CHECK(local_values(gs::sum(ends)) == naive_einsum({"ijk"}, "", value).values);
    CHECK(values_of(gs::sum(gs::cast<std::int32_t>(t))) == values_of(gs::sum(t)));
    CHECK(values_of(gs::sum<0>(gs::zeros<float, spec<a, b>>(mesh, {0, 2}))) == numbers{0, 0});
  });
}

TEST_CASE("pitfall: a mean weighs shards by their size") {
  on_line(2, [](const line& mesh) {
    CHECK(gs::item(gs::mean(gs::iota<float, spec<x, whole>>(mesh, {3, 4}))) == 5.5F);
    CHECK(gs::item(gs::mean(gs::iota<float, spec<x, whole>>(mesh, {1, 4}))) == 1.5F);
    CHECK(distance(values_of(gs::mean<0>(gs::iota<double, spec<x, whole>>(mesh, {3, 4}))), {4, 5, 6, 7}) < 1e-15);
  });
}

TEST_CASE("long sums keep their precision") {
  on_line(2, [](const line& mesh) {
    const auto tenths = gs::full<float, spec<x, whole>>(mesh, {1 << 20, 2}, 0.1);
    CHECK(distance(values_of(gs::mean(tenths) * 10), {1}) < 1e-5);
    CHECK(distance(values_of(gs::mean<0>(tenths) * 10), {1, 1}) < 1e-5);
    CHECK(distance({values_of(gs::cumsum<0>(tenths)).back()}, {104857.6}) < 1e-5);
    CHECK(values_of(gs::sum(gs::full<gs::bfloat16, spec<x>>(mesh, {1032}, 1))) == numbers{1032});
  });
}

TEST_CASE("cumsum runs across shards") {
  on_rows([](const dense& value, const auto& t) {
    CHECK(values_of(gs::cumsum<1>(t)) == along_middle(value, value.shape[1], [](numbers row) {
            std::partial_sum(row.begin(), row.end(), row.begin());
            return row;
          }));
  });
  on_line(2, [](const line& mesh) {
    CHECK(values_of(gs::cumsum<0>(gs::full<gs::bfloat16, spec<x>>(mesh, {1032}, 1))).back() == 1032);
    CHECK(values_of(gs::cumsum<0>(tensor_of<std::int32_t, partial<spec<whole>, x>>(mesh, {{3}, {1, 2, 3}}))) ==
          numbers{1, 3, 6});
  });
}

TEST_CASE("softmax and its relatives give the global answer") {
  const auto log_total = [](const numbers& row) {
    return numbers{std::log(
        std::transform_reduce(row.begin(), row.end(), 0.0, std::plus{}, [](double v) { return std::exp(v); }))};
  };
  on_rows([&](const dense& value, const auto& t) {
    const numbers expected = along_middle(value, value.shape[1], [&](numbers row) {
      const double total = log_total(row)[0];
      for (double& v : row) v -= total;
      return row;
    });
    CHECK(distance(values_of(gs::log_softmax<1>(t + 1000)), expected) < 1e-14);
    CHECK(distance(values_of(gs::log(gs::softmax<1>(t - 1000))), expected) < 1e-14);
    CHECK(distance(values_of(gs::logsumexp<1>(t)), along_middle(value, 1, log_total)) < 1e-14);
  });
  on_lines([](const line& mesh) {
    const auto t = gs::cast<float>(
        gs::from_global<spec<whole, x>>(mesh, {3, 3}, numbers{5, -inf, 5, -inf, -inf, -inf, 1, 2, nan}));
    CHECK(distance(values_of(gs::softmax(t)), {0.5, 0, 0.5, nan, nan, nan, nan, nan, nan}) == 0);
    CHECK(distance(values_of(gs::logsumexp<-1>(t)), {5 + std::log(2), -inf, nan}) < 1e-6);
    CHECK(values_of(gs::softmax(gs::zeros<gs::bfloat16, spec<x>>(mesh, {1024}))) == numbers(1024, 1.0 / 1024));
  });
}

TEST_CASE("max, argmax and largest give the global answer, and the lowest index wins") {
  const auto order = [](const numbers& row) {
    numbers indices(row.size());
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::sort(indices, {}, [&](double i) { return std::pair(-row[static_cast<std::size_t>(i)], i); });
    return indices;
  };
  const auto descending = [](numbers row) {
    std::ranges::sort(row, std::greater{});
    return row;
  };
  on_rows([&](const dense& value, const auto& t) {
    CHECK(values_of(gs::max<1>(t)) == along_middle(value, 1, descending));
    CHECK(values_of(gs::argmax<1>(t)) == along_middle(value, 1, order));
    for (const std::int64_t k : position{0, 2, value.shape[1]}) {
      const auto [values, indices] = gs::largest<1>(t, k);
      CHECK(values_of(values) == along_middle(value, k, descending));
      CHECK(values_of(indices) == along_middle(value, k, order));
    }
    CHECK_ERROR(gs::largest<1>(t, 40), shape, "largest: cannot take 40 from dimension 1");
  });
}

TEST_CASE("pitfall: ties are stable, among NaNs too") {
  on_lines([](const line& mesh) {
    const numbers rows{1, 2, 2, 2, 0, 0, 0, 0, nan, nan, nan, nan, inf, -inf, nan, 0, -inf, -inf, -inf, -inf};
    const auto t = gs::from_global<spec<whole, x>>(mesh, {5, 4}, rows);
    CHECK(values_of(gs::largest(t, 2).indices) == numbers{1, 2, 0, 1, 0, 1, 2, 0, 0, 1});
    static_assert(has_spec<decltype(gs::max<1>(t)), spec<whole>>);
    CHECK_ERROR(gs::max<0>(gs::zeros<float, spec<x>>(mesh, {0})), shape, "max: cannot take 1");
  });
}

TEST_CASE("one_hot may split its classes, and gives zeros for a negative index") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    const auto indices = gs::from_global<spec<a>>(mesh, {4}, std::array{2, -1, 0, -7});
    const numbers expected{0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0};
    static_assert(has_spec<decltype(gs::one_hot<float, b>(indices, 3)), spec<a, b>>);
    CHECK(values_of(gs::one_hot<gs::bfloat16, b>(indices, 3)) == expected);
    CHECK(values_of(gs::one_hot<bool>(indices, 3)) == expected);
  });
}

}  // namespace
}  // namespace test
