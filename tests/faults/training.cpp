// A training run that fails where training_fault_test.py says: training_faults MODE FOLDER [RANK POINT].

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <gshard/gshard.hpp>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "disk.hpp"

namespace faults {
namespace {

namespace gs = gshard;
using gs::spec, gs::whole;

struct expert : gs::axis<"expert"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<expert, model>;
using experts = gs::moe::relu_experts<double, Mesh, expert, model>;
using layer = gs::moe::layer<double, Mesh, expert, gs::moe::top_k, experts>;

constexpr std::int64_t last_step = 5;

struct run {
  layer weights;
  gs::optimizer adam{gs::adamw{.learning_rate = 0.01}, weights};
  std::int64_t step = 0;
  double loss = 0;

  GSHARD_FIELDS(weights, adam, step, loss)

  explicit run(const Mesh& mesh)
      : weights({.k = 2}, gs::random::normal<double, spec<whole, whole>>(mesh, {8, 4}, gs::random::key(0)),
                experts::random(mesh, {.experts = 4, .model = 8, .hidden = 16}, gs::random::key(1))) {}

  void advance() {
    const auto key = gs::random::fold_in(gs::random::key(2), static_cast<std::uint64_t>(step++));
    const auto x = gs::random::normal<double, spec<expert, whole, whole>>(weights.gate.mesh(), {2, 16, 8}, key);
    const auto found = gs::value_and_grad([&](const layer& w) { return gs::mean(gs::square(w(x).y - x)); }, weights);
    adam.step(weights, found.gradients);
    loss = gs::item(found.value);
  }
};

/// Calls `action` as its rank starts the operation, gradient or collective with this number.
class tripwire final : public gs::detail::trace_sink {
 public:
  tripwire(std::int64_t point, std::function<void()> action) : point_(point), action_(std::move(action)) {}

  [[nodiscard]] std::int64_t points() const { return points_; }

  void open(const char* /*name*/, gs::detail::span_kind /*kind*/) override {
    if (points_++ == point_) action_();
  }

  [[nodiscard]] double now() const override { return 0; }
  void close() noexcept override {}
  void add_work(const gs::detail::work_done& /*work*/) override {}
  void add_transfer(std::int64_t /*bytes*/, std::string /*axes*/, std::string /*tensor*/) override {}
  void add_step_event(gs::detail::step_event /*event*/) override {}

 private:
  std::int64_t point_;
  std::int64_t points_ = 0;
  std::function<void()> action_;
};

struct request {
  std::string mode;
  std::filesystem::path folder;
  int rank = 0;
  std::int64_t point = 0;
};

void say(const Mesh& mesh, const char* name, double value) {
  if (mesh.rank() == 0) std::cout << name << ' ' << std::setprecision(17) << value << '\n' << std::flush;
}

std::shared_ptr<tripwire> plant_fault(const Mesh& mesh, const request& asked) {
  const auto wire = std::make_shared<tripwire>(mesh.rank() == asked.rank ? asked.point : -1, [&] {
    if (asked.mode == "throw") throw std::runtime_error("planned");
    if (asked.mode == "die") std::raise(SIGKILL);
    if (asked.mode == "stall") std::this_thread::sleep_for(std::chrono::hours(1));
    if (asked.mode == "stray") static_cast<void>(mesh.all_reduce(1));
  });
  gs::detail::access::context_of(mesh)->space().sink = wire;
  if (mesh.rank() == asked.rank) {
    const disk_fault fault = asked.mode == "fill-disk" ? disk_fault::fills : disk_fault::none;
    plan_disk_fault(asked.mode == "die-saving" ? disk_fault::kills : fault, asked.point);
  }
  return wire;
}

/// Saves each step twice: in the background into a series, and over one checkpoint.
void train(const Mesh& mesh, const request& asked) {
  run state(mesh);
  gs::checkpoint_series series(asked.folder / "series", 1);
  series.save(0, state);
  gs::save(asked.folder / "single", state);
  const auto wire = plant_fault(mesh, asked);
  while (state.step < last_step) {
    state.advance();
    series.wait();
    say(mesh, "series", static_cast<double>(state.step - 1));
    series.save_in_background(state.step, state);
    gs::save(asked.folder / "single", state);
    say(mesh, "single", static_cast<double>(state.step));
    if (state.step != last_step - 1) continue;
    // Every run gets as far as these, however its ranks race.
    say(mesh, "points", static_cast<double>(mesh.all_reduce(wire->points(), gs::reduce_op::min)));
    say(mesh, "disk_calls", static_cast<double>(mesh.all_reduce(disk_calls(), gs::reduce_op::max)));
  }
  series.wait();
  say(mesh, "loss", state.loss);
}

void resume(const Mesh& mesh, const request& asked) {
  const gs::checkpoint_series series(asked.folder / "series");
  for (const auto& [name, path] :
       {std::pair{"series", series.path_of(series.latest().value_or(-1))}, {"single", asked.folder / "single"}}) {
    run state(mesh);
    gs::load(path, state);
    say(mesh, name, static_cast<double>(state.step));
    while (state.step < last_step) state.advance();
    say(mesh, (name + std::string("_loss")).c_str(), state.loss);
  }
}

/// The most that any rank holds after a tenth of the steps, and after all.
void watch_memory(const Mesh& mesh, std::int64_t steps) {
  run state(mesh);
  for (const std::string when : {"early", "late"}) {
    while (state.step < (when == "early" ? steps / 10 : steps)) state.advance();
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    say(mesh, (when + "_resident").c_str(), mesh.all_reduce(pages * getpagesize(), gs::reduce_op::max));
    say(mesh, (when + "_in_use").c_str(),
        mesh.all_reduce(static_cast<double>(mesh.memory().bytes_in_use), gs::reduce_op::max));
  }
}

}  // namespace
}  // namespace faults

int main(int argc, char** argv) {
  using namespace faults;
  return gs::launch<Mesh>(argc, argv, {2, 2}, [&](const Mesh& mesh) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const bool has_point = words.size() > 2;
    const request asked{words.at(0), words.at(1), has_point ? std::stoi(words[2]) : 0,
                        has_point ? std::stoll(words.at(3)) : 0};
    if (asked.mode == "resume") return resume(mesh, asked);
    if (asked.mode == "last") return watch_memory(mesh, asked.point);
    train(mesh, asked);
  });
}
