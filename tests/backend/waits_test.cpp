// What must never make the host wait for a GPU. Every backend counts the calls that would.

#include <gshard/backend/gemm.hpp>

#include "support/reference.hpp"
#include "support/warm_costs.hpp"

namespace test {
namespace {

gs::detail::executor& space_of(const line& mesh) { return gs::detail::access::context_of(mesh)->space(); }

bool keeps_counts_on_device(const line& mesh) {
  const bool keeps = reads_sizes_on_device(space_of(mesh), gs::detail::dtype::bf16);
  if (!keeps) skip("it needs guarded memory, or CUTLASS on a GPU");
  return keeps;
}

TEST_CASE("reading, fencing and a large upload each count as a wait") {
  on_line(1, [](const line& mesh) {
    const auto t = gs::zeros<float, spec<>>(mesh, {});
    const auto upload = [&](std::int64_t count) {
      const std::vector<float> values(static_cast<std::size_t>(count));
      return warm_costs(mesh, [&](auto) { static_cast<void>(gs::from_global<spec<x>>(mesh, {count}, values)); }).waits;
    };
    CHECK(warm_costs(mesh, [&](auto) { static_cast<void>(gs::item(t)); }).waits == 6);
    CHECK(warm_costs(mesh, [&](auto) { mesh.fence(); }).waits == 6);
    CHECK(upload(1000) == 0);
    CHECK(upload(gs::detail::largest_queued_upload / 4 + 1) == 6);
  });
}

TEST_CASE("uploads that do not wait keep their values, however far the host gets ahead") {
  on_line(1, [](const line& mesh) {
    std::vector<std::int32_t> values(700'001);
    auto total = gs::zeros<std::int32_t, spec<x>>(mesh, {std::ssize(values)});
    for (std::int32_t i = 1; i <= 12; ++i) {
      std::ranges::fill(values, i);
      total += gs::from_global<spec<x>>(mesh, total.shape(), values);
    }
    CHECK(gs::item(gs::all(total == 78)));
  });
}

TEST_CASE("a training step with a capacity makes no wait and no allocation") {
  on_lines([](const line& mesh) {
    // The other transports move a GPU's data with the host's help.
    if (mesh.size() == 1 || mesh.transport() == "NCCL")
      check_training_is_free_of_waits(mesh);
    else
      skip("it needs one rank, or NCCL");
  });
}

struct dropless_problem {
  using stack = gs::sharded_tensor<gs::bfloat16, line, spec<x, whole, whole>>;

  gs::moe::layer<gs::bfloat16, line, x, gs::moe::top_k, gs::moe::swiglu_experts<gs::bfloat16, line, x>> layer;
  gs::sharded_tensor<float, line, spec<x, whole>> bias;
  stack in;

  GSHARD_FIELDS(layer, bias, in)

  /// On a GPU each product spans several of CUTLASS's tiles, and there are more experts than its scheduler takes at
  /// once.
  static constexpr gs::moe::expert_sizes sizes =
      gs::detail::on_gpu ? gs::moe::expert_sizes{40, 200, 520} : gs::moe::expert_sizes{9, 16, 24};
  static constexpr std::int64_t length = gs::detail::on_gpu ? 2800 : 7;

  static dropless_problem on(const line& mesh) {
    const auto keys = gs::random::split<3>(gs::random::key(0));
    return {{{.k = 2},
             gs::random::normal<gs::bfloat16, spec<whole, whole>>(mesh, {sizes.model, sizes.experts}, keys[0]),
             decltype(layer.experts)::random(mesh, sizes, keys[1])},
            gs::random::normal<float, spec<x, whole>>(mesh, {sizes.experts, sizes.model}, keys[2]),
            {}};
  }

  /// The built-in layer, and then one of the user's own. Its router leaves most experts idle, and its norm would make
  /// NaNs of spare rows that held zeros. So many sevenths of each group's tokens are not padding.
  [[nodiscard]] auto differentiated(std::uint64_t seed, std::int64_t real) const {
    dropless_problem p = *this;
    const line mesh = bias.mesh();
    p.in =
        gs::random::normal<gs::bfloat16, spec<x, whole, whole>>(mesh, {3, length, sizes.model}, gs::random::key(seed));
    const auto loss = [&](const dropless_problem& at) {
      const auto padding = gs::iota<std::int32_t, spec<x, whole>, 1>(mesh, {3, length}) >= real * length / 7;
      const stack y = at.layer(at.in, {.padding = padding}).y;
      const auto logits = gs::cast<float>(gs::slice<2>(at.in, 0, sizes.experts));
      const auto best = gs::largest(gs::slice<2>(logits, 0, 3), 1);
      const auto route = gs::moe::assign_slots(logits, best.indices + 1, best.values, {.padding = padding});
      auto rows = gs::moe::grouped_matmul(gs::moe::dispatch<x>(at.in, route), at.layer.experts.wi);
      rows = gs::moe::dropout(rows * gs::rsqrt(gs::mean<1>(gs::square(rows))), 0.1, gs::random::key(seed));
      const auto out = gs::moe::grouped_matmul(rows, at.layer.experts.wo) +
                       gs::moe::per_expert(rows, gs::cast<gs::bfloat16>(at.bias));
      return gs::sum(gs::square(gs::cast<float>(y + gs::moe::combine(out, route))));
    };
    return gs::value_and_grad(loss, p);
  }
};

TEST_CASE("a dropless layer on one rank makes no wait and no allocation, forward or backward") {
  on_line(1, [](const line& mesh) {
    if (!keeps_counts_on_device(mesh)) return;
    const dropless_problem p = dropless_problem::on(mesh);
    const host_costs costs = warm_costs(
        mesh, [&](std::uint64_t step) { static_cast<void>(p.differentiated(step, static_cast<int>(step % 8))); });
    CHECK(costs.waits == 0);
    CHECK(costs.allocations == 0);
  });
}

TEST_CASE("counts on the device give the values and gradients of counts on the host") {
  on_line(1, [](const line& mesh) {
    if (!keeps_counts_on_device(mesh)) return;
    const dropless_problem p = dropless_problem::on(mesh);
    for (const std::int64_t real : {7, 3, 0}) {
      const auto results = [&](bool on_device) {
        gs::detail::access::context_of(mesh)->pads_slots = on_device;
        dirty_pool(mesh);
        return p.differentiated(1, real);
      };
      const auto got = results(true);
      const auto expected = results(false);
      CHECK(distance(values_of(got.value), values_of(expected.value)) < 0.01);
      const auto compare = [](const std::string& path, const auto& one, const auto& other) {
        CHECK_MESSAGE(gs::item(gs::global_norm(one - other)) <= 0.02 * gs::item(gs::global_norm(other)), path);
      };
      gs::tree_for_each(compare, got.gradients, expected.gradients);
    }
  });
}

TEST_CASE("offsets that stayed on the device are read once, when they are asked for") {
  on_line(1, [](const line& mesh) {
    if (!keeps_counts_on_device(mesh)) return;
    using by_group = spec<x, whole, whole>;
    const auto choices = gs::from_global<by_group>(mesh, {2, 2, 1}, std::vector<std::int64_t>{2, -1, 0, 2});
    const auto route =
        gs::moe::assign_slots(gs::zeros<float, by_group>(mesh, {2, 2, 4}), choices, gs::cast<float>(choices));
    const auto rows = gs::moe::dispatch<x>(gs::zeros<gs::bfloat16, by_group>(mesh, {2, 2, 8}), route);
    const auto waits = space_of(mesh).host_waits();
    CHECK(position(rows.offsets().begin(), rows.offsets().end()) == position{0, 1, 1, 3, 4});  // the last is spare
    CHECK(space_of(mesh).host_waits() == waits + 1);
  });
}

}  // namespace
}  // namespace test
