#include "common/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <limits>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <system_error>

namespace common {
namespace {

constexpr std::string_view header =
    "step,loss,held_out_loss,learning_rate,gradient_norm,skipped,least_load,most_load,seconds,tokens_per_second";

/// The bytes of a log that hold its header and the whole rows up to a step.
std::uintmax_t length_to_keep(const std::string& path, std::int64_t step) {
  std::ifstream log(path, std::ios::binary);
  std::uintmax_t length = 0;
  for (std::string line; std::getline(log, line); length += line.size() + 1) {
    if (length == 0 && !line.starts_with(header))
      throw std::runtime_error(path + ": it is not a log of a training run; choose another file");
    if (log.eof() || std::strtoll(line.c_str(), nullptr, 10) > step) break;
  }
  return length;
}

/// The rows that are cut may be all that is left of another run.
void keep_copy(const std::string& path) {
  int number = 1;
  const auto name = [&] { return path + '.' + std::to_string(number); };
  while (std::filesystem::exists(name())) ++number;
  std::filesystem::copy_file(path, name());
  std::cerr << "the earlier log is now " << name() << '\n';
}

}  // namespace

void step_record::add_loads(const std::vector<std::int64_t>& loads) {
  const double even = std::accumulate(loads.begin(), loads.end(), 0.0) / static_cast<double>(loads.size());
  for (const std::int64_t got : loads) {
    const double share = static_cast<double>(got) / even;
    const auto [least, most] = load.value_or(std::pair{share, share});
    load = {std::min(least, share), std::max(most, share)};
  }
}

progress::progress(const std::string& log, std::int64_t first_step, std::int64_t last_step)
    : path_(log), last_step_(last_step), on_terminal_(isatty(STDERR_FILENO) == 1) {
  if (log.empty()) return;
  const bool exists = std::filesystem::is_regular_file(log);
  const std::uintmax_t kept = exists ? length_to_keep(log, first_step) : 0;
  if (exists && std::filesystem::file_size(log) > kept) keep_copy(log);
  if (exists) std::filesystem::resize_file(log, kept);
  log_.open(log, std::ios::app);
  if (!log_) throw std::runtime_error(log + ": cannot write it: " + std::generic_category().message(errno));
  if (kept == 0) log_ << header << '\n';
}

void progress::add_for_now(const step_record& record) {
  std::error_code is_no_file;
  log_.flush();
  const std::uintmax_t length = std::filesystem::file_size(path_, is_no_file);
  if (!log_.is_open() || is_no_file) return;
  write_row(record);
  provisional_row_ = length;
}

void progress::write_row(const step_record& r) {
  std::error_code ignored;
  if (const auto start = std::exchange(provisional_row_, std::nullopt))
    std::filesystem::resize_file(path_, *start, ignored);
  log_ << std::setprecision(std::numeric_limits<double>::max_digits10) << r.step << ',' << r.loss << ',';
  if (r.held_out_loss) log_ << *r.held_out_loss;
  log_ << std::setprecision(6) << ',' << r.learning_rate << ',' << r.gradient_norm << ',' << r.skipped << ',';
  if (r.load) log_ << r.load->first;
  log_ << ',';
  if (r.load) log_ << r.load->second;
  log_ << ',' << r.seconds << ',' << r.tokens / r.seconds << '\n' << std::flush;
  if (log_) return;
  std::cerr << path_
            << ": cannot write it, so training goes on without a log: " << std::generic_category().message(errno)
            << '\n';
  log_.close();
}

void progress::add(const step_record& record) {
  if (log_.is_open()) write_row(record);
  ++steps_since_shown_;
  since_shown_.loss += record.loss;
  since_shown_.seconds += record.seconds;
  since_shown_.tokens += record.tokens;
  const bool stays = record.held_out_loss || record.skipped || !on_terminal_;
  if (since_shown_.seconds < (on_terminal_ ? 0.25 : 2) && !record.held_out_loss && !record.skipped) return;

  const auto steps = static_cast<double>(std::exchange(steps_since_shown_, 0));
  const step_record sums = std::exchange(since_shown_, {});
  const auto left = static_cast<std::int64_t>(static_cast<double>(last_step_ - record.step) * sums.seconds / steps);
  std::ostringstream line;
  line << std::fixed << (on_terminal_ ? "\r\x1b[K" : "") << "step " << record.step << '/' << last_step_ << "  loss "
       << std::setprecision(3) << sums.loss / steps << "  " << std::setprecision(0) << sums.tokens / sums.seconds
       << " tokens/s  ";
  if (record.load)
    line << "load " << std::setprecision(2) << record.load->first << " to " << record.load->second << "  ";
  line << left / 60 << ':' << std::setfill('0') << std::setw(2) << left % 60 << " left";
  if (record.held_out_loss) line << "  held out " << std::setprecision(3) << *record.held_out_loss;
  if (record.skipped) line << "  skipped: the gradients are not finite";
  std::cerr << line.str() << (stays ? "\n" : "");
  line_is_open_ = !stays;
}

void progress::finish() {
  if (std::exchange(line_is_open_, false)) std::cerr << '\n';
}

}  // namespace common
