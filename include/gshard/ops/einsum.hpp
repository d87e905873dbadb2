#pragma once

#include <array>
#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include "gshard/core/tensor.hpp"
#include "gshard/sharding/einsum_planner.hpp"

namespace gshard {

namespace detail {

/// An einsum_program, whatever its containers.
struct einsum_call {
  std::span<const labels> terms;
  const labels* output;
  const placement* where;
  std::span<const step> steps;
  std::shared_ptr<const void> owner;  // of a program that was made at run time

  einsum_call(std::span<const labels> inputs, const labels& result, const placement& placed)
      : terms(inputs), output(&result), where(&placed) {}

  template <class Terms, class Steps>
  explicit einsum_call(const einsum_program<Terms, Steps>& program)
      : terms(program.terms), output(&program.output), where(&program.where), steps(program.steps) {}

  /// Null if there is none.
  [[nodiscard]] const step* ring() const;

  [[nodiscard]] std::span<const step> steps_of(int operand) const;
};

/// In place of an output spec: infer it.
struct inferred {};

template <class Mesh, class Out>
constexpr std::optional<layout> wanted_layout() {
  if constexpr (std::same_as<Out, inferred>) {
    return std::nullopt;
  } else {
    return spec_layout<Mesh, Out>;
  }
}

template <fixed_string Equation, class Out, class First, class... More>
struct typed_einsum {
  static constexpr int most_steps =
      (static_cast<int>(sizeof...(More)) + 2) * max_reshard_steps(static_cast<int>(names_of<mesh_of<First>>.size()));
  static constexpr auto program = plan_einsum<fixed_vector<labels, static_cast<int>(count_operands(Equation.view()))>,
                                              fixed_vector<step, std::same_as<Out, inferred> ? 0 : most_steps>>(
      Equation.view(), std::array{layout_of<First>, layout_of<More>...}, wanted_layout<mesh_of<First>, Out>());

  static constexpr bool one_mesh = same_mesh<First, More...>;
  static constexpr bool one_element = same_element<First, More...>;
  static constexpr bool numbers = !std::same_as<element_of<First>, bool>;
  static constexpr bool valid = program.valid() && one_mesh && one_element && numbers;
};

template <class Einsum>
struct typed_ring_einsum : Einsum {
  static constexpr auto program = [] {
    auto looped = Einsum::program;
    make_ring(looped);
    return looped;
  }();
};

template <class Einsum>
constexpr auto check_einsum() {
  constexpr bool one_mesh = Einsum::one_mesh;
  constexpr bool one_element = Einsum::one_element;
  constexpr equation_fault syntax = Einsum::program.syntax;
  constexpr operand_fault mismatch = Einsum::program.mismatch;
  constexpr conflict clash = one_mesh ? Einsum::program.where.clash : conflict::none;

  static_assert(one_mesh, "einsum: the operands are on different meshes; make them on one");
  static_assert(one_element, "einsum: the element types differ, and tensors never promote; cast an operand");
  static_assert(Einsum::numbers || !one_element, "einsum: bool is not a number; cast the operands");
  static_assert(syntax != equation_fault::bad_character,
                "einsum: the equation is malformed; use only letters, commas, one arrow and at most one ellipsis in a "
                "term, as in ...b,bc->...c");
  static_assert(syntax != equation_fault::too_many_dims, "einsum: a term has more than 8 labels; merge some");
  static_assert(syntax != equation_fault::repeated_output, "einsum: the output repeats a label; name each once");
  static_assert(syntax != equation_fault::unknown_output,
                "einsum: an output label is in no operand; check the equation's letters and their case");
  static_assert(mismatch != operand_fault::count,
                "einsum: the equation and the call differ in their number of operands; give one term per operand");
  static_assert(mismatch != operand_fault::operand_dims,
                "einsum: a term and its operand differ in their number of dimensions; give one label per dimension");
  static_assert(mismatch != operand_fault::output_dims,
                "einsum: the output spec and the equation differ in their number of dimensions; give one entry per "
                "output label");
  static_assert(clash != conflict::splits_differ,
                "einsum: the operands split one label by different axes; give an output spec to plan the "
                "communication, or shard an operand");
  static_assert(clash != conflict::axis_on_two_labels,
                "einsum: one axis splits two different labels; give an output spec to plan the communication, or "
                "shard an operand");
  static_assert(clash != conflict::partial_not_alone,
                "einsum: an operand is partial over an axis that another is not replicated over; give an output spec "
                "to plan the communication, or all_reduce it");
  return Einsum::valid;
}

constexpr bool has_ring(std::span<const step> steps) {
  bool found = false;
  for (const step& move : steps) found = found || move.is_ring();
  return found;
}

template <class Einsum>
constexpr auto check_ring() {
  constexpr bool loops = has_ring(Einsum::program.steps);
  static_assert(
      loops || !Einsum::valid,
      "ring_einsum: its plan neither gathers an operand nor starts on the result with a reduce-scatter; use einsum");
  return loops;
}

template <fixed_string Equation, class Out, bool Ring, class... Operands>
constexpr auto make_einsum_plan() {
  using unlooped = typed_einsum<Equation, Out, std::remove_cvref_t<Operands>...>;
  using typed = std::conditional_t<Ring, typed_ring_einsum<unlooped>, unlooped>;
  check_einsum<unlooped>();
  if constexpr (Ring) check_ring<typed>();
  return plan<count_collectives(typed::program.steps)>(typed::program.steps,
                                                       names_of<mesh_of<nth_type<0, Operands...>>>);
}

/// With a gradient, and with whole dimensions of size 1 stretched. The result has the first operand's type.
variable einsum_variable(const einsum_call& program, std::span<const variable> operands);

template <class Einsum, class First, class... More>
auto apply_einsum(const char* operation, const First& first, const More&... more) {
  using T = element_of<First>;
  if constexpr (check_einsum<Einsum>()) {
    const std::array<variable, 1 + sizeof...(More)> operands{access::weights(operation, first),
                                                             access::weights(operation, more)...};
    const operation_span span(operands.front(), operation);
    return access::make<tensor_for<T, mesh_of<First>, Einsum::program.result>>(
        einsum_variable(einsum_call(Einsum::program), operands));
  } else {
    return tensor_for<T, mesh_of<First>, layout::replicated(Einsum::program.output.size())>{};
  }
}

array run_einsum(const einsum_call& program, std::span<const array> operands);

/// Gives a result its gradient rule. What `program` refers to must outlive the tape.
variable record_einsum(array result, const einsum_call& program, std::span<const array> operands,
                       std::span<const value_id> sources);

}  // namespace detail

/// The collectives of `einsum<Equation, Out>` on operands of these types.
template <detail::fixed_string Equation, class Out, tensor... Operands>
inline constexpr auto einsum_plan = detail::make_einsum_plan<Equation, Out, false, Operands...>();

/// Those of `ring_einsum`, whose loop is one collective_permute.
template <detail::fixed_string Equation, class Out, tensor... Operands>
inline constexpr auto ring_einsum_plan = detail::make_einsum_plan<Equation, Out, true, Operands...>();

/// With no `Out` it never communicates: the result's spec is inferred, and contracting a split label gives a partial.
/// With `Out` it takes any layouts, and runs the collectives that `einsum_plan` lists. Throws if a label's sizes
/// differ, except that a whole dimension of size 1 stretches. "..." stands for an operand's other dimensions, which
/// broadcast, and are summed if the output leaves it out.
template <detail::fixed_string Equation, class Out = detail::inferred, tensor First, tensor... More>
[[nodiscard]] auto einsum(const First& first, const More&... more) {
  return detail::apply_einsum<detail::typed_einsum<Equation, Out, First, More...>>("einsum", first, more...);
}

/// `einsum<Equation, Out>`, with one collective as a loop of permutes that overlaps the products: the all-gather of the
/// rightmost operand that has one, or else the result's reduce-scatter. That tensor never exists whole.
template <detail::fixed_string Equation, class Out, tensor First, tensor... More>
[[nodiscard]] auto ring_einsum(const First& first, const More&... more) {
  using typed = detail::typed_ring_einsum<detail::typed_einsum<Equation, Out, First, More...>>;
  detail::check_ring<typed>();
  return detail::apply_einsum<typed>("ring_einsum", first, more...);
}

}  // namespace gshard
