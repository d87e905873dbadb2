// The planners' laws, over every layout of small meshes. Nothing here starts a rank.

#include <gshard/backend/loops.hpp>

#include <algorithm>

#include "support/reference.hpp"

namespace test {
namespace {

using namespace gs::detail;
using gs::collective;

using program = einsum_program<std::vector<labels>, std::vector<step>>;

program planned(std::string_view equation, const std::vector<layout>& operands, const std::optional<layout>& out) {
  return plan_einsum<std::vector<labels>, std::vector<step>>(equation, operands, out);
}

/// What each named collective may do to a layout.
bool is_what_it_says(const step& move) {
  const auto& [local, kind, crossed, from, to, operand] = move;
  if (local) return to.refines(from) && (from.partial & ~to.partial) == 0;
  if (kind == collective::all_reduce) return (crossed & ~from.partial) == 0 && to == from.without(crossed);
  if (kind == collective::reduce_scatter) {
    return (crossed & ~from.partial) == 0 && to.refines(from) && to.without(crossed) == from.without(crossed) &&
           (crossed & ~to.split_axes()) == 0;
  }
  if (kind == collective::all_gather)
    return from.refines(to) && to == from.without(crossed) && from.partial == to.partial;
  const layout rest = from.without(crossed);
  if (kind == collective::all_to_all) {
    return rest == to.without(crossed) && from.refines(rest) && to.refines(rest) && from.used_axes() == to.used_axes();
  }
  return kind == collective::exchange && from.partial == to.partial;
}

void check_reshard_plan(const layout& from, const layout& to) {
  INFO(describe(from, grid_of({2, 2, 2}).names), " -> ", describe(to, grid_of({2, 2, 2}).names));
  layout now = from;
  std::vector<collective> kinds;
  bool sound = true;
  for (const step& move : plan_reshard<3>(from, to)) {
    sound = sound && move.from == now && move.to != now && is_what_it_says(move);
    now = move.to;
    if (!move.local) kinds.push_back(move.kind);
  }
  const std::vector order{collective::reduce_scatter, collective::all_reduce, collective::all_to_all,
                          collective::all_gather, collective::exchange};
  const bool ordered =
      std::ranges::is_sorted(kinds, {}, [&](collective kind) { return std::ranges::find(order, kind); });
  const bool is_free = to.refines(from) && (from.partial & ~to.partial) == 0;
  CHECK((sound && ordered && now == to && kinds.empty() == is_free));
}

TEST_CASE("blocks are ceil(n / p), and several axes cut in turn") {
  const auto lengths = [](const grid& mesh, axis_list split, index_t size) {
    position found(static_cast<std::size_t>(mesh.size()));
    for (std::size_t rank = 0; rank < found.size(); ++rank)
      found[rank] = mesh.interval_of(static_cast<int>(rank), split, size).size;
    return found;
  };
  CHECK(lengths(grid_of({4}), in_mesh_order(0b1), 5) == position{2, 2, 1, 0});
  CHECK(lengths(grid_of({2, 2}), in_mesh_order(0b11), 5) == position{2, 1, 1, 1});
}

TEST_CASE("every layout's boxes are the elements that a naive count gives each rank") {
  for (const grid& mesh : {grid_of({2, 3, 2}), grid_of({1, 4, 3})}) {
    for (const layout& placed : all_layouts(2, 3)) {
      const dense whole_tensor{{5, 7}, {}};
      for (int rank = 0; rank < mesh.size(); ++rank) {
        const box part = mesh.box_of(rank, placed, {5, 7});
        std::vector<std::size_t> inside;
        each_position({part.shape[0], part.shape[1]}, [&](const position& at) {
          inside.push_back(whole_tensor.offset({part.offset[0] + at[0], part.offset[1] + at[1]}));
        });
        CHECK(inside == held_by(rank, mesh, placed, whole_tensor.shape));
      }
    }
  }
}

TEST_CASE("a reshard plan reaches its target by sound steps, reductions first, and is empty just when it can be") {
  CHECK(all_layouts(2, 2).size() == 18);
  for (int ndim = 0; ndim <= 3; ++ndim) {
    const std::vector<layout> layouts = all_layouts(ndim, 3);
    for (const layout& from : layouts) {
      for (const layout& to : layouts) check_reshard_plan(from, to);
    }
  }
}

/// Rule: an axis stays on the label that the result splits with it, if an operand does too; else where it is leftmost.
bool axes_are_at_home(const program& p, const std::vector<layout>& operands, const layout& out) {
  for (int axis = 0; axis < 2; ++axis) {
    std::string candidates;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].dim_of(axis) >= 0) candidates += p.terms[i][operands[i].dim_of(axis)];
    }
    if (candidates.empty()) continue;
    const char wanted = out.dim_of(axis) >= 0 ? p.output[out.dim_of(axis)] : '?';
    if (!has(p.where.splits[candidates.find(wanted) != std::string::npos ? wanted : candidates[0]].set(), axis))
      return false;
  }
  return true;
}

TEST_CASE("an einsum with an output spec takes every layout, and moves no operand that already fits") {
  const std::vector<layout> layouts = all_layouts(2, 2);
  for (const char* equation : {"ij,jk->ik", "ij,ij->ji", "ii,ij->ij"}) {
    for (const layout& left : layouts) {
      for (const layout& right : layouts) {
        const program inferred = planned(equation, {left, right}, std::nullopt);
        CHECK(inferred.steps.empty());
        for (const layout& out : layouts) {
          const program p = planned(equation, {left, right}, out);
          const bool moves_operand =
              std::ranges::any_of(p.steps, [](const step& s) { return !s.local && s.operand != the_result; });
          const bool communicates = count_collectives(p.steps) > 0;
          CHECK((p.valid() && p.result == out && std::ranges::all_of(p.steps, is_what_it_says) &&
                 axes_are_at_home(p, {left, right}, out) && moves_operand == !inferred.valid() &&
                 !(communicates && inferred.valid() && inferred.result == out)));
        }
      }
    }
  }
}

TEST_CASE("equations are parsed as NumPy parses them") {
  const auto output_of = [](std::string_view equation) {
    std::vector<labels> terms;
    labels output;
    const equation_fault fault = parse_equation(equation, terms, output);
    return fault == equation_fault::none ? joined(output, "") : text("fault ", static_cast<int>(fault));
  };
  CHECK(output_of(" ab , bc -> ca ") == "ca");
  CHECK(output_of("cb,bA") == "Ac");
  CHECK(output_of("aa").empty());
  CHECK(output_of(",a->a") == "a");
  for (const char* malformed : {"a->a->a", "a-a", "..a->a", "a1->a", "a->a,b"})
    CHECK(output_of(malformed) == "fault 1");
  CHECK(output_of("abcdefghi->a") == "fault 2");
  CHECK(output_of("abcde,fghij") == "fault 2");
  CHECK(output_of("ab->aa") == "fault 3");
  CHECK(output_of("ab->c") == "fault 4");
}

TEST_CASE("equal layouts are equal types") {
  struct c : gs::axis<"c"> {};
  static_assert(std::same_as<axes<a>, a> && std::same_as<axes<>, whole> && std::same_as<axes<whole, a, whole>, a>);
  static_assert(std::same_as<axes<axes<a, b>, c>, axes<a, axes<b, c>>> && !std::same_as<axes<a, b>, axes<b, a>>);
  static_assert(std::same_as<partial<spec<c>, b, a>, partial<partial<spec<c>, a>, b>>);
  static_assert(std::same_as<partial<spec<c>, axes<b, a>>, partial<spec<c>, a, b>>);
  static_assert(std::same_as<partial<spec<c>>, spec<c>> && std::same_as<partial<spec<c>, whole>, spec<c>>);
  using reversed = gs::mesh<c, b, a>;
  using tangled = partial<spec<whole, c>, a, b>;
  static_assert(std::same_as<spec_for<reversed, spec_layout<reversed, tangled>>, tangled>);
  CHECK(text(partial<spec<whole, axes<b, c>>, a>{}) == "partial<spec<whole, axes<b, c>>, a>");
  CHECK(text(spec<>{}) == "spec<>");
}

template <class Spec>
using matrix = gs::sharded_tensor<float, plane, Spec>;

template <class Left, class Right, class Out>
constexpr auto matmul_plan = gs::einsum_plan<"ij,jk->ik", Out, matrix<Left>, const matrix<Right>&>;

TEST_CASE("plans are constants that users can assert on and print") {
  using all = spec<whole, whole>;
  static_assert(matmul_plan<spec<a, whole>, all, spec<a, whole>>.empty());
  static_assert(matmul_plan<all, all, spec<a, b>>.empty());
  static_assert(matmul_plan<spec<whole, a>, spec<a, whole>, all>.count(collective::all_reduce) == 1);

  constexpr auto gathers_right = matmul_plan<spec<a, whole>, spec<whole, a>, spec<a, whole>>;
  static_assert(gathers_right.size() == 1 && gathers_right[0] == collective::all_gather &&
                gathers_right.operand(0) == 1);
  static_assert(matmul_plan<spec<a, whole>, spec<whole, a>, spec<whole, a>>.operand(0) == 0);
  static_assert(matmul_plan<spec<a, whole>, spec<whole, a>, all>.operand(0) == 1);

  constexpr auto both = matmul_plan<spec<whole, axes<a, b>>, spec<axes<a, b>, whole>, spec<b, whole>>;
  static_assert(both.size() == 2 && both.crosses<b>(0) && !both.crosses<a>(0) && both.operand(1) == -1);
  CHECK(text(both) ==
        "reduce_scatter over b of the result: partial<spec<whole, whole>, a, b> -> partial<spec<b, whole>, a>\n"
        "all_reduce over a of the result: partial<spec<b, whole>, a> -> spec<b, whole>");

  static_assert(gs::shard_plan<spec<whole, a>, matrix<spec<a, whole>>>[0] == collective::all_to_all);
  static_assert(gs::shard_plan<spec<whole, axes<a, b>>, matrix<spec<axes<a, b>, whole>>>.size() == 1);
  static_assert(gs::shard_plan<spec<b, a>, matrix<spec<a, b>>>[0] == collective::exchange);
  static_assert(gs::shard_plan<spec<b, whole>, matrix<spec<a, whole>>>[0] == collective::exchange);
  CHECK(text(gs::shard_plan<spec<a, b>, matrix<all>>) == "no communication");
}

TEST_CASE("offsets past 2^31 are exact") {
  const box part = grid_of({2}).box_of(1, {{in_mesh_order(0b1), axis_list{}}, 0}, {599188, 7168});
  CHECK(part.offset[0] == 299594);
  const strided_loops<1> elements({599188, 7168}, {row_major_strides({599188, 7168})});
  CHECK(elements.at(part.size())[0] == 2147489792);
  const float* nowhere = nullptr;
  const gs::local_view<const float, 2> shard(nowhere, to_range<2>(part));
  CHECK(shard.size() == 2147489792);
}

}  // namespace
}  // namespace test
