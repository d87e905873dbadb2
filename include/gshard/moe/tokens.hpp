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

namespace gshard {

namespace detail {

template <class Mesh, class Groups, class Experts, class Spec>
constexpr auto check_features() {
  constexpr axis_set row_axes =
      spec_layout<Mesh, spec<Groups>>.used_axes() | spec_layout<Mesh, spec<Experts>>.used_axes();
  static_assert((spec_layout<Mesh, Spec>.used_axes() & row_axes) == 0,
                "moe::tokens: an axis splits both the features and the groups or experts; give the features an axis of "
                "their own, or keep them whole");
  return true;
}

}  // namespace detail

namespace moe {

/// Rows that `dispatch` brought to this rank's experts, grouped by expert. `Groups` and `Experts` are the splits of G
/// and E. `Spec` is `spec<whole, Features>`, perhaps partial. Element-wise operations take tokens as they take tensors.
template <class T, class Mesh, class Groups, class Experts, class Spec>
class tokens : public detail::handle {
  static_assert(detail::check_features<Mesh, Groups, Experts, Spec>());

 public:
  using value_type = T;
  using mesh_type = Mesh;
  using spec_type = Spec;
  using groups_type = Groups;
  using experts_type = Experts;

  tokens() = default;

  /// The global number of features.
  [[nodiscard]] std::int64_t features() const { return outline("features").shape[1]; }

  /// The global index of this rank's first expert.
  [[nodiscard]] std::int64_t first_expert() const { return first_expert_of(plan("first_expert")); }

  /// This rank's i-th expert has the rows from offsets()[i] up to offsets()[i + 1].
  [[nodiscard]] std::span<const std::int64_t> offsets() const { return offsets_of(plan("offsets")); }

  /// [rows, local features].
  [[nodiscard]] local_view<const T, 2> local() const& {
    const detail::array& data = get("local");
    return {data.template values<const T>(), detail::to_range<2>(data.local)};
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

template <class U, class Mesh, class Groups, class Experts, class S>
struct operand_kind<moe::tokens<U, Mesh, Groups, Experts, S>> {
  template <class T, class Spec>
  using rebind = moe::tokens<T, Mesh, Groups, Experts, Spec>;

  // A tensor with rows of its own could not match rows whose number differs from rank to rank.
  template <class Other>
  static constexpr bool accepts =
      tensor<Other> ? layout_of<Other>.ndim() <= 1
                    : std::same_as<typename operand_kind<Other>::template rebind<U, S>, rebind<U, S>>;

  template <class Result>
  static Result like(const rebind<U, S>& model, variable value) {
    return access::make<Result>(std::move(value), access::plan_of(model));
  }
};

}  // namespace detail

/// Sums the addends that a split K leaves in tokens.
template <class Axis, class T, class Mesh, class Groups, class Experts, class Spec>
[[nodiscard]] auto all_reduce(moe::tokens<T, Mesh, Groups, Experts, Spec> rows) {
  using namespace detail;
  variable summed = access::take("all_reduce", rows);
  auto as_tensor = all_reduce<Axis>(access::make<sharded_tensor<T, Mesh, Spec>>(std::move(summed)));
  using result = moe::tokens<T, Mesh, Groups, Experts, spec_of<decltype(as_tensor)>>;
  return access::make<result>(access::take("all_reduce", as_tensor), access::plan_of(rows));
}

}  // namespace gshard
