#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <tuple>
#include <type_traits>

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

/// An output of local_map is named by its tensor type, or by a spec alone if it has the first input's element type.
template <class Out, class First>
using local_output = std::conditional_t<tensor<Out>, Out, sharded_tensor<element_of<First>, mesh_of<First>, Out>>;

template <class Out>
inline constexpr std::size_t output_ndim = spec_ndim<Out>;
template <tensor Out>
inline constexpr std::size_t output_ndim<Out> = Out::ndim;

template <class X>
local_view<element_of<X>, X::ndim> writable_view(const X& x) {
  const array& data = access::get("local_map", x);
  return {data.values<element_of<X>>(), to_range<X::ndim>(data.local)};
}

void record_without_gradient(variable& output, std::span<const value_id> sources);

template <class... Outputs, class F, class First, class... More>
std::tuple<Outputs...> map_locally(const std::tuple<shape<Outputs::ndim>...>& shapes, F& fn, const First& first,
                                   const More&... more) {
  static_assert(same_mesh<First, More..., Outputs...>,
                "local_map: the tensors are on different meshes; make them on one");
  const array& model = access::get("local_map", first);
  (check_same_mesh("local_map", model, access::get("local_map", more)), ...);
  const operation_span span(model, "local_map");
  const auto make_outputs = [&](const auto&... sizes) {
    return std::tuple<Outputs...>(access::make<Outputs>(zero_filled(
        "local_map", model.ranks, dtype_of<element_of<Outputs>>, layout_of<Outputs>, dims::from(sizes)))...);
  };
  std::tuple<Outputs...> outputs = std::apply(make_outputs, shapes);
  const auto call = [&](const auto&... out) {
    fn(execution_space(model.space()), writable_view(out)..., first.local(), more.local()...);
  };
  if (!model.space().is_dry()) std::apply(call, outputs);
  const std::array sources{source_of(access::get("local_map", first)), source_of(access::get("local_map", more))...};
  std::apply([&](auto&... out) { (record_without_gradient(access::held_by("local_map", out), sources), ...); },
             outputs);
  return outputs;
}

}  // namespace detail

/// Manual partitioning. Each rank calls `fn(space, out, inputs...)` with its execution_space and local views, whose
/// `offsets()` are global; `out` starts as zeros. `Out` is a spec, perhaps partial, or a sharded_tensor type. Nothing
/// is communicated, and it is up to `fn` to write equal values on ranks over which `Out` is replicated. To
/// differentiate it, see custom_vjp.
template <class Out, class F, tensor First, tensor... More>
[[nodiscard]] auto local_map(const shape<detail::output_ndim<Out>>& out_shape, F fn, const First& first,
                             const More&... more) {
  return std::get<0>(detail::map_locally<detail::local_output<Out, First>>({out_shape}, fn, first, more...));
}

/// The same with several outputs, one shape for each. `fn` gets their views before the inputs', and they come back as
/// a tuple.
template <class... Outs, class F, tensor First, tensor... More>
  requires(sizeof...(Outs) > 1)
[[nodiscard]] auto local_map(const std::type_identity_t<std::tuple<shape<detail::output_ndim<Outs>>...>>& out_shapes,
                             F fn, const First& first, const More&... more) {
  return detail::map_locally<detail::local_output<Outs, First>...>(out_shapes, fn, first, more...);
}

}  // namespace gshard
