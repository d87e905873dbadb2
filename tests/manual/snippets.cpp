// The manual's fragments, each with what it takes for granted. manual_test.py checks that the two stay the same.

#include <cmath>
#include <filesystem>
#include <gshard/gshard.hpp>
#include <iostream>
#include <stdexcept>
#include <string>

namespace {

namespace gs = gshard;
using gs::spec, gs::whole;

void require(bool holds, const char* page) {
  if (!holds) throw std::runtime_error(std::string("a snippet of ") + page + " gives a wrong result");
}

template <class Spec>
auto normal(const auto& mesh,
            const gs::shape<gs::sharded_tensor<float, std::remove_cvref_t<decltype(mesh)>, Spec>::ndim>& shape) {
  return gs::random::normal<float, Spec>(mesh, shape, gs::random::key(5));
}

namespace two_axes {

struct data : gs::axis<"data"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<data, model>;

void plans(const Mesh& mesh) {
  const auto a = normal<spec<data, model>>(mesh, {4, 4});
  const auto b = normal<spec<model, whole>>(mesh, {4, 4});
  using Out = spec<data, whole>;
  constexpr auto plan = gs::einsum_plan<"ab,bc->ac", Out, decltype(a), decltype(b)>;
  static_assert(plan.count(gs::collective::all_gather) == 0);
  std::cout << plan;  // all_reduce over model of the result: partial<spec<data, whole>, model> -> spec<data, whole>
}

}  // namespace two_axes

namespace parallelism {

struct data : gs::axis<"data"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<data, model>;

template <class... Splits>
using tensor = gs::sharded_tensor<float, Mesh, gs::spec<Splits...>>;

auto loss_and_gradients(const auto& x, const auto& weights) {
  const auto loss = [&](const auto& w) { return gs::mean(gs::square(gs::nn::relu_block(x, w.wi, w.wo))); };
  return gs::value_and_grad(loss, weights);
}

namespace data_parallel {
using input = tensor<data, whole>;  // [B, M]
struct weights {
  tensor<whole, whole> wi;  // [M, H]
  tensor<whole, whole> wo;  // [H, M]
  GSHARD_FIELDS(wi, wo)
};
}  // namespace data_parallel

namespace fsdp {
using input = tensor<data, whole>;
struct weights {
  tensor<data, whole> wi;
  tensor<whole, data> wo;
  GSHARD_FIELDS(wi, wo)
};
}  // namespace fsdp

namespace tensor_parallel {
using input = tensor<whole, whole>;
struct weights {
  tensor<whole, model> wi;
  tensor<model, whole> wo;
  GSHARD_FIELDS(wi, wo)
};
}  // namespace tensor_parallel

namespace combined {
using input = tensor<data, whole>;
struct weights {
  tensor<data, model> wi;
  tensor<model, data> wo;
  GSHARD_FIELDS(wi, wo)
};
}  // namespace combined

struct calls {
  std::int64_t all_reduce = 0;
  std::int64_t reduce_scatter = 0;
  std::int64_t all_gather = 0;
  std::int64_t all_to_all = 0;
};

void require_calls(const gs::traffic& moved, const calls& expected) {
  using enum gs::collective;
  require(moved[all_reduce].calls == expected.all_reduce && moved[reduce_scatter].calls == expected.reduce_scatter &&
              moved[all_gather].calls == expected.all_gather && moved[all_to_all].calls == expected.all_to_all &&
              moved[collective_permute].calls + moved[exchange].calls == 0,
          "parallelism.md");
}

void require_close(const auto& split, const auto& replicated) {
  const auto error = gs::sum(gs::square(split - replicated)) / gs::sum(gs::square(replicated));
  require(gs::item(error) < 1e-10, "parallelism.md");
}

/// Compares a step with one in which nothing is split, so that each rank works alone.
template <class Input, class Weights>
void check_block(const Mesh& mesh, const calls& expected) {
  const auto x = normal<spec<whole, whole>>(mesh, {8, 16});
  const data_parallel::weights w{normal<spec<whole, whole>>(mesh, {16, 32}),
                                 normal<spec<whole, whole>>(mesh, {32, 16})};
  const auto alone = loss_and_gradients(x, w);

  const Input split_x = gs::shard<gs::spec_of<Input>>(x);
  const Weights split_w{gs::shard<gs::spec_of<decltype(Weights::wi)>>(w.wi),
                        gs::shard<gs::spec_of<decltype(Weights::wo)>>(w.wo)};
  const gs::traffic before = mesh.traffic();
  const auto found = loss_and_gradients(split_x, split_w);
  require_calls(mesh.traffic() - before, expected);
  require_close(found.value, alone.value);
  require_close(found.gradients.wi, alone.gradients.wi);
  require_close(found.gradients.wo, alone.gradients.wo);
}

void check_input_gradient_of_tensor_parallelism(const Mesh& mesh) {
  const auto wi = normal<spec<whole, model>>(mesh, {16, 32});
  const auto wo = normal<spec<model, whole>>(mesh, {32, 16});
  const gs::traffic before = mesh.traffic();
  const auto found = gs::value_and_grad([&](const auto& x) { return gs::mean(gs::nn::relu_block(x, wi, wo)); },
                                        normal<spec<whole, whole>>(mesh, {8, 16}));
  require_calls(mesh.traffic() - before, {.all_reduce = 2});
}

void check_experts(const Mesh& mesh) {
  const gs::random::key key(0);
  const auto x = normal<spec<data, whole, whole>>(mesh, {2, 12, 16});
  const auto router_matrix = normal<spec<whole, whole>>(mesh, {16, 8});
  const gs::traffic before = mesh.traffic();

  using input = tensor<data, whole, whole>;                  // [G, S, M]
  using experts = gs::moe::relu_experts<float, Mesh, data>;  // wi is [E, M, H], with E split by data
  using layer = gs::moe::layer<float, Mesh, data, gs::moe::top2, experts>;

  const layer moe({}, router_matrix, experts::random(mesh, {.experts = 8, .model = 16, .hidden = 32}, key));
  const input y = moe(x).y;

  require_calls(mesh.traffic() - before, {.all_to_all = 3});  // the counts, the tokens and the results
  static_assert(std::same_as<decltype(experts::wi), tensor<data, whole, whole>>);

  using replicated = gs::moe::relu_experts<float, Mesh, whole>;
  const gs::moe::layer<float, Mesh, whole, gs::moe::top2, replicated> alone(
      {}, router_matrix, {gs::replicate(moe.experts.wi), gs::replicate(moe.experts.wo)});
  require_close(y, alone(gs::replicate(x)).y);

  // The backward pass adds two all-to-alls of rows, and two of a number for each row. Only the loss and the router
  // matrix's gradient are all-reduced.
  const gs::traffic before_step = mesh.traffic();
  const auto found =
      gs::value_and_grad([](const auto& both) { return gs::mean(both.first(both.second).y); }, std::pair{moe, x});
  require_calls(mesh.traffic() - before_step, {.all_reduce = 2, .all_to_all = 7});
}

void check_context(const Mesh& mesh) {
  using heads = tensor<whole, data, model, whole>;  // [B, T, H, D]
  const heads q = normal<gs::spec_of<heads>>(mesh, {1, 9, 2, 4});
  const heads k = q * 2;
  const heads v = q + 1;
  const heads y = gs::nn::attention(q, k, v, {.causal = true});
  require_close(y, gs::nn::attention(gs::replicate(q), gs::replicate(k), gs::replicate(v), {.causal = true}));
}

namespace pipeline {

struct stage : gs::axis<"stage"> {};
using Mesh = gs::mesh<stage, data>;
using rows = gs::sharded_tensor<float, Mesh, gs::spec<data, whole>>;
using layers = std::vector<gs::sharded_tensor<float, Mesh, gs::spec<whole, whole>>>;  // one for each stage

struct staged {
  static rows between(const rows& batch) { return gs::declare<float, gs::spec_of<rows>>(batch.mesh(), batch.shape()); }
  static rows first(const layers& /*w*/, const rows& batch) { return batch; }
  static rows stage(const layers& w, const rows& x, const rows& /*batch*/, int index) {
    return gs::relu(gs::nn::linear(x, w.begin()[index]));
  }
  static auto last(const layers& /*w*/, const rows& x, const rows& batch) { return gs::sum(gs::square(x - batch)); }
};

void check(const Mesh& mesh) {
  layers w(2, normal<spec<whole, whole>>(mesh, {4, 4}));
  const std::vector micro_batches(3, normal<spec<data, whole>>(mesh, {6, 4}));
  const rows& batch = micro_batches[0];
  const auto alone = staged::last(w, staged::stage(w, staged::stage(w, batch, batch, 0), batch, 1), batch) * 3;

  for (int i = 0; auto& layer : w) gs::keep_on_stage<stage>(layer, i++);
  gs::optimizer adam(gs::adamw{.learning_rate = 1e-3}, w);
  const auto [loss, gradients] = gs::pipeline_value_and_grad<stage>(staged{}, w, micro_batches);
  adam.step(w, gradients);

  require_close(loss, alone);
}

}  // namespace pipeline

/// Where the batch is split, one all-reduce is the loss's. FSDP gathers only `wo` again, since x needs no gradient.
void check_all(const Mesh& mesh) {
  check_block<data_parallel::input, data_parallel::weights>(mesh, {.all_reduce = 2});
  check_block<fsdp::input, fsdp::weights>(mesh, {.all_reduce = 1, .reduce_scatter = 2, .all_gather = 3});
  check_block<tensor_parallel::input, tensor_parallel::weights>(mesh, {.all_reduce = 1});
  check_block<combined::input, combined::weights>(mesh, {.all_reduce = 2, .reduce_scatter = 2, .all_gather = 3});
  check_input_gradient_of_tensor_parallelism(mesh);
  check_experts(mesh);
  check_context(mesh);
}

}  // namespace parallelism

struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;

void operations(const Mesh& mesh) {
  const auto x = normal<spec<whole, dev, whole, whole>>(mesh, {1, 14, 15, 2});
  const auto w = normal<spec<whole, whole, whole, whole>>(mesh, {3, 3, 2, 4});
  auto y = gs::nn::convolution(x, w, {.stride = 2, .padding = {1, 0}});
  auto z = gs::nn::max_pool(y, 3, {.stride = 2});
  require(z.shape() == gs::shape<4>{1, 3, 3, 4}, "operations.md");

  const auto t = gs::full<float, spec<dev>>(mesh, {3}, 2);
  auto scaled = gs::local_map<gs::spec<dev>>(
      t.shape(),
      [](const gs::execution_space& space, auto out, auto in) {
        space.parallel_for(in.size(),
                           [=](std::int64_t i) { out[i] = in[i] * static_cast<float>(in.offsets()[0] + i); });
      },
      t);
  require(gs::to_vector(scaled) == std::vector<float>{0, 2, 4}, "operations.md");
}

void experts_layer(const Mesh& mesh) {
  const auto [key, step_key] = gs::random::split<2>(gs::random::key(0));
  const auto x = normal<spec<dev, whole, whole>>(mesh, {2, 3, 512});
  const auto padding = gs::zeros<bool, spec<dev, whole>>(mesh, {2, 3});
  const auto router_matrix = normal<spec<whole, whole>>(mesh, {512, 8});
  const auto task_loss = [](const auto& y) { return gs::mean(gs::square(y)); };

  namespace moe = gs::moe;
  using experts = moe::swiglu_experts<float, Mesh, dev>;

  const moe::layer<float, Mesh, dev, moe::top_k, experts> layer(
      {.k = 2}, router_matrix,  // [M, E], replicated
      experts::random(mesh, {.experts = 8, .model = 512, .hidden = 1024}, key));

  auto out = layer(x, {.key = step_key, .padding = padding});  // x is [G, S, M], with only G split
  auto loss = task_loss(x + out.y) + 0.01 * out.route.balance_loss();
  require(gs::item(loss) > 0 && gs::item(gs::sum(out.route.loads())) == 12, "moe.md");
}

void experts_parts(const Mesh& mesh) {
  namespace moe = gs::moe;
  const gs::random::key key(0);
  const auto x = normal<spec<dev, whole, whole>>(mesh, {2, 3, 8});
  const auto logits = normal<spec<dev, whole, whole>>(mesh, {2, 3, 4});
  const auto padding = gs::zeros<bool, spec<dev, whole>>(mesh, {2, 3});
  const auto [wi, wo] = moe::relu_experts<float, Mesh, dev>::random(mesh, {4, 8, 16}, key);

  auto route = moe::top2{.capacity_factor = 1.25}(logits, {.key = key, .padding = padding});
  auto rows = moe::dispatch<dev>(x, route);
  auto y = moe::combine(moe::relu_block(std::move(rows), wi, wo), route);
  require(y.shape() == x.shape(), "moe.md");
}

struct net {
  gs::sharded_tensor<float, Mesh, gs::spec<whole, dev>> wi;
  gs::sharded_tensor<float, Mesh, gs::spec<dev, whole>> wo;
  GSHARD_FIELDS(wi, wo)
};

struct run_state {  // or any other tree
  std::int64_t step;
  net weights;
  gs::optimizer adam;
  GSHARD_FIELDS(step, weights, adam)
};

void checkpoints(const net& weights, const gs::optimizer& adam) {
  run_state state{0, weights, adam};
  gs::checkpoint_series series("run", 3);  // keeps the last three
  if (const auto last = series.latest()) gs::load(series.path_of(*last), state);
  // ...
  series.save_in_background(state.step, state);
  series.wait();
  require(series.latest() == 0, "checkpoints.md");
}

void training(const Mesh& mesh) {
  using matrix = gs::spec<whole, whole>;
  const gs::random::key key(0);
  const auto x = gs::random::normal<float, matrix>(mesh, {32, 16}, gs::random::fold_in(key, 0));
  const auto y = gs::tanh(x);
  net weights{gs::random::normal<float, gs::spec<whole, dev>>(mesh, {16, 64}, gs::random::fold_in(key, 1)) / 4,
              gs::zeros<float, gs::spec<dev, whole>>(mesh, {64, 16})};

  gs::optimizer adam(gs::adamw{.learning_rate = gs::cosine_decay{.peak = 1e-3, .warmup = 100, .steps = 2000}}, weights,
                     {.clip_norm = 1});
  for (int step = 0; step < 2000; ++step) {
    const auto [loss, gradients] = gs::value_and_grad(
        [&](const net& w) { return gs::mean(gs::square(gs::nn::gelu_block(x, w.wi, w.wo) - y)); }, weights);
    adam.step(weights, gradients);
  }
  require(gs::item(gs::mean(gs::square(gs::nn::gelu_block(x, weights.wi, weights.wo) - y))) < 0.01, "training.md");
  checkpoints(weights, adam);
}

void own_gradient(const Mesh& mesh) {
  const auto total = [](const auto& x) {
    auto y = gs::custom_vjp([](const auto& v) { return std::pair{gs::round(v), v}; },  // the result, and what to keep
                            [](const auto& v, const auto& dy) { return gs::where(gs::abs(v) < 1, dy, 0); }, x);
    return gs::sum(y);
  };
  const auto found = gs::value_and_grad(total, gs::from_global<spec<dev>>(mesh, {2}, {0.25F, 1.75F}));
  require(gs::item(found.value) == 2 && gs::to_vector(found.gradients) == std::vector<float>{1, 0}, "training.md");
}

void tied_weights(const Mesh& mesh) {
  const auto ids = gs::from_global<gs::spec<dev>>(mesh, {2}, {0, 1});
  const auto& labels = ids;
  const auto tied_loss = [&](const auto& table) {  // [V, M]: the embeddings, and the output layer too
    const auto hidden = gs::nn::embed(table, ids);
    return gs::nn::cross_entropy(gs::einsum<"TM,VM->TV">(hidden, table), labels);
  };
  // With rows of 1 and -1, each use gives the first a gradient of -sigmoid(-2).
  const auto found = gs::value_and_grad(tied_loss, gs::from_global<gs::spec<whole, whole>>(mesh, {2, 1}, {1.0, -1.0}));
  require(std::abs(gs::to_vector(found.gradients)[0] + 2 / (1 + std::exp(2.0))) < 1e-12, "training.md");
}

void input(const Mesh& mesh) {
  const std::int64_t examples = 100;
  const gs::random::key key(0);
  gs::batch_stream<std::int32_t, Mesh, gs::spec<dev, whole>> batches(
      mesh, {32, 128}, examples,
      [](std::int64_t example, std::span<std::int32_t> row) { std::ranges::fill(row, example); }, {.key = key});
  auto batch = batches.next();
  require(gs::item(gs::sum(batch)) > 0 && batches.position() == 32, "training.md");
}

void decoding(const Mesh& mesh) {
  using batch = dev;
  const auto table = normal<spec<whole, whole>>(mesh, {9, 8});
  const auto layer = gs::nn::attention_layer<float, Mesh>::random(mesh, {8, 2, 4}, gs::random::key(0));
  gs::nn::kv_cache<gs::sharded_tensor<float, Mesh, spec<batch, whole, whole, whole>>> cache;
  const auto step = [&](const gs::nn::decode_step<Mesh, batch>& now) {
    const auto x = gs::nn::embed(table, now.tokens);  // B slots M; all are at now.position
    layer.remember(x, cache);
    return gs::einsum<"BTM,VM->BTV">(x + layer(x, cache, {.mask = now.mask}), table);
  };
  const auto found = gs::nn::beam_search<batch>(mesh, {20, 20}, step, {.start = 1, .end = 2, .beams = 4});
  require(found.size() == 2 && found[0].size() == 4, "layers.md");

  const auto next = [&](const gs::nn::generate_step<Mesh, batch>& now) {
    const auto x = gs::nn::embed(table, now.tokens);  // B T M; now.positions is for rotary
    cache.truncate(now.lengths);
    layer.remember(x, cache);
    const auto y = x + layer(x, cache, {.causal = true});
    return gs::einsum<"BTM,VM->BTV">(gs::slice<1>(y, y.shape()[1] - 1, y.shape()[1]), table);
  };
  const auto answers = gs::nn::generate<batch>(mesh, {{3, 1, 4}, {5}}, next, {.max_tokens = 20, .ends = {2}});
  require(answers.size() == 2, "layers.md");
}

void fine_tuning(const Mesh& mesh) {
  const gs::random::key key(0);
  const auto x = normal<spec<whole, whole>>(mesh, {2, 16});
  struct {
    gs::sharded_tensor<float, Mesh, spec<whole, dev>> wi, wo;
    GSHARD_FIELDS(wi, wo)
  } weights{normal<spec<whole, dev>>(mesh, {16, 8}), normal<spec<whole, dev>>(mesh, {8, 16})};
  gs::freeze(weights, [](const std::string& path) { return path == "wi"; });
  gs::optimizer adam(gs::adamw{}, weights);  // has state only for wo
  adam.step(weights, weights);

  gs::nn::adaptable<gs::sharded_tensor<float, Mesh, gs::spec<whole, dev>>> w{weights.wi};
  w.adapt({.rank = 4, .alpha = 8}, key);  // freezes w.weight
  const auto [loss, gradients] =
      gs::value_and_grad([&](const auto& adapted) { return gs::mean(gs::square(gs::nn::linear(x, adapted))); }, w);
  w.merge();  // a plain weight again
  require(gs::item(gs::global_norm(gradients)) > 0, "fine_tuning.md");
}

void packed_weights(const Mesh& mesh) {
  const auto x = normal<spec<whole, whole>>(mesh, {2, 64});
  auto w = normal<spec<whole, dev>>(mesh, {64, 8});
  gs::save("plain.safetensors", w);
  w = gs::packed(w, {gs::packing::int4});  // frees the plain copy
  const auto y = gs::nn::linear(x, w);

  w = gs::packed(gs::declare<float, gs::spec<whole, dev>>(mesh, {64, 8}), {gs::packing::int8});
  gs::load("plain.safetensors", w);
  require(gs::item(gs::global_norm(gs::nn::linear(x, w) - y)) < gs::item(gs::global_norm(y)) / 4, "packed_weights.md");
}

void other_layouts(const Mesh& mesh) {
  auto experts = gs::moe::swiglu_experts<float, Mesh, dev>::random(mesh, {4, 16, 32}, gs::random::key(0));
  const auto before = gs::to_vector(experts.wo);
  const char* file = "experts.safetensors";
  const gs::stored both = gs::stored("gate_up_proj", {4, 64, 16}).transposed();
  std::vector<gs::stored> down(4);
  for (std::size_t e = 0; e < 4; ++e) down[e] = gs::stored("down." + std::to_string(e), {16, 32}).transposed();
  const gs::stored_tensors sources{
      {"gate", both.slice(2, 0, 32)}, {"wi", both.slice(2, 32, 64)}, {"wo", gs::stored::stack(down)}};

  gs::save(file, experts, sources);
  experts.wo = gs::declare<float, gs::spec<dev, whole, whole>>(mesh, {4, 32, 16});
  gs::load(file, experts, {.sources = sources});
  require(gs::to_vector(experts.wo) == before, "checkpoints.md");
}

}  // namespace

int main(int argc, char** argv) {
  return gs::launch<two_axes::Mesh>(argc, argv, {1, 1}, two_axes::plans) +
         gs::launch<parallelism::Mesh>(argc, argv, {2, 2}, parallelism::check_all) +
         gs::launch<parallelism::pipeline::Mesh>(argc, argv, {2, 2}, parallelism::pipeline::check) +
         gs::launch<Mesh>(argc, argv, {2}, [](const Mesh& mesh) {
           for (const auto snippet : {operations, experts_layer, experts_parts, training, own_gradient, tied_weights,
                                      input, decoding, fine_tuning, packed_weights, other_layouts})
             snippet(mesh);
         });
}
