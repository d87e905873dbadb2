#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <ostream>
#include <span>
#include <type_traits>
#include <utility>

#include "gshard/base/tree.hpp"
#include "gshard/moe/dispatch_plan.hpp"
#include "gshard/ops/elementwise_rule.hpp"
#include "gshard/ops/read.hpp"
#include "gshard/ops/shard.hpp"
#include "gshard/ops/squeeze.hpp"

namespace gshard {

namespace detail {

/// Along which ranks have different rows.
template <class Mesh, class Groups, class Experts>
inline constexpr axis_set row_axes =
    spec_layout<Mesh, spec<Groups>>.used_axes() | spec_layout<Mesh, spec<Experts>>.used_axes();

template <class Mesh, class Groups, class Experts, class Spec>
constexpr auto check_features() {
  constexpr layout placed = spec_layout<Mesh, Spec>;
  constexpr bool has_rows = check_rows<placed.ndim() != 0 && placed[0].empty()>();
  static_assert(placed.ndim() <= 2,
                "moe::tokens: they have rows and one dimension of features; merge the others into it");
  static_assert((placed.used_axes() & row_axes<Mesh, Groups, Experts>) == 0 || !has_rows,
                "moe::tokens: an axis splits both the features and the groups or experts; give the features an axis of "
                "their own, or keep them whole");
  return true;
}

}  // namespace detail

namespace moe {

/// Rows that `dispatch` brought to this rank's experts, grouped by expert. `Groups` and `Experts` are the splits of G
/// and E. `Spec` is `spec<whole, Features>`, perhaps partial. Operations that keep rows apart take tokens as they take
/// tensors, and one that would remove the features leaves a single feature.
template <class T, class Mesh, class Groups, class Experts, class Spec>
class tokens : public detail::handle {
  static_assert(detail::check_features<Mesh, Groups, Experts, Spec>());

 public:
  using value_type = T;
  using mesh_type = Mesh;
  using spec_type = Spec;
  using groups_type = Groups;
  using experts_type = Experts;
  static constexpr std::size_t ndim = 2;

  tokens() = default;

  /// This rank's number of rows, and the global number of features.
  [[nodiscard]] gshard::shape<2> shape() const { return detail::to_shape<2>(outline("shape").shape); }

  [[nodiscard]] Mesh mesh() const { return detail::access::make<Mesh>(outline("mesh").ranks); }

  /// The global number of features.
  [[nodiscard]] std::int64_t features() const { return outline("features").shape[1]; }

  /// The global index of this rank's first expert.
  [[nodiscard]] std::int64_t first_expert() const { return first_expert_of(plan("first_expert")); }

  /// This rank's i-th expert has the rows from offsets()[i] up to offsets()[i + 1]. It may wait for a GPU.
  [[nodiscard]] std::span<const std::int64_t> offsets() const { return offsets_of(plan("offsets")); }

  /// [rows, local features].
  [[nodiscard]] local_view<const T, 2> local() const& {
    const detail::array& data = get("local");
    return {data.template readable<T>(), detail::to_range<2>(data.local)};
  }

  /// It does not compile for a temporary, which the view would outlive.
  template <bool Named = false>
  [[nodiscard]] local_view<const T, 2> local() const&& {
    static_assert(Named, "local: the tokens are a temporary, so the view would dangle; give them a name");
    return local();
  }

  friend std::ostream& operator<<(std::ostream& out, const tokens& rows) {
    out << "tokens of " << detail::name_of(detail::dtype_of<T>) << ' ' << Spec{} << ", ";
    detail::print_shard<T>(out, rows.get("print"));
    return out;
  }

 private:
  friend struct detail::access;

  tokens(detail::variable data, std::shared_ptr<const detail::dispatch_plan> dispatch)
      : handle(std::move(data)), plan_(std::move(dispatch)) {}

  [[nodiscard]] const detail::dispatch_plan& plan(const char* operation) const {
    static_cast<void>(outline(operation));
    return *plan_;
  }

  std::shared_ptr<const detail::dispatch_plan> plan_;
};

/// Any `tokens`.
template <class X>
concept dispatched = detail::is_instance<std::remove_cvref_t<X>, tokens>;

}  // namespace moe

namespace detail {

/// A single value for each row is a single feature.
template <class Spec>
struct with_features {
  using type = Spec;
};
template <>
struct with_features<spec<whole>> {
  using type = spec<whole, whole>;
};
template <class... Axes>
struct with_features<partial_spec<spec<whole>, Axes...>> {
  using type = partial_spec<spec<whole, whole>, Axes...>;
};

template <class U, class Mesh, class Groups, class Experts, class S>
struct operand_kind<moe::tokens<U, Mesh, Groups, Experts, S>> {
  template <class T, class Spec>
  using rebind = moe::tokens<T, Mesh, Groups, Experts, typename with_features<Spec>::type>;

  // A tensor with rows of its own could not match rows whose number differs from rank to rank.
  template <class Other>
  static constexpr bool accepts =
      tensor<Other> ? layout_of<Other>.ndim() <= 1
                    : std::same_as<typename operand_kind<Other>::template rebind<U, S>, rebind<U, S>>;

  template <class Result>
  static Result like(const rebind<U, S>& model, variable value) {
    if (value.shape.size() == 1) value = unsqueeze_variable(value, 1);
    return access::make<Result>(std::move(value), access::plan_of(model));
  }
};

}  // namespace detail

}  // namespace gshard
