#pragma once

#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "gshard/sharding/rank_order.hpp"
#include "gshard/sharding/spec_layout.hpp"

namespace gshard {

class device_assignment;

template <class Axis>
[[nodiscard]] device_assignment on_torus(std::vector<int> nodes, int ranks_per_node = 1);

/// Which rank takes each place in a mesh. It goes beside the mesh's sizes: `{{2, 4}, assignment}`.
class device_assignment {
 public:
  /// The rank at each place, with the places in row-major order. Starting the mesh throws unless each is there once.
  explicit device_assignment(std::vector<int> ranks)
      : order_([listed = std::move(ranks)](const detail::grid& /*mesh*/, detail::axis_list /*inner*/) {
          return listed;
        }) {}

 private:
  template <class Axis>
  friend device_assignment on_nodes(int ranks_per_node);
  template <class Axis>
  friend device_assignment on_torus(std::vector<int> nodes, int ranks_per_node);
  template <class Mesh>
  friend class mesh_sizes;

  using order = std::function<std::vector<int>(const detail::grid&, detail::axis_list inner)>;

  template <class... Axes>
  device_assignment(detail::type_list<Axes...> /*inner*/, order lay_out)
      : inner_{detail::axis_name<Axes>()...}, order_(std::move(lay_out)) {
    static_assert((mesh_axis<Axes> && ...),
                  "on_nodes or on_torus: the parameter is not an axis; name one of the mesh's");
  }

  /// Gives the mesh its order, once its sizes are known.
  void operator()(detail::grid& mesh) const;

  std::vector<std::string_view> inner_;
  order order_;
};

/// For ranks that are numbered node by node. Each line along `Axis`, which may be `axes<...>`, stays on one node or
/// fills whole ones.
template <class Axis>
[[nodiscard]] device_assignment on_nodes(int ranks_per_node) {
  return {detail::flattened<Axis>{}, [ranks_per_node](const detail::grid& mesh, detail::axis_list inner) {
            return detail::ranks_on_nodes(mesh, inner, ranks_per_node);
          }};
}

/// For ranks that are numbered node by node, over a torus of these sides in row-major order. A step along `Axis` is at
/// most one hop, and so is the step from its end back to its start if it fills one side or a box with an even side.
template <class Axis>
device_assignment on_torus(std::vector<int> nodes, int ranks_per_node) {
  return {detail::flattened<Axis>{},
          [sides = std::move(nodes), ranks_per_node](const detail::grid& mesh, detail::axis_list inner) {
            return detail::ranks_on_torus(mesh, inner, sides, ranks_per_node);
          }};
}

}  // namespace gshard
