#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace common {

struct step_record {
  std::int64_t step = 0;
  double loss = 0;
  double learning_rate = 0;
  double gradient_norm = 0;
  double seconds = 0;
  double tokens = 0;
  /// The least and the most that any expert got, over an even share.
  std::optional<std::pair<double, double>> load;
  bool skipped = false;
  std::optional<double> held_out_loss;

  /// Takes in the tokens that each expert of one layer got.
  void add_loads(const std::vector<std::int64_t>& loads);
};

/// Shows a run's progress on standard error, and writes its CSV log.
class progress {
 public:
  /// A resumed run keeps the log's rows up to `first_step`, and copies the file before it cuts any. An empty path means
  /// no log.
  progress(const std::string& log, std::int64_t first_step, std::int64_t last_step);

  void add(const step_record& record);
  /// Logs a step whose held-out loss is still to come, in case the run is killed first. `add` replaces the row.
  void add_for_now(const step_record& record);
  /// Ends the line that a terminal overwrites.
  void finish();

 private:
  void write_row(const step_record& record);

  std::string path_;
  std::ofstream log_;
  std::optional<std::uintmax_t> provisional_row_;  // where it starts
  std::int64_t last_step_;
  bool on_terminal_;
  bool line_is_open_ = false;
  step_record since_shown_;  // sums
  std::int64_t steps_since_shown_ = 0;
};

}  // namespace common
