#pragma once

// In each tick, stage s of P runs the forward pass of micro-batch tick - s, and then the backward pass of micro-batch
// tick - (2P - 2 - s). After each, all stages shift what they have made by one place, and that travels while they run
// the other pass.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/broadcast.hpp"
#include "gshard/train/impl/stage_tapes.hpp"
#include "gshard/train/pipeline.hpp"

namespace gshard::detail {

class pipeline_run {
 public:
  pipeline_run(const leaves& params, const pipeline_call& program)
      : program_(&program),
        operation_(program.operation),
        ranks_(ranks_of(operation_, params)),
        stages_(&ranks_->group_along(only(program.axis))),
        count_(std::ssize(program.between)),
        loss_(zero_filled(operation_, ranks_, accumulator_of(program.loss_type), program.loss_layout, {})) {
    check_not_recording(operation_, *ranks_);
    if (count_ == 0) fail(error_kind::invalid_argument, operation_, ": there are no micro-batches");
    if (has(program.loss_layout.partial, program.axis)) refuse_axis("the loss");
    hasher all(static_cast<std::uint64_t>(count_));
    for (const std::vector<variable>& forms : program.between) {
      for (const variable& form : forms) {
        check_same_mesh(operation_, loss_, form);
        if (has(form.placed.used_axes(), program.axis)) refuse_axis("what passes between stages");
        all << form.placed << product(form.shape) << static_cast<int>(form.type);
      }
    }
    signature_ = all.value();
    check_stages_agree(params);
    if (program.differentiates) tapes_ = std::make_unique<stage_tapes>(operation_, params, program.axis);
  }

  array run() {
    const index_t last = stages_->size() - 1;
    for (index_t tick = 0; tick < count_ + (tapes_ ? 2 : 1) * last; ++tick) {
      const index_t ahead = tick - stages_->self;
      std::vector<array> made = exists(ahead) ? forward(ahead) : std::vector<array>{};
      if (tick + 1 < count_ + last) shift(activations_, std::move(made), ahead + 1, 1);
      if (!tapes_ || tick < last) continue;
      const index_t behind = tick - 2 * last + stages_->self;
      made = exists(behind) ? backward(behind) : std::vector<array>{};
      if (tick + 1 < count_ + 2 * last) shift(gradients_, std::move(made), behind + 1, -1);
    }
    const operation_span span(*ranks_, operation_);
    activations_.take();
    gradients_.take();
    // While the pipeline fills and drains, a stage waits as long as the others take for one micro-batch each.
    if (ranks_->space().is_dry())
      ranks_->link().idle(busy_seconds_ * static_cast<double>(last) / static_cast<double>(count_));
    if (tapes_) tapes_->finish();
    loss_.placed.partial |= only(program_->axis);
    return converted(operation_, reshard(operation_, std::move(loss_), {}), program_->loss_type);
  }

 private:
  /// What a stage is being sent.
  struct transit {
    std::vector<array> arrays;
    std::vector<pending> moves;

    std::vector<array> take() {
      for (pending& move : moves) move.wait();
      moves.clear();
      return std::exchange(arrays, {});
    }
  };

  [[noreturn]] void refuse_axis(const char* what) const {
    fail(error_kind::invalid_argument, operation_, ": ", what, " is split or partial along ",
         ranks_->mesh().names[program_->axis], "; leave that axis out of its spec");
  }

  [[nodiscard]] bool exists(index_t micro_batch) const { return micro_batch >= 0 && micro_batch < count_; }
  [[nodiscard]] bool is_last_stage() const { return stages_->self + 1 == stages_->size(); }
  [[nodiscard]] double now() const { return ranks_->space().sink ? ranks_->space().sink->now() : 0; }

  [[nodiscard]] const std::vector<variable>& forms_of(index_t micro_batch) const {
    return program_->between[static_cast<std::size_t>(micro_batch)];
  }

  void check_outputs(index_t micro_batch, const std::vector<variable>& outputs) const {
    const std::vector<variable>& forms = forms_of(micro_batch);
    if (outputs.size() != forms.size()) {
      fail(error_kind::shape, operation_, ": stage ", stages_->self, " gave ", outputs.size(),
           " tensors, but between() declares ", forms.size());
    }
    for (std::size_t i = 0; i < forms.size(); ++i) {
      if (outputs[i].absent != absence::none) fail_absent(operation_, "what a stage gave", outputs[i].absent);
      if (outputs[i].packed) fail_packed(operation_, "what a stage gave");
      if (outputs[i].shape == forms[i].shape) continue;
      fail(error_kind::shape, operation_, ": stage ", stages_->self, " gave ", outputs[i].shape,
           ", but between() declares ", forms[i].shape);
    }
  }

  std::vector<array> forward(index_t micro_batch) {
    std::vector<variable> inputs;
    for (array& input : activations_.take()) inputs.emplace_back(std::move(input));
    const double start = now();
    const auto run = [&](std::vector<variable> x) {
      return program_->run(static_cast<std::size_t>(micro_batch), std::move(x));
    };
    const std::vector<variable> outputs = tapes_ ? tapes_->forward(std::move(inputs), run) : run(std::move(inputs));
    busy_seconds_ += now() - start;
    if (!is_last_stage()) {
      check_outputs(micro_batch, outputs);
      return {outputs.begin(), outputs.end()};
    }
    const operation_span span(*ranks_, operation_);
    array share = converted(operation_, outputs.front(), loss_.type);
    loss_ = added(operation_, std::move(loss_), std::move(share));
    return {};
  }

  std::vector<array> backward(index_t micro_batch) {
    std::vector<array> seeds = gradients_.take();
    if (is_last_stage()) seeds.push_back(constant(operation_, ranks_, 1.0F));
    const double start = now();
    std::vector<array> gradients = tapes_->backward(std::move(seeds), micro_batch + 1 == count_);
    // The last pass waits for the sums over ranks too, which the other stages do at the same time.
    if (micro_batch + 1 < count_ || count_ == 1) pass_seconds_ = now() - start;
    busy_seconds_ += pass_seconds_;
    return gradients;
  }

  /// Sends `made` to the next stage in this direction, and starts to receive a micro-batch from the one before.
  void shift(transit& into, std::vector<array> made, index_t expected, int direction) {
    if (stages_->size() == 1) return;
    const operation_span span(*ranks_, operation_);
    into.take();
    const int from = stages_->self - direction;
    std::vector<parcel> sent;
    sent.reserve(made.size());
    for (array& x : made) x = in_own_memory(operation_, std::move(x));
    for (const array& x : made) sent.push_back({stages_->self + direction, bytes_in(x)});
    std::vector<parcel> received;
    if (exists(expected) && from >= 0 && from < stages_->size()) {
      for (const variable& form : forms_of(expected)) {
        if (direction < 0 && !is_floating(form.type)) continue;
        const layout placed = direction < 0 ? form.placed.summed() : form.placed;
        received.push_back({from, bytes_in(into.arrays.emplace_back(
                                      uninitialized(operation_, ranks_, form.type, placed, form.shape)))});
      }
    }
    for (std::vector<parcel>* side : {&sent, &received})
      std::erase_if(*side, [](const parcel& p) { return p.data.size() == 0; });
    const call c{"collective_permute",
                 operation_,
                 only(program_->axis),
                 dtype::u8,
                 {},
                 (hasher(signature_) << direction).value(),
                 true};
    pending& move = into.moves.emplace_back(ranks_->all_to_all(collective::collective_permute, c, sent, received));
    for (const array& x : made) move.keep(x.storage);
  }

  static view bytes_in(const array& x) { return view::dense(x.storage.get(), dtype::u8, {x.data().bytes()}); }

  const pipeline_call* program_;
  const char* operation_;
  context_ptr ranks_;
  const group* stages_;
  index_t count_;
  array loss_;
  std::uint64_t signature_ = 0;
  std::unique_ptr<stage_tapes> tapes_;
  transit activations_;
  transit gradients_;
  double busy_seconds_ = 0;  // for a dry run
  double pass_seconds_ = 0;
};

GSHARD_DETAIL_INLINE array run_pipeline(const leaves& params, const pipeline_call& program) {
  return pipeline_run(params, program).run();
}

}  // namespace gshard::detail
