#pragma once

// A user's operation: its struct, turned into the signature and the kernels that `run_operation` takes.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/ops/operation.hpp"
#include "gshard/ops/optional_members.hpp"

namespace gshard {

/// The name of an operation, for traces and errors, and its terms in einsum's notation, such as "...[n],[n]->...[n]".
/// A label in square brackets must be whole, and the others may be split. An output that lacks a label is a sum over
/// it. `Outputs` are the outputs' element types, which by default, or as `void`, are the first input's.
template <detail::fixed_string Name, detail::fixed_string Terms, class... Outputs>
struct signature {
  // nvcc cannot deduce the strings in a partial specialisation.
  static constexpr auto gshard_name = Name;
  static constexpr auto gshard_terms = Terms;
  using gshard_outputs = detail::type_list<Outputs...>;
};

/// The size of each label of a signature.
class operation_sizes {
 public:
  /// '.' gives the product of the dimensions that the ellipsis covers. Throws for a label whose size is not known.
  [[nodiscard]] std::int64_t operator[](char label) const;

 private:
  friend struct detail::access;

  operation_sizes(const char* operation, const detail::by_label<std::int64_t>& sizes, detail::label_set known)
      : operation_(operation), sizes_(sizes), known_(known) {}

  const char* operation_;
  detail::by_label<std::int64_t> sizes_;
  detail::label_set known_;
};

/// What a kernel does on one rank, for traces and dry runs.
struct operation_cost {
  double flops = 0;
  /// Read and written. By default, each input and output counts once.
  std::optional<double> bytes = std::nullopt;
};

namespace detail {

/// Of these terms' labels.
operation_sizes sizes_of_terms(const char* operation, std::span<const labels> terms, const by_label<index_t>& sizes);

/// On this rank.
operation_sizes local_sizes(const kernel_call& call);

/// An array's part on this rank, with the dimensions of the term's ellipsis as one.
box folded_box(const array& x, const labels& term);

/// Gives storage to the outputs, or to the floating-point inputs' gradients. Then it counts the cost in place of what
/// the kernel starts, and calls that unless this is a dry run.
void run_users_kernel(const kernel_call& call, operation_cost cost, bool needs_zeros,
                      function_ref<void(const execution_space&)> kernel);

template <class Op, class Outputs = typename Op::signature::gshard_outputs>
struct declared;

template <class Op, class... Outputs>
struct declared<Op, type_list<Outputs...>> {
  static constexpr auto name = Op::signature::gshard_name;

  static constexpr std::optional<operation_signature> parsed() {
    operation_signature found;
    if (!parse_signature(Op::signature::gshard_terms.view(), found)) return std::nullopt;
    if constexpr (requires { Op::linear_in; }) {
      for (const int input : Op::linear_in) found.linear |= only(input);
    }
    return found;
  }

  static constexpr bool is_sound = parsed().has_value();
  static constexpr operation_signature terms = parsed().value_or(operation_signature{});
  static constexpr bool types_each = sizeof...(Outputs) == 0 || sizeof...(Outputs) == terms.outputs.size();

  template <std::size_t O>
  using given = nth_type<std::min(O, sizeof...(Outputs)), Outputs..., void>;
  template <std::size_t O, class First>
  using output = std::conditional_t<std::is_void_v<given<O>>, element_of<First>, given<O>>;
};

template <class T, int Length>
local_view<T, static_cast<std::size_t>(Length)> view_for_kernel(const array& x, const labels& term) {
  return {x.values<T>(), to_range<static_cast<std::size_t>(Length)>(folded_box(x, term))};
}

template <class... Outputs>
auto only_or_all(std::tuple<Outputs...> outputs) {
  if constexpr (sizeof...(Outputs) == 1) {
    return std::get<0>(std::move(outputs));
  } else {
    return outputs;
  }
}

template <class Op>
concept names_gradient = !requires { &beside_optional_members<Op>::gradient; };
template <class Op>
concept names_cost = !requires { &beside_optional_members<Op>::cost; };

template <class Op, class Inputs, class Positions, class OutputPositions>
struct users_operation;

template <class Op, class... Xs, std::size_t... I, std::size_t... O>
struct users_operation<Op, type_list<Xs...>, std::index_sequence<I...>, std::index_sequence<O...>> {
  using form = declared<Op>;
  static constexpr operation_rule rule = rule_for<Xs...>(form::terms);
  static constexpr bool needs_zeros = !requires { requires Op::writes_every_element; };

  template <std::size_t N>
  using input = element_of<nth_type<N, Xs...>>;
  template <std::size_t N>
  using output = typename form::template output<N, nth_type<0, Xs...>>;
  template <std::size_t N>
  using result = rebound<leader<Xs...>, output<N>, rule.output(static_cast<int>(N))>;

  template <class T, std::size_t N>
  static auto input_view(std::span<const array> all) {
    return view_for_kernel<T, form::terms.inputs[N].size()>(all[N], form::terms.inputs[N]);
  }
  template <class T, std::size_t N>
  static auto output_view(std::span<const array> all) {
    return view_for_kernel<T, form::terms.outputs[N].size()>(all[N], form::terms.outputs[N]);
  }
  template <class T, class View>
  static auto if_floating([[maybe_unused]] const View& view) {
    if constexpr (floating_element<T>) {
      return std::tuple(view);
    } else {
      return std::tuple();
    }
  }

  static operation_cost cost_of([[maybe_unused]] const Op& op, [[maybe_unused]] const kernel_call& call) {
    if constexpr (names_cost<Op>) {
      return op.cost(local_sizes(call));
    } else {
      return {};
    }
  }

  static void forward(const Op& op, const kernel_call& call) {
    ((call.results[O].type = dtype_of<output<O>>), ...);
    run_users_kernel(call, cost_of(op, call), needs_zeros, [&](const execution_space& space) {
      op(space, output_view<output<O>, O>(call.results)..., input_view<const input<I>, I>(call.inputs)...);
    });
  }

  static auto gradient_arguments(const execution_space& space, const kernel_call& call) {
    return std::tuple_cat(std::tuple(space), if_floating<input<I>>(input_view<input<I>, I>(call.results))...,
                          if_floating<output<O>>(output_view<const output<O>, O>(call.incoming))...,
                          std::tuple(input_view<const input<I>, I>(call.inputs)...));
  }

  static void gradient(const Op& op, const kernel_call& call) {
    run_users_kernel(call, cost_of(op, call), true, [&](const execution_space& space) {
      std::apply([&](const auto&... arguments) { op.gradient(arguments...); }, gradient_arguments(space, call));
    });
  }

  /// After a fault, it only has to name a type. Tokens could not be any but their own.
  static auto stand_in() {
    using first = leader<Xs...>;
    const std::tuple<std::conditional_t<
        tensor<first>, tensor_for<output<O>, mesh_of<first>, layout::replicated(rule.output(O).ndim())>, first>...>
        all;
    return only_or_all(all);
  }

  static auto run(const Op& op, const Xs&... inputs) {
    static constexpr const char* operation = form::name.characters;
    // NOLINTNEXTLINE(misc-const-correctness): some operations set more
    operation_kernels kernels{[&](const kernel_call& call) { forward(op, call); }, nullptr, ~input_set{0}};
    constexpr bool has_floats = (floating_element<input<I>> || ...) && (floating_element<output<O>> || ...);
    if constexpr (has_floats && names_gradient<Op>)
      kernels.gradient = [op](const kernel_call& call) { gradient(op, call); };
    if constexpr (form::terms.has_new_labels()) {
      kernels.size_of = [&](char label, const operation_plan& plan, const by_label<index_t>& sizes) {
        return op.size_of(label, sizes_of_terms(operation, plan.signature.inputs, sizes));
      };
    }
    std::array<variable, sizeof...(Xs)> operands{access::get(operation, inputs)...};
    drop_single_features(operation, operands, one_value_per_row(form::terms.inputs, ragged_inputs<Xs...>()));
    std::vector<variable> outputs = run_operation(operation, form::terms, operands, kernels);
    return only_or_all(std::tuple(made_like<result<O>>(leader_of(inputs...), std::move(outputs[O]))...));
  }
};

template <class Op>
constexpr auto check_declaration() {
  constexpr bool is_declared = requires { declared<Op>::is_sound; };
  static_assert(is_declared,
                "apply: the operation has no signature; give it `using signature = gshard::signature<name, terms>`");
  static_assert(std::is_copy_assignable_v<Op>,
                "apply: the operation has references or const fields, and the backward pass keeps a copy of it; give "
                "it plain values");
  if constexpr (is_declared) {
    using form = declared<Op>;
    constexpr bool has_sizes = !form::terms.has_new_labels() ||
                               requires(const Op& op, const operation_sizes& sizes) { op.size_of('a', sizes); };
    static_assert(form::is_sound,
                  "apply: the signature is malformed; write up to 8 terms of letters on each side of an arrow, with "
                  "square brackets round those that must be whole, as in ...[n],[n]->...[n]");
    static_assert(form::types_each || !form::is_sound,
                  "apply: the signature's element types and outputs differ in number; give one type for each, or none");
    static_assert(has_sizes,
                  "apply: an output label is in no input; check the letters, or give the operation a const "
                  "size_of(label, sizes)");
    return form::is_sound && form::types_each && has_sizes;
  } else {
    return false;
  }
}

}  // namespace detail

/// Runs an operation of your own on tensors or tokens, and gives its output, or a tuple of several. It never
/// communicates: specs are inferred from `Op::signature`, as in an einsum with no output spec. Each rank calls
/// op(space, outputs..., inputs...) with local views, in which an ellipsis is one dimension. The outputs start as
/// zeros.
///
/// `Op` may also have gradient(space, input gradients..., output gradients..., inputs...), cost(sizes),
/// size_of(label, sizes), `linear_in` and `writes_every_element`: see "Adding an operation" in the manual.
template <class Op, detail::operand First, detail::operand... More>
[[nodiscard]] auto apply(const Op& op, const First& first, const More&... more) {
  using namespace detail;
  if constexpr (check_declaration<Op>()) {
    constexpr auto outputs = static_cast<std::size_t>(declared<Op>::terms.outputs.size());
    using typed = users_operation<Op, type_list<First, More...>, std::index_sequence_for<First, More...>,
                                  std::make_index_sequence<outputs>>;
    GSHARD_DETAIL_CHECK_OPERATION("apply", typed::rule);
    if constexpr (typed::rule.valid()) {
      return typed::run(op, first, more...);
    } else {
      return typed::stand_in();
    }
  } else {
    return first;
  }
}

}  // namespace gshard
