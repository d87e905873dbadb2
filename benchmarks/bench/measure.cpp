#include "measure.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <memory>

#include "memory_limit.hpp"

namespace bench {
namespace {

using namespace gs::detail;

template <class T>
T over_ranks(context& ranks, T value, gs::reduce_op op = gs::reduce_op::sum) {
  return all_reduce_host(ranks, "gshard-bench", value, op);
}

template <class T>
double relative_error(const array& result, const array& expected) {
  const std::vector<T> got = download<T>(result, result.local.size());
  const std::vector<T> want = download<T>(expected, expected.local.size());
  double difference = 0;
  double largest = std::numeric_limits<double>::min();
  for (std::size_t i = 0; i < want.size(); ++i) {
    const double gap = std::abs(convert<double>(got[i]) - convert<double>(want[i]));
    if (std::isnan(gap)) return std::numeric_limits<double>::infinity();
    difference = std::max(difference, gap);
    largest = std::max(largest, std::abs(convert<double>(want[i])));
  }
  return difference / largest;
}

// Summing in another order moves a result by some tens of roundings; 16-bit types sum in float and round a few times.
double tolerance_of(dtype type) {
  if (is_narrow(type)) return type == dtype::bf16 ? 3e-2 : 4e-3;
  return type == dtype::f64 ? 1e-12 : 1e-4;
}

void time_steps(measurement& result, const ready_job& ready, context& ranks) {
  const std::int64_t allocations = ranks.space().memory().system_allocations;
  const gs::traffic before = ranks.traffic();
  const double flops = ranks.space().flops();
  std::vector<step_time> times(static_cast<std::size_t>(result.repeats));
  for (step_time& time : times) time = time_step(ready, ranks);
  const gs::traffic moved = ranks.traffic() - before;
  const gs::memory_stats memory = ranks.space().memory();

  for (const auto part : {&step_time::wall, &step_time::compute, &step_time::communication}) {
    std::vector<double> values(times.size());
    std::ranges::transform(times, values.begin(), part);
    result.seconds.*part = over_ranks(ranks, median(values)) / ranks.mesh().size();
  }
  for (std::size_t i = 0; i < collective_names.size(); ++i) {
    const auto kind = static_cast<gs::collective>(i);
    result.traffic[kind] = {moved[kind].calls / result.repeats, over_ranks(ranks, moved[kind].bytes) / result.repeats,
                            0};
  }
  result.executed_flops = over_ranks(ranks, ranks.space().flops() - flops) / result.repeats;
  result.warm_allocations = over_ranks(ranks, memory.system_allocations - allocations);
  result.peak_bytes = over_ranks(ranks, memory.peak_bytes, gs::reduce_op::max);
}

}  // namespace

step_time time_step(const ready_job& ready, context& ranks) {
  using clock = std::chrono::steady_clock;
  const double before = ranks.traffic().total().seconds;
  ranks.space().report(step_event::marked);
  const auto start = clock::now();
  ready.step();
  ranks.space().fence();
  const seconds own = clock::now() - start;
  ranks.barrier("the end of a step");
  const double communication = ranks.traffic().total().seconds - before;
  return {seconds(clock::now() - start).count(), own.count() - communication, communication};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

check_result check_against_one_rank(const job& work, const ready_job& ready, const context_ptr& ranks) {
  array result = ready.step();
  const layout everywhere = layout::replicated(result.shape.size());
  result = reshard("gshard-bench", std::move(result), everywhere);
  double error = 0;
  if (ranks->rank() == 0) {
    const auto alone =
        std::make_shared<context>(with_one_rank(ranks->mesh()), 0, engine_setup{ranks->space().workers()});
    const array expected = work.prepare(alone).step();
    error = with_dtype(result.type, [&]<class T>(T /*type*/) { return relative_error<T>(result, expected); });
  }
  return {over_ranks(*ranks, error, gs::reduce_op::max), tolerance_of(result.type)};
}

measurement measure(const job& work, const grid& mesh, int repeats, bool check) {
  measurement reported;
  std::optional<std::string> refusal;
  run_ranks(mesh, {}, [&](const context_ptr& ranks) {
    const auto shortfall = memory_shortfall(work, ranks, check);
    const bool leads_process = ranks->rank() == 0 || under_mpi_launcher();
    if (leads_process) refusal = shortfall;
    if (shortfall) return;
    const ready_job ready = work.prepare(ranks);
    measurement result{ranks->mesh(),
                       ranks->link().name(),
                       ranks->space().workers(),
                       repeats,
                       ready.shardings,
                       ready.plan,
                       ready.flops,
                       0,
                       {},
                       {},
                       0,
                       0,
                       {}};
    constexpr int warm_ups = 2;
    for (int i = 0; i < warm_ups; ++i) time_step(ready, *ranks);
    time_steps(result, ready, *ranks);
    if (check) result.check = check_against_one_rank(work, ready, ranks);
    if (leads_process) reported = result;
  });
  if (refusal) refuse(*refusal);
  return reported;
}

}  // namespace bench
