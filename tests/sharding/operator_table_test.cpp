// The rows of GShard's table of partitioned operators, from their plans and from the bytes that a rank receives.

#include "support/sweeps.hpp"

namespace test {
namespace {

template <class... Splits>
using floats_on_line = gs::sharded_tensor<float, line, spec<Splits...>>;

/// Requires the plan to be this one collective, and nothing else to have run.
template <std::size_t N>
void check_row(const line& mesh, const gs::plan<N>& plan, std::optional<gs::collective> kind, std::int64_t floats,
               const std::function<void()>& operation) {
  REQUIRE(plan.size() == (kind ? 1 : 0));
  const gs::traffic before = mesh.traffic();
  operation();
  const gs::traffic moved = mesh.traffic() - before;
  CHECK(moved.total().bytes == 4 * floats);
  if (kind) CHECK((plan[0] == *kind && moved[*kind].bytes == 4 * floats));
  if (!kind) CHECK(moved.total().calls == 0);
}

template <gs::detail::fixed_string Equation, class Out, class... Operands>
void check_einsum_row(std::optional<gs::collective> kind, std::int64_t floats, const Operands&... operands) {
  INFO(Equation.view());
  const line mesh = std::get<0>(std::tie(operands...)).mesh();
  check_row(mesh, gs::einsum_plan<Equation, Out, Operands...>, kind, floats,
            [&] { static_cast<void>(gs::einsum<Equation, Out>(operands...)); });
  if constexpr (gs::einsum_plan<Equation, Out, Operands...>.count(gs::collective::all_gather) == 1) {
    check_row(mesh, gs::ring_einsum_plan<Equation, Out, Operands...>, gs::collective::collective_permute, floats,
              [&] { static_cast<void>(gs::ring_einsum<Equation, Out>(operands...)); });
  }
}

// Each shard keeps its size as the D ranks grow, as in the paper.
TEST_CASE("the paper's table of operators") {
  using gs::collective;
  on_lines([](const line& mesh) {
    const std::int64_t d = mesh.size();
    constexpr std::int64_t n = 24;
    const auto vector = gs::zeros<float, spec<x>>(mesh, {n * d});
    const auto by_rows = gs::zeros<float, spec<x, whole>>(mesh, {n * d, n});
    const auto by_columns = gs::zeros<float, spec<whole, x>>(mesh, {n, n * d});
    check_einsum_row<"a,a->a", spec<x>>({}, 0, vector, vector);
    check_einsum_row<"ab,bc->ac", spec<x, whole>>({}, 0, by_rows, gs::zeros<float, spec<whole, whole>>(mesh, {n, n}));
    check_einsum_row<"ab->a", spec<x>>({}, 0, by_rows);
    // Under twice the result, however many ranks there are.
    check_einsum_row<"ab,bc->ac", spec<whole, whole>>(collective::all_reduce, 2 * n * n * (d - 1) / d, by_columns,
                                                      by_rows);
    check_einsum_row<"ab->b", spec<whole>>(collective::all_reduce, 2 * n * (d - 1) / d, by_rows);
    // A shard from each other rank.
    check_einsum_row<"ab,bc->ac", spec<x, whole>>(collective::all_gather, n * n * (d - 1),
                                                  gs::zeros<float, spec<x, whole>>(mesh, {n * d, n * d}), by_rows);
    check_einsum_row<"ab,bc->ac", spec<x, whole>>(collective::all_gather, n * n * (d - 1), by_rows, by_columns);
    // Under one shard. That its time grows as the root of D comes from the hops, in dry_run_test.cpp.
    check_einsum_row<"gsec,gsm->egcm", spec<x, whole, whole, whole>>(
        collective::all_to_all, n * 5 * (d - 1) / d,
        gs::zeros<float, spec<x, whole, whole, whole>>(mesh, {d, 3, d, n / d}),
        gs::zeros<float, spec<x, whole, whole>>(mesh, {d, 3, 5}));
    // A row from each neighbour.
    const auto image = gs::zeros<float, spec<whole, x, whole, whole>>(mesh, {1, n * d, 7, 2});
    const auto filters = gs::zeros<float, spec<whole, whole, whole, whole>>(mesh, {3, 3, 2, 4});
    const int neighbours = (mesh.rank() > 0 ? 1 : 0) + (mesh.rank() + 1 < d ? 1 : 0);
    check_row(mesh, gs::nn::window_plan<decltype(image)>, collective::collective_permute,
              std::int64_t{neighbours} * 7 * 2,
              [&] { static_cast<void>(gs::nn::convolution(image, filters, {.padding = 1})); });
    static_assert(gs::nn::window_plan<floats_on_line<x, whole, whole>>.empty());
  });
}

}  // namespace
}  // namespace test
