#include "common/stop_signals.hpp"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace common {
namespace {

std::atomic<int> caught_signal = 0;
constexpr std::array stop_signals{SIGINT, SIGTERM, SIGUSR1};

/// A second signal ends the run at once. SIGHUP does not count, since a terminal that closes may send several.
void note_signal(int number) {
  caught_signal = number;
  for (const int next : stop_signals) static_cast<void>(std::signal(next, SIG_DFL));
}

}  // namespace

void catch_stop_signals() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const int number : stop_signals) static_cast<void>(std::signal(number, note_signal));
    const bool is_under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
    if (!is_under_nohup) static_cast<void>(std::signal(SIGHUP, [](int number) { caught_signal = number; }));
  });
}

bool is_interrupted(const any_mesh& mesh) { return mesh.largest(caught_signal.load()) != 0; }

int with_gentle_signals(const std::function<int()>& start) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // Ctrl-C also ends a `tee`, and the save must outlive it
  const int status = start();
  return status == 0 && caught_signal != 0 && caught_signal != SIGUSR1 ? 128 + caught_signal : status;
}

}  // namespace common
