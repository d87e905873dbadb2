#pragma once

// The record of a forward pass. An operation adds to it only while value_and_grad runs, and only if an input depends on
// the parameters.
//
// A gradient is the derivative by a tensor's global value, so it may be held in any layout, and may be partial. A
// change of layout or of floating-point type therefore needs no record: its result keeps its input's id.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "gshard/core/array.hpp"

namespace gshard::detail {

/// A value's place on a tape. Once that tape has ended, the value is a constant.
struct value_id {
  index_t tape = 0;
  index_t index = -1;

  explicit operator bool() const { return index >= 0; }
};

/// Why a tensor has a shape and a layout, but no values.
enum class absence : std::uint8_t { none, declared, gradient_of_frozen, other_stage };

/// The stage of a pipeline that a tensor is kept on.
struct stage_mark {
  int axis = -1;
  int index = 0;

  explicit operator bool() const { return axis >= 0; }
  friend bool operator==(const stage_mark&, const stage_mark&) = default;
};

class deferred;

/// What a typed handle holds. The untyped core takes and returns arrays, so it never passes these on by accident.
struct variable : array {
  value_id id;
  bool is_frozen = false;
  absence absent = absence::none;
  stage_mark stage;
  std::shared_ptr<deferred> later;  // if set, there is no storage yet

  variable() = default;
  variable(array value, value_id place = {}) : array(std::move(value)), id(place) {}
};

/// Values that are made when they are first read, so that the operation that takes them can do without. Making them
/// does not communicate, and their step is on the tape already. One rank may read what the others do not, so no choice
/// of collectives may depend on whether they have been made.
class deferred {
 public:
  deferred() = default;
  deferred(const deferred&) = delete;
  deferred& operator=(const deferred&) = delete;
  virtual ~deferred() = default;

  /// `form` with its storage. The last use may write over the inputs.
  const variable& value_of(const variable& form, bool is_last_use = false);

 private:
  virtual array make(bool is_last_use) = 0;

  std::mutex mutex_;
  variable made_;
};

/// Gives a variable the values that were deferred, if any, and makes it an ordinary one.
void realise(variable& x);

/// What an operation's gradient rule works with.
struct pullback {
  std::span<const value_id> inputs;
  std::vector<array> incoming;  // in each output's layout, with nothing partial
  std::vector<std::pair<value_id, array>> outgoing;

  struct patch {
    value_id input;
    array form;
    std::function<void(const array& total)> add_to;
  };
  std::vector<patch> patches;

  array take(std::size_t output = 0) { return std::move(incoming[output]); }
  [[nodiscard]] bool wants(std::size_t input) const { return static_cast<bool>(inputs[input]); }

  /// Adds to an input's gradient, in any layout and floating-point type.
  void give(std::size_t input, array gradient);

  /// For a gradient that is zero but for a few elements. `add_to` adds those to a running total with this form, so the
  /// cost follows the elements that were read, however many operations read one tensor.
  void give_patch(std::size_t input, array form, std::function<void(const array&)> add_to);
};

using gradient_rule = std::function<void(pullback&)>;

struct tape {
  struct value {
    array form;                  // with no storage
    std::vector<array> addends;  // of its gradient, split in different ways
    index_t additions = 0;       // so far
    index_t readers = 0;         // steps that have yet to add to it
    bool is_parameter = false;
    bool forgotten = false;  // it was made inside remat
  };

  struct step {
    std::vector<value_id> inputs;
    index_t first_output = 0;
    index_t outputs = 0;
    gradient_rule rule;
    std::function<std::vector<variable>()> replay;  // remat's, in place of a rule
    const char* name = nullptr;                     // for traces
  };

  index_t serial = 0;
  std::vector<value> values;
  std::vector<step> steps;
  std::shared_ptr<weight_prefetch> weights;  // null if the rank does not overlap

  value& operator[](index_t index) { return values[static_cast<std::size_t>(index)]; }
};

/// The id of a value that is being differentiated, else none.
value_id source_of(const variable& x);

bool any_traced(std::span<const value_id> sources);

/// An array's layout and shape, which a rule can keep without keeping its memory.
array form_of(array x);

value_id add_value(tape& record, const array& x);

/// Records a step that made `outputs`, and gives them their ids.
void record_step(std::span<variable* const> outputs, std::span<const value_id> inputs, gradient_rule rule);

/// Records a step with one output, unless no input is being differentiated.
template <class Rule>
variable recorded(array result, std::span<const value_id> inputs, Rule rule) {
  variable output(std::move(result));
  if (any_traced(inputs)) record_step(std::array{&output}, inputs, std::move(rule));
  return output;
}

template <class Rule>
variable recorded(array result, std::initializer_list<value_id> inputs, Rule rule) {
  return recorded(std::move(result), std::span(inputs), std::move(rule));
}

/// Sets the tape that a rank records on, or none, for a scope.
class recording_scope {
 public:
  recording_scope(context& ranks, tape* record) : ranks_(&ranks), before_(std::exchange(ranks.recording, record)) {}
  recording_scope(const recording_scope&) = delete;
  recording_scope& operator=(const recording_scope&) = delete;
  ~recording_scope() { ranks_->recording = before_; }

 private:
  context* ranks_;
  tape* before_;
};

}  // namespace gshard::detail
