#pragma once

// Runs a body as one rank with no memory and no peers, on a modelled clock.

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gshard/backend/runtime.hpp"
#include "gshard/core/impl/mesh_request.hpp"
#include "gshard/core/impl/rank_body.hpp"
#include "gshard/perf/dry_run.hpp"
#include "gshard/perf/impl/dry_transport.hpp"
#include "gshard/perf/impl/trace_file.hpp"

namespace gshard::detail {

/// Ends a body that has taken enough steps. Its own handlers should let it pass, so it is no std::exception.
struct enough_steps {};

inline cost operator-(const cost& later, const cost& earlier) {
  return {later.seconds - earlier.seconds, later.flops - earlier.flops, later.seconds_at_peak - earlier.seconds_at_peak,
          later.traffic - earlier.traffic};
}

class dry_rank final : public recorder {
 public:
  dry_rank(context& ranks, const topology& machine, index_t max_steps, bool keeps_events)
      : recorder(ranks.space(), keeps_events, false),
        ranks_(&ranks),
        model_(machine, ranks.mesh().size(), ranks.rank()),
        max_steps_(max_steps) {
    ranks.connect(std::make_unique<dry_transport>(model_, clock_));
  }

  [[nodiscard]] double now() const override { return clock_; }

  void add_work(const work_done& work) override {
    recorder::add_work(work);
    clock_ += model_.seconds_of(work);
    seconds_at_peak_ += model_.seconds_at_peak(work);
  }

  [[nodiscard]] cost_report report() const {
    std::vector<cost> steps = steps_;
    if (start_) steps.push_back(so_far() - *start_);
    std::ranges::sort(steps, {}, &cost::seconds);
    return {describe(ranks_->mesh()),
            ranks_->mesh().size(),
            ranks_->rank(),
            model_.machine(),
            ranks_->space().memory().peak_bytes,
            std::ssize(steps),
            stopped_,
            steps.empty() ? so_far() : steps[(steps.size() - 1) / 2],
            so_far(),
            assumptions()};
  }

 protected:
  void start_step(bool is_first) override {
    recorder::start_step(is_first);
    end_step();
    if (is_first) steps_.clear();
    stopped_ = std::ssize(steps_) >= max_steps_;
    if (stopped_) throw enough_steps{};
    start_ = so_far();
  }

  void end_step() override {
    if (start_) steps_.push_back(so_far() - *start_);
    start_.reset();
  }

 private:
  [[nodiscard]] cost so_far() const { return {clock_, ranks_->space().flops(), seconds_at_peak_, ranks_->traffic()}; }

  [[nodiscard]] std::vector<std::string> assumptions() const {
    std::vector<std::string> lines{
        "Every device is as busy as this one, and each kernel runs at its peak rate or its memory's."};
    if (totals().contains({"moe::dispatch", span_kind::operation})) {
      lines.emplace_back(
          ranks_->pads_slots
              ? "With a capacity every slot is sent and multiplied; without one, tokens spread evenly over the experts."
              : "Tokens spread evenly over the experts, up to their capacity.");
    }
    if (totals().contains({"local_map", span_kind::operation}))
      lines.emplace_back("The functions of local_map cost nothing.");
    if (totals().contains({"pipeline_value_and_grad", span_kind::operation}) ||
        totals().contains({"pipeline_value", span_kind::operation}))
      lines.emplace_back("The pipeline fills and drains at the pace of this stage; GSHARD_DRY_RANK chooses another.");
    const traffic& moved = ranks_->traffic();
    if (moved[collective::collective_permute].calls + moved[collective::exchange].calls > 0) {
      lines.emplace_back("Halos, slices and permutes may cost other ranks more; GSHARD_DRY_RANK chooses one.");
    }
    if (stopped_)
      lines.emplace_back("The peak leaves out later steps and whatever follows them; GSHARD_DRY_STEPS runs more.");
    return lines;
  }

  context* ranks_;
  cost_model model_;
  index_t max_steps_;
  double clock_ = 0;
  double seconds_at_peak_ = 0;
  std::vector<cost> steps_;
  std::optional<cost> start_;  // of the step that is under way
  bool stopped_ = false;
};

inline engine_setup dry_setup(const topology& machine, engine_setup setup = {}) {
  setup.workers = static_cast<int>(std::max<index_t>(machine.cpu_workers, 1));
  setup.dry = true;
  setup.tiles_for_cache = machine.cpu_workers > 0;
  return setup;
}

inline int rank_to_run(const grid& mesh, std::optional<int> chosen) {
  const int rank = chosen.value_or(mesh.rank_at(0));
  if (rank >= 0 && rank < mesh.size()) return rank;
  fail(error_kind::invalid_argument, "dry run: the rank is ", rank, ", but must be from 0 to ", mesh.size() - 1);
}

inline std::shared_ptr<dry_rank> connect_dry(context& self, const topology& machine, index_t max_steps,
                                             const run_settings& settings) {
  if (const std::string fault = fault_in(machine); !fault.empty())
    fail(error_kind::invalid_argument, "topology: ", fault);
  auto meter = std::make_shared<dry_rank>(self, machine, max_steps, settings.trace_file != nullptr);
  self.space().sink = meter;
  self.pads_slots = settings.pads_slots.value_or(machine.pads_slots);
  self.overlap = {machine.overlaps, !settings.overlaps};
  return meter;
}

inline cost_report run_dry(const grid& mesh, const topology& machine, const dry_run_options& options,
                           const run_settings& settings, rank_body body) {
  if (options.max_steps < 1) fail(error_kind::invalid_argument, "dry run: max_steps must be at least 1");
  start_backend(0);
  const auto self = std::make_shared<context>(mesh, rank_to_run(mesh, options.rank), dry_setup(machine));
  const auto meter = connect_dry(*self, machine, options.max_steps, settings);
  // Tensors may outlive the run, and must not reach the meter then.
  const std::shared_ptr<context> in_use(self.get(), [](context* ended) {
    ended->space().sink = nullptr;
    ended->disconnect();
  });
  try {
    body(self);
  } catch (const enough_steps&) {  // NOLINT(bugprone-empty-catch): the report says so
  }
  if (settings.trace_file != nullptr) {
    report_trace(next_trace_path(settings.trace_file), {events_text(*meter, mesh, self->rank())}, {totals_text(*meter)},
                 meter->events().size() == recorder::most_events);
  }
  return meter->report();
}

}  // namespace gshard::detail
