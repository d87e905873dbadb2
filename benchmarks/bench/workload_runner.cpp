#include "workload_runner.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <gshard/backend/gemm.hpp>
#include <iostream>
#include <optional>
#include <set>
#include <utility>

#include "measure.hpp"
#include "memory_limit.hpp"
#include "workload_file.hpp"

namespace bench {
namespace {

using gs::detail::index_t;

/// Rank 0 runs Google Benchmark, which decides what runs and for how long, and tells the other ranks to keep step.
class case_runner {
 public:
  case_runner(const std::vector<workload>& cases, context_ptr ranks) : cases_(&cases), ranks_(std::move(ranks)) {}

  /// Returns what went wrong. One case's failure does not stop the others.
  std::set<std::string> lead() {
    for (index_t id = 0; id < std::ssize(*cases_); ++id) {
      benchmark::RegisterBenchmark(case_at(id).name.c_str(), [this, id](benchmark::State& state) {
        lead_case(id, state);
      })->Unit(benchmark::kMillisecond);
    }
    const std::size_t matched = benchmark::RunSpecifiedBenchmarks();
    benchmark::ClearRegisteredBenchmarks();
    announce(no_case);
    if (matched == 0) failures_.insert("no case matches the filter");
    return failures_;
  }

  void follow() {
    for (index_t id = announce(no_case); id != no_case; id = announce(no_case)) {
      if (prepare(id)) continue;
      for (index_t steps = announce(0); steps > 0; --steps) time_step(ready_, *ranks_);
    }
  }

 private:
  static constexpr index_t no_case = -1;

  [[nodiscard]] const workload& case_at(index_t id) const { return (*cases_)[static_cast<std::size_t>(id)]; }

  /// Gives every rank the leader's value; the others pass the least there is.
  index_t announce(index_t value) { return all_reduce_host(*ranks_, "gshard-bench", value, gs::reduce_op::max); }

  /// Makes and checks a case's inputs, of which one set is in memory at a time, and says why if it cannot be timed.
  std::optional<std::string> prepare(index_t id) {
    if (id == current_) return std::nullopt;
    const job& work = case_at(id).work;
    current_ = no_case;
    ready_ = {};
    if (auto shortfall = memory_shortfall(work, ranks_, true)) return shortfall;
    ready_ = work.prepare(ranks_);
    const check_result check = check_against_one_rank(work, ready_, ranks_);
    if (!check.passed()) return gs::detail::text("the result differs from one rank's by ", check.error);
    time_step(ready_, *ranks_);
    current_ = id;
    return std::nullopt;
  }

  void lead_case(index_t id, benchmark::State& state) {
    if (const auto fault = prepare(announce(id))) {
      failures_.insert(case_at(id).name + ": " + *fault);
      return state.SkipWithError(fault->c_str());
    }
    announce(static_cast<index_t>(state.max_iterations));
    const std::int64_t allocations = ranks_->space().memory().system_allocations;
    std::vector<double> times;
    times.reserve(static_cast<std::size_t>(state.max_iterations));
    while (state.KeepRunning()) times.push_back(time_step(ready_, *ranks_).wall);
    const double seconds = median(times);
    state.counters["median_ms"] = 1e3 * seconds;
    state.counters["gflops"] = ready_.flops / seconds / 1e9;
    if (ready_.weight_bytes > 0) state.counters["weight_gbps"] = ready_.weight_bytes / seconds / 1e9;
    state.counters["warm_allocations"] = static_cast<double>(ranks_->space().memory().system_allocations - allocations);
  }

  const std::vector<workload>* cases_;
  context_ptr ranks_;
  index_t current_ = no_case;
  ready_job ready_;
  std::set<std::string> failures_;
};

}  // namespace

void run_workloads(const std::string& path, std::vector<std::string> flags) {
  flags.insert(flags.begin(), "gshard-bench");
  std::vector<char*> arguments(flags.size());
  std::ranges::transform(flags, arguments.begin(), [](std::string& flag) { return flag.data(); });
  int unrecognised = static_cast<int>(arguments.size());
  benchmark::Initialize(&unrecognised, arguments.data());
  if (unrecognised > 1) refuse("'", arguments[1], "' is not a flag of gshard-bench or of Google Benchmark");

  if (gs::detail::run_settings().dry_run_sizes != nullptr)
    refuse("--workloads only times its cases; unset GSHARD_DRY_RUN");
  const workload_file file = read_workloads(path);
  std::set<std::string> failures;
  gs::detail::run_ranks(file.mesh, {}, [&](const context_ptr& ranks) {
    case_runner runner(file.cases, ranks);
    if (ranks->rank() != 0) return runner.follow();
    benchmark::AddCustomContext(
        "gshard", gs::detail::text(ranks->mesh().size(), " ranks on ", ranks->link().name(), "; ", gs::backend_name(),
                                   " and ", gs::detail::gemm_name(dtype::f32)));
    failures = runner.lead();
  });
  benchmark::Shutdown();
  if (!failures.empty()) refuse(path, ": ", gs::detail::joined(failures, "; "));
}

}  // namespace bench
