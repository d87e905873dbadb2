#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job.hpp"

namespace bench {

/// One step on one rank. `wall` ends when every rank has finished, as it does for a caller that waits for the result.
struct step_time {
  double wall = 0;
  double compute = 0;
  double communication = 0;
};

step_time time_step(const ready_job& ready, gs::detail::context& ranks);

double median(std::vector<double> values);

struct check_result {
  double error = 0;  // the largest difference from one rank's result, over that result's largest magnitude
  double tolerance = 0;

  [[nodiscard]] bool passed() const { return error <= tolerance; }
};

/// A collective.
check_result check_against_one_rank(const job& work, const ready_job& ready, const context_ptr& ranks);

/// Figures for one step. Times are medians, averaged over ranks; bytes and allocations are summed over ranks.
struct measurement {
  grid mesh;
  std::string transport;
  int workers = 0;
  int repeats = 0;
  std::vector<std::string> shardings;
  std::vector<std::string> plan;
  double flops = 0;
  double executed_flops = 0;  // in all the products, padding included
  step_time seconds;
  gs::traffic traffic;
  std::int64_t peak_bytes = 0;        // on the busiest rank
  std::int64_t warm_allocations = 0;  // in all timed steps, that the pool could not serve
  std::optional<check_result> check;
};

/// Under a launcher, every process gets it.
measurement measure(const job& work, const grid& mesh, int repeats, bool check);

}  // namespace bench
