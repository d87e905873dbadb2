#include "support/folders.hpp"
#include "support/gradients.hpp"

namespace test {
namespace {

// The stages lie along a. The rows, and every layer's matrix, are split along b.
using micro_batch = on_ab<b, whole>;

struct staged_weights {
  on_ab<whole, whole> tied;
  std::vector<std::pair<on_ab<b, whole>, on_ab<whole>>> layers;

  GSHARD_FIELDS(tied, layers)

  static staged_weights random(const plane& mesh, std::int64_t width = 3) {
    const auto draw = [&](std::uint64_t number) {
      return gs::random::normal<double, spec<whole, whole>>(mesh, {width, width}, gs::random::key(number));
    };
    staged_weights w{draw(0), {}};
    for (std::uint64_t i = 1; i <= 4; ++i) w.layers.emplace_back(gs::split<0, b>(draw(i)), gs::mean<0>(draw(9 + i)));
    return w;
  }

  static int stage_of(std::size_t layer, const plane& mesh) { return static_cast<int>(layer) * mesh.size<a>() / 4; }

  [[nodiscard]] staged_weights kept() const {
    staged_weights w = *this;
    for (std::size_t i = 0; i < layers.size(); ++i) gs::keep_on_stage<a>(w.layers[i], stage_of(i, tied.mesh()));
    return w;
  }

  [[nodiscard]] numbers flat() const {
    staged_weights w = *this;
    gs::gather_from_stages(w);
    numbers all;
    gs::tree_for_each(
        [&](const std::string& /*path*/, const auto& weight) {
          const numbers own = values_of(weight);
          all.insert(all.end(), own.begin(), own.end());
        },
        w);
    return all;
  }
};

/// Beside the rows travel a penalty that each layer adds to, and a count that has no gradient.
struct small_pipeline {
  using carried = std::tuple<micro_batch, on_ab<>, gs::sharded_tensor<std::int32_t, plane, spec<>>>;

  bool remat = false;

  static carried between(const micro_batch& rows) {
    const plane mesh = rows.mesh();
    return {gs::declare<double, spec<b, whole>>(mesh, rows.shape()), gs::declare<double, spec<>>(mesh, {}),
            gs::declare<std::int32_t, spec<>>(mesh, {})};
  }

  static carried first(const staged_weights& w, const micro_batch& rows) {
    return {gs::nn::linear(rows, w.tied), gs::zeros<double, spec<>>(rows.mesh(), {}),
            gs::zeros<std::int32_t, spec<>>(rows.mesh(), {})};
  }

  /// An index of -1 is every stage.
  [[nodiscard]] carried stage(const staged_weights& w, carried in, const micro_batch& rows, int index) const {
    const auto layer = [](const micro_batch& y, const auto& own) {
      return gs::tanh(gs::nn::linear<spec<b, whole>>(y, own.first) + own.second);
    };
    auto& [y, penalty, count] = in;
    for (std::size_t i = 0; i < w.layers.size(); ++i) {
      if (index >= 0 && staged_weights::stage_of(i, rows.mesh()) != index) continue;
      y = remat ? gs::remat(layer, y, w.layers[i]) : layer(y, w.layers[i]);
      penalty = penalty + gs::sum(y * y);
      count = count + 1;
    }
    return in;
  }

  static on_ab<> last(const staged_weights& w, const carried& in, const micro_batch& rows) {
    return gs::sum(gs::nn::linear(std::get<0>(in), w.tied) * rows) +
           std::get<1>(in) / gs::cast<double>(std::get<2>(in));
  }

  /// The same with no pipeline.
  [[nodiscard]] on_ab<> plain_loss(const staged_weights& w, const std::vector<micro_batch>& batches) const {
    on_ab<> total = gs::zeros<double, spec<>>(w.tied.mesh(), {});
    for (const micro_batch& rows : batches) total = total + last(w, stage(w, first(w, rows), rows, -1), rows);
    return total;
  }
};

/// Of different sizes.
std::vector<micro_batch> micro_batches(const plane& mesh, std::int64_t count, std::int64_t rows = 1,
                                       std::int64_t width = 3) {
  std::vector<micro_batch> all;
  all.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i)
    all.push_back(gs::random::normal<double, spec<b, whole>>(mesh, {rows + i % 3, width},
                                                             gs::random::key(static_cast<std::uint64_t>(20 + i))));
  return all;
}

TEST_CASE("a pipeline gives the loss and gradients of the plain model") {
  on_planes([](const plane& mesh) {
    gs::detail::access::context_of(mesh)->overlap = {true, false, 64};
    const staged_weights w = staged_weights::random(mesh);
    for (const std::int64_t count : {1, 2, 9}) {
      INFO(count, " micro-batches");
      const small_pipeline model{count == 2};
      const std::vector<micro_batch> batches = micro_batches(mesh, count);
      const auto expected =
          gs::value_and_grad([&](const staged_weights& traced) { return model.plain_loss(traced, batches); }, w);
      for (const staged_weights& given : {w.kept(), w.kept(), w}) {
        dirty_pool(mesh);
        const auto [loss, gradients] = gs::pipeline_value_and_grad<a>(model, given, batches);
        CHECK(distance(values_of(loss), values_of(expected.value)) < 1e-13);
        CHECK(distance(gradients.flat(), expected.gradients.flat()) < 1e-13);
      }
      CHECK(distance(values_of(gs::pipeline_value<a>(model, w.kept(), batches)), values_of(expected.value)) < 1e-13);
    }
  });
}

struct staged_state {
  staged_weights weights;
  gs::optimizer optimizer;

  GSHARD_FIELDS(weights, optimizer)

  explicit staged_state(staged_weights w)
      : weights(std::move(w)),
        optimizer(gs::adamw{.learning_rate = 0.1}, weights, {.clip_norm = 0.5, .accumulate = 2}) {}
};

TEST_CASE("stages train as one model does, and their checkpoint resumes with stages or without") {
  const scratch_folder folder;
  on_planes([&](const plane& mesh) {
    const std::vector<micro_batch> batches = micro_batches(mesh, 3);
    const auto train = [&](staged_state& state) {
      for (int step = 0; step < 3; ++step)
        state.optimizer.step(state.weights,
                             gs::pipeline_value_and_grad<a>(small_pipeline{}, state.weights, batches).gradients);
    };
    staged_weights start = staged_weights::random(mesh);
    gs::freeze(start.layers[3].second);
    staged_state plain(start);
    staged_state staged(start.kept());
    train(plain);
    train(staged);
    CHECK(gs::item(gs::global_norm(staged.weights)) ==
          doctest::Approx(gs::item(gs::global_norm(plain.weights))).epsilon(1e-12));
    const auto doubled = [](const auto& weight) { return weight * 2; };
    CHECK(distance(gs::tree_map(doubled, staged.weights).flat(), gs::tree_map(doubled, plain.weights).flat()) < 1e-12);
    gs::save(folder / "staged", staged);
    train(plain);
    for (const staged_weights& fresh : {start, start.kept()}) {
      staged_state resumed(fresh);
      gs::load(folder / "staged", resumed);
      train(resumed);
      CHECK(distance(resumed.weights.flat(), plain.weights.flat()) < 1e-12);
    }
  });
}

TEST_CASE("a stage's memory does not grow with the micro-batches, and a dry run counts the bubble") {
  const auto cost_of = [](std::int64_t count) {
    const auto step = [&](const plane& mesh) {
      const std::vector batches(static_cast<std::size_t>(count), micro_batches(mesh, 1, 8192, 4096).front());
      static_cast<void>(
          gs::pipeline_value_and_grad<a>(small_pipeline{}, staged_weights::random(mesh, 4096).kept(), batches));
    };
    return gs::dry_run<plane>({4, 1}, gs::topology::named("h100"), step, {.rank = 1});
  };
  const gs::cost_report few = cost_of(8);
  const gs::cost_report many = cost_of(32);
  CHECK(many.peak_bytes == few.peak_bytes);
  // Three more for the four stages to fill and drain, and less than one for the tied weight's sum over them.
  const double micro_batch_times = few.step.seconds / ((many.step.seconds - few.step.seconds) / (32 - 8));
  CHECK((micro_batch_times > 8 + 3 && micro_batch_times < 8 + 4));
  CHECK(few.step.traffic[gs::collective::collective_permute].bytes ==
        8 * (2 * (std::int64_t{8192} * 4096 * 8 + 8) + 4));
}

struct shrinking_pipeline : small_pipeline {
  static carried first(const staged_weights& w,
                       const micro_batch& rows) {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    return small_pipeline::first(w, gs::slice<0>(rows, 0, 1));
  }
};

TEST_CASE("pitfall: what does not fit a pipeline is refused") {
  if (!can_run(2)) return;
  on_plane(2, 1, [](const plane& mesh) {
    staged_weights w = staged_weights::random(mesh);
    CHECK_ERROR(gs::keep_on_stage<a>(w, 2), invalid_argument, "the stage is 2", "a has 2");
    CHECK_ERROR(gs::keep_on_stage<b>(w, 0), invalid_argument, "'layers.0.0' is split");
    gs::optimizer too_early(gs::sgd{.learning_rate = 1}, w);
    w = w.kept();
    CHECK_ERROR(too_early.step(w, w), invalid_argument, "before making the optimizer");
    CHECK_ERROR(gs::keep_on_stage<a>(w, 0), invalid_argument, "is on stage 1 already");
    CHECK_ERROR(w.layers[mesh.rank() == 0 ? 3 : 0].second * 2, invalid_argument, "kept on another stage");
    CHECK_ERROR(gs::pipeline_value<a>(small_pipeline{}, w, micro_batches(mesh, 0)), invalid_argument,
                "no micro-batches");
  });
  const auto shrinks = [](const plane& mesh) {
    static_cast<void>(
        gs::pipeline_value<a>(shrinking_pipeline{}, staged_weights::random(mesh), micro_batches(mesh, 2, 2)));
  };
  CHECK_ERROR(on_plane(2, 1, shrinks), shape, "stage 0 gave [1, 3], but between() declares [2, 3]");
  const auto reassigns = [](const plane& mesh) {
    staged_weights w = staged_weights::random(mesh).kept();
    for (auto& layer : w.layers) {
      if (gs::is_on_this_stage(layer.first)) layer.first = layer.first * 2;
    }
    static_cast<void>(gs::pipeline_value_and_grad<a>(small_pipeline{}, w, micro_batches(mesh, 2)));
  };
  CHECK_ERROR(on_plane(2, 1, reassigns), collective_mismatch, "call keep_on_stage again");
  const auto disagrees = [](const plane& mesh) {
    static_cast<void>(
        gs::pipeline_value<a>(small_pipeline{}, staged_weights::random(mesh), micro_batches(mesh, 2 + mesh.rank())));
  };
  CHECK_ERROR(on_plane(2, 1, disagrees), collective_mismatch, "different collectives");
}

}  // namespace
}  // namespace test
