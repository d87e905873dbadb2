// A block that `combine` runs, against the same made of separate operations.

#include <sstream>

#include "support/gradients.hpp"
#include "support/strided.hpp"

namespace test {
namespace {

namespace moe = gs::moe;

struct block_problem {
  on_ab<a, whole, whole> in;
  on_ab<a, whole, whole> logits;
  moe::swiglu_experts<double, plane, a, b> experts;

  GSHARD_FIELDS(in, logits, experts)

  /// Expert 1 is hot, and the last is idle.
  static block_problem on(const plane& mesh, std::int64_t tokens, const moe::expert_sizes& sizes) {
    const auto keys = gs::random::split<3>(gs::random::key(0));
    const auto number = gs::iota<double, spec<whole>>(mesh, {sizes.experts});
    return {gs::random::normal<double, spec<a, whole, whole>>(mesh, {2, tokens, sizes.model}, keys[0]),
            gs::random::normal<double, spec<a, whole, whole>>(mesh, {2, tokens, sizes.experts}, keys[1]) +
                gs::cast<double>(number == 1) * 3 - gs::cast<double>(number == sizes.experts - 1) * 50,
            decltype(experts)::random(mesh, sizes, keys[2])};
  }

  /// The value and all the gradients, for layer(problem, tokens, route).
  template <class Layer>
  [[nodiscard]] numbers differentiated(std::int64_t k, const Layer& layer) const {
    const auto loss = [&](const block_problem& p) {
      const auto route = moe::top_k{.k = k}(p.logits);
      return gs::sum(gs::sin(gs::all_reduce<b>(layer(p, moe::dispatch<a>(p.in, route), route))));
    };
    const auto [value, gradients] = gs::value_and_grad(loss, *this);
    numbers all = values_of(value);
    gs::tree_for_each(
        [&](const std::string& /*path*/, const auto& g) { std::ranges::copy(values_of(g), std::back_inserter(all)); },
        gradients);
    return all;
  }
};

const auto fused_layer = [](const block_problem& p, auto rows, const auto& route) {
  return moe::combine(p.experts(std::move(rows)), route);
};

const auto layer_in_steps = [](const block_problem& p, const auto& rows, const auto& route) {
  const auto hidden = gs::silu(moe::grouped_matmul(rows, p.experts.gate)) * moe::grouped_matmul(rows, p.experts.wi);
  return moe::combine(moe::grouped_matmul(hidden, p.experts.wo), route);
};

TEST_CASE("a fused block has the gradients of its steps, whatever else reads its input or its output") {
  const auto reading_both = [](const block_problem& p, const auto& rows, const auto& route) {
    const auto out = p.experts(rows);
    const auto first = moe::combine(out, route);
    return (first + moe::combine(out * 2, route) + moe::combine(out, route) +
            moe::combine(p.experts(rows * 1), route)) /
           5;
  };
  on_planes([&](const plane& mesh) {
    const block_problem p = block_problem::on(mesh, 9, {6, 4, 5});
    for (const std::int64_t k : {1, 5}) {
      dirty_pool(mesh);
      const numbers expected = p.differentiated(k, layer_in_steps);
      CHECK(distance(p.differentiated(k, fused_layer), expected) < 1e-12);
      CHECK(distance(p.differentiated(k, reading_both), expected) < 1e-12);
    }
  });
}

TEST_CASE("one rank may read a block's input and output, and no result changes") {
  const auto reading_on_one = [](const block_problem& p, const auto& rows, const auto& route) {
    std::ostringstream shown;
    if (p.in.mesh().rank() == 0) shown << rows << rows * 2;
    const auto out = p.experts(rows);
    if (p.in.mesh().rank() == 0) shown << out << out * 2;
    return moe::combine(out, route);
  };
  on_planes([&](const plane& mesh) {
    const block_problem p = block_problem::on(mesh, 9, {6, 4, 5});
    for (const std::int64_t k : {1, 5}) CHECK(p.differentiated(k, reading_on_one) == p.differentiated(k, fused_layer));
  });
}

TEST_CASE("adopted memory may be reused as soon as a dispatch or a block has returned") {
  on_plane(1, 1, [](const plane& mesh) {
    std::vector<float> memory(4, 1);
    const auto adopted = [&] { return gs::from_local<spec<whole, whole, whole>>(mesh, {1, 2, 2}, gs::adopt(memory)); };
    const auto route = moe::top_k{.k = 1}(gs::zeros<float, spec<whole, whole, whole>>(mesh, {1, 2, 1}));
    const auto rows = moe::dispatch<whole>(adopted(), route);
    std::ranges::fill(memory, 2);
    const auto out = moe::relu_block(rows, adopted(), adopted());
    std::ranges::fill(memory, 0);
    CHECK(values_of(moe::combine(out, route)) == numbers(4, 16));
  });
}

TEST_CASE("workers that take waves as they come give the same bits each time") {
  const auto alone = std::make_shared<gs::detail::context>(grid_of({1, 1}), 0, gs::detail::engine_setup{workers_or(3)});
  const block_problem p = block_problem::on(gs::detail::access::make<plane>(alone), 150, {24, 16, 16});
  const numbers first = p.differentiated(3, fused_layer);
  CHECK(distance(first, p.differentiated(3, layer_in_steps)) < 1e-11);
  for (int run = 0; run < 5; ++run) CHECK(p.differentiated(3, fused_layer) == first);
}

TEST_CASE("training keeps none of the experts' outputs") {
  for (const int ranks : {1, 2}) {
    on_plane(ranks, 1, [&](const plane& mesh) {
      block_problem p = block_problem::on(mesh, 64, {8, 256, 2});
      gs::freeze(p.experts);
      std::int64_t kept = 0;
      const auto loss = [&](const block_problem& own) {
        const std::int64_t before = mesh.memory().bytes_in_use;
        const auto route = moe::top_k{.k = 2}(own.logits);
        const auto total = gs::sum(gs::all_reduce<b>(fused_layer(own, moe::dispatch<a>(own.in, route), route)));
        kept = mesh.memory().bytes_in_use - before;
        return total;
      };
      static_cast<void>(gs::value_and_grad(loss, p));
      CHECK(kept < p.in.size() / ranks * 8 / 2);  // the outputs are four times that
    });
  }
}

}  // namespace
}  // namespace test
