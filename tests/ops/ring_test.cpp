#include <string>

#include "support/gradients.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

using ring_program = gs::detail::einsum_program<std::vector<gs::detail::labels>, std::vector<gs::detail::step>>;

/// The value, and then each operand's gradient of a weighted sum.
std::vector<numbers> einsum_and_gradients(const ring_program& planned, const std::vector<gs::detail::array>& given) {
  using namespace gs::detail;
  std::vector<variable> operands(given.begin(), given.end());
  leaves wanted;
  for (variable& operand : operands) wanted.push_back({"", &operand, false});
  std::vector<numbers> found;
  differentiate(wanted, [&] {
    std::vector<value_id> sources(operands.size());
    std::ranges::transform(operands, sources.begin(), source_of);
    const einsum_call call(planned);
    const variable y = record_einsum(run_einsum(call, given), call, given, sources);
    found.push_back(host_copy<double>("test", y));
    const variable all(reshard("test", y, layout::replicated(y.shape.size())), y.id);
    const auto flat = access::make<on_ab<whole>>(reshape_variable(all, layout::replicated(1), {product(y.shape)}));
    return access::get("test", gs::sum(flat * gs::iota<double, spec<whole>>(flat.mesh(), flat.shape())));
  });
  for (const variable& gradient : operands) found.push_back(host_copy<double>("test", gradient));
  return found;
}

TEST_CASE("a ring gives the naive product and the plain einsum's gradients, for random equations and layouts") {
  const std::vector<std::vector<std::string>> equations{
      {"ab", "bc", "ac"}, {"gab", "gbc", "gca"}, {"ab", "bc", "cd", "da"},
      {"ab", "ac", "a"},  {"aab", "bc", "ac"},   {"a", "b", "ab"},
      {"ab", "b"}};
  sweep(40, [&](const gs::detail::context_ptr& ranks, chooser& pick) {
    std::vector<std::string> terms = equations[static_cast<std::size_t>(pick.below(equations.size()))];
    const std::string output = terms.back();
    terms.pop_back();
    const position sizes = pick.shape(7, pick.below(10) == 0 ? 0 : 1, 6);
    std::vector<dense> values;
    for (const std::string& term : terms) {
      position shape;
      for (const char label : term) shape.push_back(sizes[static_cast<std::size_t>(label - 'a')]);
      values.push_back(pick.values(shape));
    }
    std::vector<gs::detail::layout> layouts(terms.size());
    ring_program gathered;
    ring_program looped;
    do {
      for (std::size_t i = 0; i < terms.size(); ++i) layouts[i] = pick.layout(terms[i].size());
      looped = gathered = gs::detail::plan_einsum<std::vector<gs::detail::labels>, std::vector<gs::detail::step>>(
          gs::detail::joined(terms, ",") + "->" + output, layouts, pick.layout(output.size()));
    } while (!make_ring(looped));
    std::vector<gs::detail::array> operands;
    operands.reserve(terms.size());
    for (std::size_t i = 0; i < terms.size(); ++i)
      operands.push_back(place(ranks, values[i], layouts[i], gs::detail::dtype::f64));
    const std::vector<numbers> found = einsum_and_gradients(looped, operands);
    CHECK(found.front() == naive_einsum(terms, output, values).values);
    CHECK(std::ranges::equal(found, einsum_and_gradients(gathered, operands)));
  });
}

TEST_CASE("a ring's gradients match finite differences") {
  const std::array inputs{smooth({5, 3}, 1), smooth({3, 7}, 2)};
  check_gradients<spec<a, whole>, spec<whole, a>>(
      "gather", inputs, [](const auto& p, const auto& q) { return gs::ring_einsum<"ab,bc->ac", spec<a, b>>(p, q); });
  check_gradients<spec<b, a>, spec<a, whole>>(
      "scatter", inputs, [](const auto& p, const auto& q) { return gs::ring_einsum<"ab,bc->ac", spec<b, a>>(p, q); });
}

TEST_CASE("a ring sums bfloat16 in float, and takes integers") {
  on_lines([](const line& mesh) {
    const auto addends = gs::from_global<spec<x>>(mesh, {4}, {256, 1, 1, 2});
    const auto narrow = gs::cast<gs::bfloat16>(addends);
    const auto ones = gs::full<gs::bfloat16, spec<whole, x>>(mesh, {4, 3}, 1);
    CHECK(values_of(gs::ring_einsum<"ab,a->b", spec<x>>(ones, narrow)) == numbers(3, 260));
    CHECK(values_of(gs::ring_einsum<"ab,a->b", spec<x>>(gs::split<0, x>(ones), narrow)) == numbers(3, 260));
    CHECK(values_of(gs::ring_einsum<"ab,a->b", spec<x>>(gs::cast<std::int32_t>(ones), addends)) == numbers(3, 260));
  });
}

/// Of a step with gradients, in which the tensor that goes round is far larger than the others.
template <class Left, class Right, class Out>
void check_never_whole(const gs::shape<2>& left, const gs::shape<2>& right, gs::collective replaced) {
  static constexpr std::int64_t whole_bytes = std::int64_t{4} * 256 * 256;
  using operands = std::pair<gs::sharded_tensor<float, line, Left>, gs::sharded_tensor<float, line, Right>>;
  constexpr auto plan =
      gs::ring_einsum_plan<"ab,bc->ac", Out, typename operands::first_type, typename operands::second_type>;
  static_assert(plan.size() == 1 && plan[0] == gs::collective::collective_permute);
  for (const bool ring : {false, true}) {
    on_line(8, [&](const line& mesh) {
      const auto total = [ring](const operands& p) {
        return gs::sum(ring ? gs::ring_einsum<"ab,bc->ac", Out>(p.first, p.second)
                            : gs::einsum<"ab,bc->ac", Out>(p.first, p.second));
      };
      const operands given{gs::zeros<float, Left>(mesh, left), gs::zeros<float, Right>(mesh, right)};
      static_cast<void>(total(given));
      CHECK(mesh.traffic()[ring ? gs::collective::collective_permute : replaced].bytes == whole_bytes / 8 * 7);
      static_cast<void>(gs::value_and_grad(total, given));
      CHECK((mesh.memory().peak_bytes < whole_bytes) == ring);
    });
  }
}

TEST_CASE("a ring moves the same bytes, but neither the tensor nor its gradient exists whole") {
  check_never_whole<spec<x, whole>, spec<whole, x>, spec<x, whole>>({8, 256}, {256, 256}, gs::collective::all_gather);
  check_never_whole<spec<x, whole>, spec<x, whole>, spec<x, whole>>({8, 256}, {256, 256}, gs::collective::all_gather);
  check_never_whole<spec<whole, x>, spec<x, whole>, spec<x, whole>>({256, 8}, {8, 256}, gs::collective::reduce_scatter);
}

}  // namespace
}  // namespace test
