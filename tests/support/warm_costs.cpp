#include "support/warm_costs.hpp"

namespace test {
namespace {

struct language_model {
  using experts = gs::moe::swiglu_experts<float, line, x>;

  gs::sharded_tensor<float, line, spec<x, whole>> embedding;
  gs::sharded_tensor<gs::bfloat16, line, spec<whole>> scale;
  gs::moe::layer<float, line, x, gs::moe::top2, experts> layer;

  GSHARD_FIELDS(embedding, scale, layer)
};

using token_ids = gs::sharded_tensor<std::int32_t, line, spec<x, whole>>;

auto copying_loss(const language_model& w, const token_ids& ids, gs::random::key key) {
  const auto table = gs::replicate(w.embedding);
  auto stream = gs::nn::rms_norm(gs::nn::embed(table, ids), gs::cast<float>(w.scale));
  const auto heads = gs::nn::rotary(gs::reshape<spec<x, whole, whole, whole>>(stream, {4, 12, 2, 4}),
                                    gs::iota<std::int32_t, spec<whole>>(ids.mesh(), {12}));
  stream += gs::reshape<spec<x, whole, whole>>(gs::nn::attention(heads, heads, heads, {.causal = true}), {4, 12, 8});
  const auto out = w.layer(gs::nn::dropout(stream, 0.01, key), {.key = key});
  return gs::nn::cross_entropy(gs::einsum<"BTM,VM->BTV">(out.y, table), ids) + 0.01 * out.route.balance_loss();
}

}  // namespace

host_costs warm_costs(const line& mesh, const std::function<void(std::uint64_t)>& step) {
  const auto so_far = [&] {
    return host_costs{gs::detail::access::context_of(mesh)->space().host_waits(), mesh.memory().system_allocations};
  };
  for (std::uint64_t i = 0; i < 4; ++i) step(i);
  const host_costs before = so_far();
  for (std::uint64_t i = 4; i < 10; ++i) step(i);
  return {so_far().waits - before.waits, so_far().allocations - before.allocations};
}

void check_training_is_free_of_waits(const line& mesh) {
  gs::detail::access::context_of(mesh)->pads_slots = true;
  const auto& space = gs::detail::access::context_of(mesh)->space();
  const auto keys = gs::random::split<4>(gs::random::key(0));
  const auto read = [](std::int64_t example, std::span<std::int32_t> row) {
    for (std::int32_t i = 0; std::int32_t& id : row) id = (static_cast<std::int32_t>(example) + 5 * i++) % 6;
  };
  for (const auto& rule : std::vector<gs::detail::optimizer_rule>{
           gs::adamw{gs::linear_decay{.peak = 0.05, .steps = 20}}, gs::sgd{.learning_rate = 0.2, .momentum = 0.5},
           gs::adafactor{.learning_rate = 0.1, .min_size_to_factor = 4}}) {
    language_model w{gs::random::normal<float, spec<x, whole>>(mesh, {6, 8}, keys[0]),
                     gs::full<gs::bfloat16, spec<whole>>(mesh, {8}, 1),
                     {{},
                      gs::random::normal<float, spec<whole, whole>>(mesh, {8, 4}, keys[1]),
                      language_model::experts::random(mesh, {4, 8, 8}, keys[2])}};
    gs::optimizer optimizer(rule, w, {.clip_norm = 1, .accumulate = 2});
    gs::batch_stream<std::int32_t, line, spec<x, whole>> batches(mesh, {4, 12}, 7, read);
    const token_ids probe = batches.next();
    const float before = gs::item(copying_loss(w, probe, keys[3]));
    const host_costs costs = warm_costs(mesh, [&](std::uint64_t step) {
      const auto loss = [&, ids = batches.next()](const language_model& at) {
        return copying_loss(at, ids, gs::random::fold_in(keys[3], step));
      };
      optimizer.queue_step(w, gs::value_and_grad(loss, w).gradients);
    });
    CHECK(costs.waits == 0);
    // A CPU's workers take experts at once, and how many blocks they hold together depends on timing.
    if (!space.tiles_for_cache() || space.workers() == 1) CHECK(costs.allocations == 0);
    CHECK(optimizer.updates() == 5);
    CHECK(gs::item(copying_loss(w, probe, keys[3])) < 0.9 * before);
  }
}

}  // namespace test
