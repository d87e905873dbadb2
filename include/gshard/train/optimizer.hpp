#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "gshard/core/leaves.hpp"
#include "gshard/train/rules.hpp"

namespace gshard {

struct optimizer_options {
  /// Gradients whose global norm is larger are scaled down to it.
  std::optional<double> clip_norm = std::nullopt;
  /// The calls of `step` whose gradients are averaged, by their batches' weights, for each update.
  std::int64_t accumulate = 1;
  /// Which weights decay, by path and number of dimensions. By default all do.
  std::function<bool(const std::string& path, int ndim)> decays = nullptr;
};

enum class step_outcome : std::uint8_t {
  updated,
  accumulated,  ///< More gradients are needed first.
  skipped,      ///< The gradients were not finite, or too large for the rule to square, so nothing changed.
};

/// The same on every rank.
struct step_report {
  step_outcome outcome = step_outcome::accumulated;
  double gradient_norm = 0;  ///< Before clipping.
  double learning_rate = 0;
};

namespace detail {

inline constexpr const char* optimizer_name = "optimizer";

/// A tensor of an optimizer's state, whose spec is known only at run time.
struct state_tensor : handle {
  state_tensor() = default;
  explicit state_tensor(array value) : handle(std::move(value)) {}
};

/// One weight's state. The names are part of the checkpoint format.
using weight_state = std::map<std::string, state_tensor>;

using optimizer_rule = std::variant<sgd, adamw, adafactor>;

/// What the accumulated batches weigh together. Without it, each weighs 1, and the state holds their sum and not their
/// mean.
struct accumulated_weight {
  bool is_known = false;
  double total = 0;
  GSHARD_FIELDS(is_known, total)
};

struct optimizer_state {
  std::int64_t updates = 0;
  std::int64_t skipped = 0;
  std::int64_t accumulated = 0;
  gshard::buffer<std::map<std::string, weight_state>> state;

  zero_if_absent<accumulated_weight> batch_weight;
  /// By path: what rounding to 16 bits has left out of a weight.
  zero_if_absent<gshard::buffer<std::map<std::string, state_tensor>>> remainders;
  GSHARD_FIELDS(updates, skipped, accumulated, state, batch_weight, remainders)
};

/// The updates and skips that the counts in the state do not yet include; see impl/step_verdict.hpp.
struct unread_steps {
  index_t count = 0;
  buffer schedules;
  buffer last_verdict;
};

struct optimizer_core {
  optimizer_rule rule;
  optimizer_options options;
  std::map<std::string, variable> forms;
  optimizer_state saved;
  unread_steps unread;
};

/// A step that only accumulated has no verdict.
struct step_ticket {
  context_ptr ranks;
  buffer verdict;
  double learning_rate = 0;
};

void start_optimizer(optimizer_core& self, const leaves& params);
step_ticket queue_update(optimizer_core& self, const leaves& params, const leaves& given, double batch_weight);
step_report step_optimizer(optimizer_core& self, const leaves& params, const leaves& given, double batch_weight);
step_report read_report(const step_ticket& ticket);

/// Brings the counts up to date.
optimizer_state& caught_up(optimizer_core& self);

}  // namespace detail

/// A step that a GPU may not have reached yet.
class queued_step {
 public:
  /// Waits for the step. It is no collective.
  [[nodiscard]] step_report report() const { return detail::read_report(ticket_); }

 private:
  friend class optimizer;

  explicit queued_step(detail::step_ticket ticket) : ticket_(std::move(ticket)) {}

  detail::step_ticket ticket_;
};

/// Updates a tree's floating-point tensors, but for buffers and frozen ones. Its state is at least float, and is split
/// as the weights are. It is a tree itself, so a checkpoint can hold it; the rule and the options are not saved.
class optimizer {
 public:
  /// `rule` is an `sgd`, an `adamw` or an `adafactor`.
  template <class Params>
  optimizer(detail::optimizer_rule rule, const Params& params, optimizer_options options = {})
      : core_{std::move(rule), std::move(options), {}, {}, {}} {
    detail::start_optimizer(core_, detail::leaves_of(detail::optimizer_name, params));
  }

  /// A collective, which waits for a GPU in order to report. A weight that no other handle shares changes in place.
  ///
  /// `batch_weight` is the gradients' share in an accumulated mean, such as the number of labels that the loss is a
  /// mean over. It is the same on every rank.
  template <class Params>
  step_report step(Params& params, const Params& gradients, double batch_weight = 1) {
    using namespace detail;
    return step_optimizer(core_, leaves_of(optimizer_name, params), leaves_of(optimizer_name, gradients), batch_weight);
  }

  /// The same with no wait: the device decides whether to skip. The schedule is asked ahead of time, so it should
  /// depend only on its argument. A step that only accumulates reports the rate that would apply if no queued step is
  /// skipped.
  template <class Params>
  queued_step queue_step(Params& params, const Params& gradients, double batch_weight = 1) {
    using namespace detail;
    return queued_step(
        queue_update(core_, leaves_of(optimizer_name, params), leaves_of(optimizer_name, gradients), batch_weight));
  }

  /// These wait for any queued steps, and so does saving the optimizer.
  [[nodiscard]] std::int64_t updates() const { return detail::caught_up(core_).updates; }
  [[nodiscard]] std::int64_t skipped() const { return detail::caught_up(core_).skipped; }

  [[nodiscard]] auto gshard_fields() { return detail::caught_up(core_).gshard_fields(); }
  [[nodiscard]] auto gshard_fields() const { return std::as_const(detail::caught_up(core_)).gshard_fields(); }
  static constexpr std::string_view gshard_field_names() { return detail::optimizer_state::gshard_field_names(); }

 private:
  mutable detail::optimizer_core core_;
};

}  // namespace gshard
