// Opens the checkpoint of format 1 that is named, which a mesh of 2 by 2 wrote from `written`, on another mesh.

#include <cmath>
#include <cstdint>
#include <gshard/gshard.hpp>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace released_checkpoint {
namespace {

namespace gs = gshard;
using gs::axes, gs::spec, gs::whole;

struct row : gs::axis<"row"> {};
struct column : gs::axis<"column"> {};
using Mesh = gs::mesh<row, column>;

template <class T, class... Splits>
using tensor = gs::sharded_tensor<T, Mesh, spec<Splits...>>;
using experts = gs::moe::swiglu_experts<double, Mesh, row, column>;

/// Fields of gshard's own types name their tensors in the file, so these names are fixed too.
struct weights {
  gs::moe::layer<double, Mesh, row, gs::moe::grouped_sigmoid, experts> layer;
  gs::nn::attention_layer<float, Mesh, column> attention;

  GSHARD_FIELDS(layer, attention)
};

struct state {
  weights model;
  std::vector<gs::optimizer> optimizers;
  gs::batch_stream<std::int32_t, Mesh, spec<row>> batches;
  tensor<gs::bfloat16, axes<column, row>> narrow;
  tensor<std::int64_t, row> counts;
  tensor<bool, column> flags;
  tensor<std::int32_t, row, whole> empty;
  bool done;
  int step;
  double rate;
  gs::random::key key;
  std::string note;

  GSHARD_FIELDS(model, optimizers, batches, narrow, counts, flags, empty, done, step, rate, key, note)
};

weights ramps(const Mesh& mesh, int scale) {
  const auto in = gs::iota<double, spec<row, whole, column>>(mesh, {3, 2, 3}) * scale;
  const auto heads = gs::iota<float, spec<whole, column, whole>>(mesh, {2, 2, 2}) * scale;
  return {{{}, gs::iota<double, spec<whole, whole>>(mesh, {2, 3}) * scale, {in, in * 2, gs::transpose<0, 2, 1>(in)}},
          {heads, heads * 2, heads * 3, gs::transpose<1, 0, 2>(heads)}};
}

state fresh(const Mesh& mesh, int scale) {
  const weights model = ramps(mesh, scale);
  const auto read = [](std::int64_t example, std::span<std::int32_t> value) { value[0] = static_cast<int>(example); };
  const gs::random::key key(static_cast<std::uint64_t>(scale));
  return {model,
          {gs::optimizer(gs::sgd{.momentum = 0.5}, model), gs::optimizer(gs::adamw{}, model, {.accumulate = 2}),
           gs::optimizer(gs::adafactor{.min_size_to_factor = 3, .momentum = 0.5}, model)},
          {mesh, {4}, 11, read, {.key = key}},
          gs::iota<gs::bfloat16, spec<axes<column, row>>>(mesh, {5}) * scale,
          gs::iota<std::int64_t, spec<row>>(mesh, {3}) * (std::int64_t{scale} << 40),
          gs::iota<std::int32_t, spec<column>>(mesh, {3}) == scale,
          gs::zeros<std::int32_t, spec<row, whole>>(mesh, {0, 2}),
          scale > 0,
          -scale,
          0.1 * scale,
          key,
          scale > 0 ? "naïve" : ""};
}

void advance(state& s, int steps) {
  for (int step = 0; step < steps; ++step) {
    for (gs::optimizer& optimizer : s.optimizers) optimizer.step(s.model, ramps(s.counts.mesh(), step + 1));
    static_cast<void>(s.batches.next());
  }
}

state written(const Mesh& mesh) {
  state s = fresh(mesh, 1);
  advance(s, 3);
  return s;
}

void check(const Mesh& mesh, const char* folder) {
  state found = fresh(mesh, 0);
  gs::load(folder, found);
  state expected = written(mesh);
  // One more step brings out what the optimizers and the stream hold.
  advance(found, 1);
  advance(expected, 1);
  const auto compare = [](const std::string& path, const auto& a, const auto& b) {
    if (gs::item(gs::sum(gs::abs(gs::cast<double>(a) - gs::cast<double>(b)))) < 1e-4) return;
    throw std::runtime_error(path + " differs");
  };
  const auto tensors = [](state& s) { return std::tuple(s.model, s.narrow, s.counts, s.flags, s.batches.next()); };
  gs::tree_for_each(compare, tensors(found), tensors(expected));
  if (!found.done || found.step != -1 || found.rate != 0.1 || found.key != gs::random::key(1) || found.note != "naïve")
    throw std::runtime_error("a plain field differs");
}

}  // namespace
}  // namespace released_checkpoint

int main(int argc, char** argv) {
  using namespace released_checkpoint;
  return gs::launch<Mesh>(argc, argv, {1, 3}, [&](const Mesh& mesh) { check(mesh, argv[argc - 1]); });
}
