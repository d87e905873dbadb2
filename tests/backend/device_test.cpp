// What must hold for a GPU, as far as the CPU can show it.

#include <gshard/backend/gpu/column_major.hpp>

#include "support/reference.hpp"

namespace test {
namespace {

TEST_CASE("a fixed-capacity layer sends every slot where reading the counts would wait for a GPU") {
  on_lines([](const line& mesh) {
    using by_groups = spec<x, whole, whole>;
    const auto key = gs::random::key(3);
    const auto tokens = gs::random::normal<float, by_groups>(mesh, {3, 40, 4}, key);
    const auto w = gs::random::normal<float, by_groups>(mesh, {4, 4, 4}, key);
    const auto route = gs::moe::top2{}(tokens, {.key = key});
    const auto rows = gs::relu(gs::moe::grouped_matmul(gs::moe::dispatch<x>(tokens, route), w));
    const auto y = gs::moe::combine(rows, route);
    if (gs::detail::host_reads_tensors) {
      CHECK(mesh.all_reduce(rows.offsets().back()) == gs::item(gs::sum(route.loads())));
    } else {
      CHECK(mesh.all_reduce(rows.offsets().back()) == route.capacity() * 3 * 4);
    }
    const auto hidden = gs::relu(gs::einsum<"GSM,EMH->GSEH", spec<x, whole, whole, whole>>(tokens, w));
    CHECK(distance(values_of(y), values_of(gs::einsum<"GSEC,GSEH->GSH">(route.combine_weights(), hidden))) < 1e-5);
  });
}

TEST_CASE("a product in any storage order is restated rightly for a column-major library") {
  using namespace gs::detail;
  const std::vector values{dense::random({3, 5}, 1), dense::random({5, 4}, 2)};
  for (unsigned order = 0; order < 8; ++order) {
    std::array<numbers, 3> memory{numbers(64), numbers(64), numbers(64)};
    const auto stored = [&](std::size_t which, index_t rows, index_t columns) {
      const bool by_rows = (order >> which & 1U) != 0;
      return gs::detail::matrix{reinterpret_cast<std::byte*>(memory.at(which).data()),
                                dtype::f64,
                                rows,
                                columns,
                                by_rows ? 7 : 1,
                                by_rows ? 1 : 7};
    };
    const auto filled = [&](std::size_t which) {
      const auto m = stored(which, values[which].shape[0], values[which].shape[1]);
      each_position(values[which].shape, [&](const position& at) {
        *m.at<double>(at[0], at[1]) = values[which].values[values[which].offset(at)];
      });
      return m;
    };
    const matrix_product task{filled(0), filled(1), stored(2, 3, 4)};
    const column_major_gemm g = column_major_gemm::of(task, {10, 20, 30});
    const auto element = [](const blas_operand& m, index_t i, index_t j) -> double& {
      return static_cast<double*>(m.data)[m.transposed ? j + i * m.leading : i + j * m.leading];
    };
    each_position({g.m, g.n, g.k}, [&](const position& at) {
      element(g.c, at[0], at[1]) += element(g.a, at[0], at[2]) * element(g.b, at[2], at[1]);
    });
    numbers result;
    each_position({3, 4}, [&](const position& at) { result.push_back(*task.c.at<double>(at[0], at[1])); });
    CHECK(result == naive_einsum({"ij", "jk"}, "ik", values).values);
    CHECK((!g.c.transposed && g.c.batch_stride == 30 && g.a.batch_stride == (g.a.data == task.a.data ? 10 : 20)));
  }
}

}  // namespace
}  // namespace test
