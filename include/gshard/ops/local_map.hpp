#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gshard/ops/operation.hpp"

namespace gshard {

namespace detail {

/// An output of local_map is named by its type, or by a spec alone if it has the first input's element type. It is
/// tokens if an input is.
template <class Out, class First, class... More>
struct local_output {
  using element = element_of<First>;
  using spec_type = Out;
  using type = typename operand_kind<leader<First, More...>>::template rebind<element, Out>;
};
template <operand Out, class First, class... More>
struct local_output<Out, First, More...> {
  using element = element_of<Out>;
  using spec_type = spec_of<Out>;
  using type = typename operand_kind<leader<First, More...>>::template rebind<element, spec_of<Out>>;
  static_assert(same_mesh<First, Out>, "local_map: the tensors are on different meshes; make them on one");
};

template <class Out>
inline constexpr std::size_t output_ndim = spec_ndim<Out>;
template <operand Out>
inline constexpr std::size_t output_ndim<Out> = Out::ndim;

/// Zeros, with the rows of any inputs that are tokens.
array local_result(std::span<const variable> inputs, dtype type, const layout& placed, const dims& shape);

/// Records a step whose gradient throws.
variable without_gradient(const char* operation, const char* remedy, array output, std::span<const value_id> sources);

template <class... Outputs, class Shapes, class F, std::size_t... O, class... Xs>
auto map_locally(const Shapes& shapes, F& fn, std::index_sequence<O...> /*outputs*/, const Xs&... inputs) {
  static_assert(same_mesh<Xs...>, "local_map: the tensors are on different meshes; make them on one");
  const std::array<variable, sizeof...(Xs)> operands{access::get("local_map", inputs)...};
  const operation_span span(operands.front(), "local_map");
  const std::array outputs{local_result(operands, dtype_of<typename Outputs::element>,
                                        spec_layout<mesh_of<leader<Xs...>>, typename Outputs::spec_type>,
                                        dims::from(std::get<O>(shapes)))...};
  if (!operands.front().space().is_dry()) {
    fn(execution_space(operands.front().space()),
       local_view(outputs[O].template values<typename Outputs::element>(),
                  to_range<spec_ndim<typename Outputs::spec_type>>(outputs[O].local))...,
       inputs.local()...);
  }
  const std::array sources{source_of(access::get("local_map", inputs))...};
  return std::tuple(made_like<typename Outputs::type>(
      leader_of(inputs...), without_gradient("local_map", "give it one with custom_vjp", outputs[O], sources))...);
}

}  // namespace detail

/// Manual partitioning. Each rank calls `fn(space, out, inputs...)` with its execution_space and local views, whose
/// `offsets()` are global; `out` starts as zeros. `Out` is a spec, perhaps partial, or a sharded_tensor type. Nothing
/// is communicated, and it is up to `fn` to write equal values on ranks over which `Out` is replicated. If an input is
/// tokens, so is the output, and it has their rows. To differentiate it, see custom_vjp. `apply` infers the spec.
template <class Out, class F, detail::operand First, detail::operand... More>
[[nodiscard]] auto local_map(const shape<detail::output_ndim<Out>>& out_shape, F fn, const First& first,
                             const More&... more) {
  return std::get<0>(detail::map_locally<detail::local_output<Out, First, More...>>(
      std::tie(out_shape), fn, std::index_sequence<0>{}, first, more...));
}

/// The same with several outputs, one shape for each. `fn` gets their views before the inputs', and they come back as
/// a tuple.
template <class... Outs, class F, detail::operand First, detail::operand... More>
  requires(sizeof...(Outs) > 1)
[[nodiscard]] auto local_map(const std::type_identity_t<std::tuple<shape<detail::output_ndim<Outs>>...>>& out_shapes,
                             F fn, const First& first, const More&... more) {
  return detail::map_locally<detail::local_output<Outs, First, More...>...>(
      out_shapes, fn, std::index_sequence_for<Outs...>{}, first, more...);
}

}  // namespace gshard
