// Work and memory grow no faster than the job. These count bytes, and time nothing.

#include "support/reference.hpp"

namespace test {
namespace {

/// Adds up what a rank's kernels read and write.
struct byte_counter final : gs::detail::trace_sink {
  double bytes = 0;

  [[nodiscard]] double now() const override { return 0; }
  void open(const char* /*name*/, gs::detail::span_kind /*kind*/) override {}
  void close() noexcept override {}
  void add_work(const gs::detail::work_done& work) override { bytes += work.bytes; }
  void add_transfer(std::int64_t /*bytes*/, std::string /*axes*/, std::string /*tensor*/) override {}
  void add_step_event(gs::detail::step_event /*event*/) override {}
};

double bytes_touched(const line& mesh, const std::function<void()>& work) {
  const auto counter = std::make_shared<byte_counter>();
  gs::detail::access::context_of(mesh)->space().sink = counter;
  work();
  gs::detail::access::context_of(mesh)->space().sink = nullptr;
  return counter->bytes;
}

TEST_CASE("the gradient of many slices or takes of one tensor costs what they read") {
  on_line(1, [](const line& mesh) {
    const auto cost = [&](int rows, bool takes) {
      const auto every_row = [&](const auto& t) {
        auto total = gs::zeros<float, spec<>>(mesh, {});
        for (int i = 0; i < rows; ++i)
          total += gs::sum(takes ? gs::take<0>(t, gs::full<std::int32_t, spec<whole>>(mesh, {1}, i))
                                 : gs::slice<0>(t, i, i + 1)) *
                   i;
        return total;
      };
      auto t = gs::zeros<float, spec<whole, whole>>(mesh, {rows, 64});
      const double bytes = bytes_touched(mesh, [&] { t = gs::value_and_grad(every_row, t).gradients; });
      CHECK(values_of(t) == values_of(gs::iota<float, spec<whole, whole>, 0>(mesh, {rows, 64})));
      return bytes;
    };
    CHECK(cost(200, false) < 10.5 * cost(20, false));
    CHECK(cost(200, true) < 10.5 * cost(20, true));
  });
}

TEST_CASE("expert choice takes memory in proportion to the experts") {
  if (!can_run(1)) return;
  const auto peak = [](int experts) {
    double bytes = 0;
    on_line(1, [&](const line& mesh) {
      const auto logits = gs::zeros<float, spec<whole, whole, whole>>(mesh, {1, 512, experts});
      CHECK(gs::item(gs::sum(gs::moe::expert_choice{}(logits).loads())) == 512);
      bytes = static_cast<double>(mesh.memory().peak_bytes);
    });
    return bytes;
  };
  CHECK(peak(64) < 8.5 * peak(8));
}

TEST_CASE_TEMPLATE("weights of another type are converted only for the experts in use", W, float, gs::bfloat16) {
  using T = std::conditional_t<std::same_as<W, float>, gs::bfloat16, float>;
  on_line(1, [](const line& mesh) {
    const gs::random::key key(6);
    const auto experts = gs::moe::swiglu_experts<W, line, x>::random(mesh, {32, 16, 64}, key);
    const auto token = gs::random::normal<T, spec<x, whole, whole>>(mesh, {1, 1, 16}, key);
    const auto route = gs::moe::top_k{}(gs::random::normal<float, spec<x, whole, whole>>(mesh, {1, 1, 32}, key));
    const auto rows = gs::moe::dispatch<x>(token, route);
    const auto all_weights = 3.0 * 32 * 16 * 64 * sizeof(W);
    CHECK(bytes_touched(mesh, [&] { static_cast<void>(experts(rows)); }) < all_weights / 3);

    const auto with_gradients = [&](const auto& cast) {
      const auto loss = [&](const auto& w) {
        const auto mixed = gs::moe::swiglu_block(rows, cast(w.gate), cast(w.wi), cast(w.wo));
        return gs::sum(gs::moe::combine(gs::moe::grouped_matmul(mixed, cast(w.wi)), route));
      };
      const auto [value, gradients] = gs::value_and_grad(loss, experts);
      return std::pair{values_of(value), values_of(gs::concat<0>(gradients.gate, gradients.wi))};
    };
    CHECK(with_gradients([](const auto& w) { return w; }) ==
          with_gradients([](const auto& w) { return gs::cast<T>(w); }));
  });
}

}  // namespace
}  // namespace test
