// Every part of the GEMM description, in random combinations, against three loops.

#include <gshard/backend/gemm.hpp>
#include <gshard/ops/impl/math_functors.hpp>

#include "support/kernel_sets.hpp"
#include "support/strided.hpp"

namespace test {
namespace {

using gs::detail::dtype;

/// Matrices of one shape, one after another, in either order and with gaps.
struct matrix_stack {
  gs::detail::matrix first;
  std::int64_t distance;
  typed_memory stored;

  matrix_stack(gs::detail::executor& space, dtype type, std::int64_t rows, std::int64_t columns, bool by_rows,
               std::int64_t count, chooser& pick, double step)
      : first{nullptr, type, rows, columns, by_rows ? columns + 1 : 1, by_rows ? 1 : rows + 2},
        distance((rows + 2) * (columns + 1)),
        stored(space, type, count * distance, pick, step) {
    first.data = stored.memory.get();
  }
};

struct gemm_case {
  dtype factor_type;
  std::array<dtype, 3> types;
  std::int64_t repeats;
  std::int64_t passes;
  bool packs;
  bool accumulates;
  int activation;  // none, ReLU, or the absolute value

  [[nodiscard]] gs::detail::gemm_epilogue epilogue() const {
    using namespace gs::detail;
    gemm_epilogue result;
    if (activation == 1) result = gemm_epilogue::applying<relu_op>(factor_type);
    if (activation == 2) result = gemm_epilogue::applying<abs_op>(factor_type);
    result.accumulate = accumulates;
    return result;
  }

  /// Changes the host's copy of c as the product should change its memory.
  void multiply_naively(std::vector<matrix_stack>& x) const {
    const std::array<gs::detail::matrix, 3> m{x[0].first, x[1].first, x[2].first};
    for (std::size_t i = 0; i < 2; ++i) {
      for (double& value : x[i].stored.values) value = rounded_to(factor_type, value);
    }
    each_position({repeats, m[2].rows, m[2].columns}, [&](const position& at) {
      double& result = x[2].stored[at[0] * x[2].distance + m[2].offset_of(at[1], at[2])];
      double sum = accumulates ? result : 0;
      for (std::int64_t nth = at[0] * passes; nth < (at[0] + 1) * passes; ++nth) {
        for (std::int64_t k = 0; k < m[0].columns; ++k) {
          sum += x[0].stored[nth * x[0].distance + m[0].offset_of(at[1], k)] *
                 x[1].stored[(packs ? 0 : nth) * x[1].distance + m[1].offset_of(k, at[2])];
        }
      }
      result = rounded_to(types[2], activation == 0 ? sum : std::max(sum, activation == 1 ? 0 : -sum));
    });
  }
};

gemm_case random_gemm_case(chooser& pick) {
  const auto one_of = [&](const std::vector<dtype>& types) {
    return types[static_cast<std::size_t>(pick.below(types.size()))];
  };
  const std::vector<dtype> sums_in_float{dtype::f32, dtype::bf16, dtype::f16};
  const std::vector<dtype> floats{dtype::f32, dtype::bf16, dtype::f16, dtype::f64};
  const std::vector<dtype> integers{dtype::i32, dtype::i8, dtype::u8};
  gemm_case c{one_of(floats),     {one_of(floats), one_of(floats), one_of(sums_in_float)},
              pick.from(1, 3),    pick.from(1, 2),
              pick.below(3) == 0, pick.below(2) == 0,
              pick.below(3)};
  if (c.factor_type == dtype::f64) c.types[2] = dtype::f64;
  if (c.packs) {  // a packed b counts as it is stored
    c.passes = 1;
    if (c.factor_type != dtype::f32 || c.types[1] == dtype::f64)
      c.types[1] = c.factor_type == dtype::f64 ? dtype::f32 : c.factor_type;
  }
  if (c.packs || pick.below(6) > 0) return c;
  c.factor_type = one_of(integers);
  c.types = {one_of(integers), one_of(integers), one_of(integers)};
  c.activation = 0;
  return c;
}

void check_random_gemm(gs::detail::executor& space, chooser& pick) {
  using namespace gs::detail;
  const gemm_case c = random_gemm_case(pick);
  // bfloat16 rounds multiples of 257, and a float holds their sums of products with small integers.
  const double step = is_floating(c.factor_type) && c.types[2] != dtype::f16 ? 257 : 1;
  const std::array by_rows{pick.below(2) == 0, pick.below(3) > 0, pick.below(3) > 0};
  const index_t groups = c.repeats * c.passes > 1 ? 1 : pick.from(1, 4);
  std::vector<std::vector<matrix_stack>> operands(static_cast<std::size_t>(groups));
  std::vector<matrix_product> products;
  std::vector<owned_matrix> packed;
  for (std::vector<matrix_stack>& x : operands) {
    const index_t n = pick.below(8) == 0 ? 528 + pick.below(2) : pick.below(2) == 0 ? 32 : pick.from(0, 20);
    const index_t m = pick.from(0, pick.below(2) == 0 || n > 32 ? 3 : 20);
    const index_t k = pick.below(3) == 0 ? 32 : pick.from(0, 18);
    x.emplace_back(space, c.types[0], m, k, by_rows[0], c.repeats * c.passes, pick, 1);
    x.emplace_back(space, c.types[1], k, n, by_rows[1], c.repeats * c.passes, pick, step);
    x.emplace_back(space, c.types[2], m, n, by_rows[2], c.repeats, pick, 1);
    if (c.packs) packed.push_back(packed_copy(space, x[1].first, gs::packing::exact, pick.below(4) == 0));
    products.push_back({x[0].first, c.packs ? packed.back().values : x[1].first, x[2].first});
  }
  gemm_problem problem{products, c.factor_type, c.epilogue()};
  const std::array distances{operands[0][0].distance, c.packs ? 0 : operands[0][1].distance, operands[0][2].distance};
  problem.batch.nest({c.repeats, {c.passes * distances[0], c.passes * distances[1], distances[2]}});
  problem.depth.nest({c.passes, {distances[0], distances[1]}});
  gemm(space, problem);
  for (std::vector<matrix_stack>& x : operands) {
    c.multiply_naively(x);
    CHECK(x[2].stored.read(space) == x[2].stored.values);
  }
}

TEST_CASE("GEMM takes a type for each matrix, groups, batches, a packed operand and an epilogue") {
  for (const bool as_on_a_cpu : {false, true}) {
    if (as_on_a_cpu && gs::detail::on_gpu) break;
    gs::detail::context alone(grid_of({1}), 0, {.workers = workers_or(3), .tiles_for_cache = as_on_a_cpu});
    for (unsigned seed = 0; seed < 250; ++seed) {
      INFO("seed ", seed, ", as on a CPU: ", as_on_a_cpu);
      chooser pick(seed);
      check_random_gemm(alone.space(), pick);
    }
  }
}

TEST_CASE("each instruction set multiplies alike") {
  with_each_kernel_set(2, [](gs::detail::executor& space) {
    for (unsigned seed = 1000; seed < 1080; ++seed) {
      INFO("seed ", seed);
      chooser pick(seed);
      check_random_gemm(space, pick);
    }
  });
}

TEST_CASE("a product that is long on any side is taken in blocks, which make up the whole") {
  gs::detail::context alone(grid_of({1}), 0, {.workers = workers_or(2)});
  gs::detail::executor& space = alone.space();
  chooser pick(0);
  for (const position& sizes : {position{800, 5, 3}, {9, 2300, 64}, {25, 3, 1100}, {2, 1200, 1030}}) {
    for (const bool packs : {false, true}) {
      const gemm_case c{dtype::f16, {dtype::f16, dtype::f16, packs ? dtype::f16 : dtype::f32}, 1, 1, packs, true, 1};
      std::vector<matrix_stack> x;
      x.emplace_back(space, c.types[0], sizes[0], sizes[1], false, 1, pick, 1);
      x.emplace_back(space, c.types[1], sizes[1], sizes[2], true, 1, pick, 1);
      x.emplace_back(space, c.types[2], sizes[0], sizes[2], true, 1, pick, 1);
      const auto right =
          packs ? packed_copy(space, x[1].first, gs::packing::exact) : gs::detail::owned_matrix{nullptr, x[1].first};
      gemm(space,
           {std::array{gs::detail::matrix_product{x[0].first, right.values, x[2].first}}, c.factor_type, c.epilogue()});
      c.multiply_naively(x);
      CHECK(x[2].stored.read(space) == x[2].stored.values);
    }
  }
}

}  // namespace
}  // namespace test
