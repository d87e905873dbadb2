// Products that are cut at offsets on the device, against naive loops.

#include <gshard/backend/gpu/group_table.hpp>

#include "support/strided.hpp"

namespace test {
namespace {

using gs::detail::dtype;

/// One of the three products of experts, among whom some are idle. Its values are small, so its sums are exact.
struct cut_case {
  std::vector<std::int64_t> offsets{0};
  bool along_depth, transposes_b, accumulates;
  std::int64_t rows, columns, depth, stride;
  std::vector<typed_memory> memory;
  gs::detail::buffer device_offsets;
  std::array<gs::detail::matrix_product, 1> whole;

  cut_case(gs::detail::executor& space, chooser& pick, dtype type, dtype weights)
      : along_depth(pick.below(3) == 0),
        transposes_b(!along_depth && pick.below(2) == 0),
        accumulates(pick.below(2) == 0),
        rows(8 * pick.from(1, 3)),
        columns(8 * pick.from(1, 3)),
        depth(8 * pick.from(1, 2)) {
    const std::int64_t count = pick.from(1, 6);
    for (std::int64_t i = 0; i < count; ++i) offsets.push_back(offsets.back() + pick.below(2) * pick.from(1, 5));
    offsets.back() += 2;
    (along_depth ? depth : rows) = offsets.back();
    stride = (along_depth ? rows : depth) * columns + 8;
    memory.emplace_back(space, type, rows * depth, pick);
    memory.emplace_back(space, along_depth ? type : weights, along_depth ? depth * columns : count * stride, pick);
    memory.emplace_back(space, type, along_depth ? count * stride : rows * columns, pick);
    const auto stored = [&](std::size_t which, std::int64_t height, std::int64_t width, bool is_transposed) {
      const auto dense = [&](std::int64_t m, std::int64_t n) {
        return gs::detail::matrix::dense(memory[which].memory.get(), memory[which].type, m, n);
      };
      return is_transposed ? dense(width, height).transposed() : dense(height, width);
    };
    whole[0] = {stored(0, rows, depth, along_depth), stored(1, depth, columns, transposes_b),
                stored(2, rows, columns, false)};
    device_offsets = space.upload<std::int64_t>("test", offsets);
  }

  [[nodiscard]] gs::detail::gemm_problem problem() const {
    return {.group = whole,
            .factor_type = memory[0].type,
            .epilogue = {.accumulate = accumulates},
            .cuts = {gs::detail::as<std::int64_t>(device_offsets.get()), std::ssize(offsets) - 1, stride, along_depth}};
  }

  /// Into the host's copy of c.
  void multiply_naively() {
    const gs::detail::matrix_product& p = whole[0];
    for (std::int64_t part = 0; part + 1 < std::ssize(offsets); ++part) {
      const auto is_in_part = [&](std::int64_t i) {
        return i >= offsets[static_cast<std::size_t>(part)] && i < offsets[static_cast<std::size_t>(part + 1)];
      };
      each_position({rows, columns}, [&](const position& at) {
        if (!along_depth && !is_in_part(at[0])) return;
        double& result = memory[2][p.c.offset_of(at[0], at[1]) + (along_depth ? part * stride : 0)];
        if (!accumulates) result = 0;
        for (std::int64_t k = 0; k < depth; ++k) {
          if (along_depth && !is_in_part(k)) continue;
          result += memory[0][p.a.offset_of(at[0], k)] *
                    memory[1][p.b.offset_of(k, at[1]) + (along_depth ? 0 : part * stride)];
        }
        result = rounded_to(memory[2].type, result);
      });
    }
  }
};

void for_cut_cases(bool mixes_types, const std::function<void(gs::detail::executor&, cut_case&)>& multiply) {
  gs::detail::context alone(grid_of({1}), 0, {.workers = workers_or(2)});
  for (unsigned seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    chooser pick(seed);
    const dtype type = seed % 2 == 0 ? dtype::bf16 : dtype::f16;
    cut_case c(alone.space(), pick, type, mixes_types && seed % 3 == 0 ? dtype::f32 : type);
    multiply(alone.space(), c);
    c.multiply_naively();
    CHECK(c.memory[2].read(alone.space()) == c.memory[2].values);
  }
}

TEST_CASE("GEMM cuts rows or depth at offsets that it reads on the device") {
  if (gs::detail::on_gpu) {
    gs::detail::context alone(grid_of({1}), 0, {});
    if (!reads_sizes_on_device(alone.space(), dtype::bf16)) return skip("it needs CUTLASS");
  }
  for_cut_cases(true, [](gs::detail::executor& space, const cut_case& c) {
    REQUIRE(takes_cuts(c.problem()));
    gemm(space, c.problem());
  });
}

TEST_CASE("the table that CUTLASS reads describes the same products, each with a depth and aligned rows") {
  for_cut_cases(false, [](gs::detail::executor& space, const cut_case& c) {
    using namespace gs::detail;
    REQUIRE(suits_group_table(c.problem()));
    const group_table table(space, c.problem());
    const grouped_product& p = table.product();
    const auto entry = [&]<class T>(const T* array, int at) {
      T value{};
      space.to_host(static_cast<void*>(&value), reinterpret_cast<const std::byte*>(array + at), sizeof(T));
      return value;
    };
    const dtype type = p.is_bfloat16 ? dtype::bf16 : dtype::f16;
    for (int part = 0; part < p.count; ++part) {
      const auto matrix_at = [&](std::size_t m, int height, int width) {
        const std::int64_t leading = entry(p.leading.at(m), part);
        auto* const start = static_cast<std::byte*>(entry(p.addresses.at(m), part));
        CHECK((reinterpret_cast<std::uintptr_t>(start) % 16 == 0 && leading % 8 == 0));
        const bool by_rows = m == 2 || p.is_row_major.at(m);
        return gs::detail::matrix{marked(start),
                                  type,
                                  entry(p.sizes, 3 * part + height),
                                  entry(p.sizes, 3 * part + width),
                                  by_rows ? leading : 1,
                                  by_rows ? 1 : leading};
      };
      const std::array one{matrix_product{matrix_at(0, 0, 2), matrix_at(1, 2, 1), matrix_at(2, 0, 1)}};
      CHECK(one[0].a.columns > 0);
      gemm(space, {one, type, {.accumulate = p.accumulate}});
    }
  });
}

}  // namespace
}  // namespace test
