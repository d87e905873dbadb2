// Collectives that involve only their group, and those that are in flight while a rank computes.

#include "support/gradients.hpp"

namespace test {
namespace {

using gs::detail::overlap_policy;

void set_policy(const plane& mesh, overlap_policy policy) { gs::detail::access::context_of(mesh)->overlap = policy; }

TEST_CASE("groups make their own collectives, and no other rank takes part") {
  on_plane(2, 2, [](const plane& mesh) {
    const auto ones = gs::full<float, partial<spec<whole>, b>>(mesh, {3}, 1);
    for (int i = 0; i < 3 * mesh.index<a>(); ++i)
      CHECK(local_values(gs::all_reduce<b>(ones)) == local_values(gs::all_reduce<b>(ones * 1)));
    CHECK(mesh.traffic().total().calls == 6 * mesh.index<a>());
    CHECK(mesh.all_reduce(1) == 4);
  });
}

TEST_CASE("pitfall: calls that differ are found even if they make no rank wait") {
  if (!can_run(2)) return;
  const auto one_way = [](const line& mesh) {
    const auto t = gs::zeros<float, spec<x>>(mesh, {2});
    static_cast<void>(gs::collective_permute<x>(t, {{mesh.rank(), 1 - mesh.rank()}}));
  };
  CHECK_ERROR(on_line(2, one_way), collective_mismatch, "different collectives");
  if (!can_run(4)) return;
  const auto in_groups = [](const plane& mesh) {
    const auto t = gs::zeros<float, spec<b>>(mesh, {2});
    static_cast<void>(gs::collective_permute<b>(t, {{mesh.index<b>(), 1 - mesh.index<b>()}}));
  };
  CHECK_ERROR(on_plane(2, 2, in_groups), collective_mismatch, "different collectives");
}

template <class T>
struct overlapped_model {
  using rows = gs::sharded_tensor<T, plane, spec<axes<a, b>, whole, whole>>;
  using experts = gs::moe::swiglu_experts<float, plane, b>;

  std::vector<gs::sharded_tensor<float, plane, spec<a, whole>>> split;
  std::vector<gs::sharded_tensor<float, plane, spec<axes<a, b>, whole>>> split_twice;
  gs::sharded_tensor<T, plane, spec<whole, whole>> large;
  std::vector<gs::sharded_tensor<T, plane, spec<whole>>> small;
  gs::moe::layer<float, plane, b, gs::moe::top_k, experts> moe;

  GSHARD_FIELDS(split, split_twice, large, small, moe)

  static overlapped_model random(const plane& mesh, std::int64_t expert_count) {
    const auto keys = gs::random::split<5>(gs::random::key(3));
    overlapped_model w;
    for (std::uint64_t i = 0; i < 3; ++i) {
      w.split.push_back(gs::random::normal<float, spec<a, whole>>(mesh, {9, 9}, gs::random::fold_in(keys[0], i)) / 3);
      w.split_twice.push_back(
          gs::random::normal<float, spec<axes<a, b>, whole>>(mesh, {9, 9}, gs::random::fold_in(keys[1], i)) / 3);
      w.small.push_back(gs::full<T, spec<whole>>(mesh, {9}, 0.25));
    }
    w.large = gs::random::normal<T, spec<whole, whole>>(mesh, {9, 9}, keys[2]) / 3;
    w.moe = {{.k = std::min<std::int64_t>(2, expert_count)},
             gs::random::normal<float, spec<whole, whole>>(mesh, {9, expert_count}, keys[3]),
             experts::random(mesh, {expert_count, 9, 5}, keys[4])};
    return w;
  }

  [[nodiscard]] auto loss(bool is_reversed) const {
    rows y = gs::random::normal<T, gs::spec_of<rows>>(large.mesh(), {8, 7, 9}, gs::random::key(4));
    for (std::size_t n = 0; n < 3; ++n) {
      const std::size_t i = is_reversed && n > 0 ? 3 - n : n;
      y = gs::tanh(gs::nn::linear<gs::spec_of<rows>>(y, split[i]) + small[i]);
      y = y + gs::nn::linear<gs::spec_of<rows>>(y, split_twice[i]);
    }
    y = y + moe(gs::nn::linear<gs::spec_of<rows>>(y, large)).y;
    return gs::mean(gs::cast<float>(y * y));
  }
};

/// The loss and gradients of the last of some passes, and what that one received.
template <class T>
std::pair<numbers, gs::traffic_count> last_pass(const plane& mesh, std::int64_t experts, overlap_policy policy,
                                                const std::vector<bool>& orders) {
  set_policy(mesh, policy);
  gs::detail::access::context_of(mesh)->gather_orders.clear();
  const auto w = overlapped_model<T>::random(mesh, experts);
  std::pair<numbers, gs::traffic_count> found;
  for (const bool is_reversed : orders) {
    dirty_pool(mesh);
    const gs::traffic before = mesh.traffic();
    const auto [loss, gradients] = gs::value_and_grad([&](const auto& traced) { return traced.loss(is_reversed); }, w);
    found.second = (mesh.traffic() - before).total();
    found.first = values_of(loss);
    gs::tree_for_each(
        [&](const std::string& /*path*/, const auto& gradient) {
          const numbers own = values_of(gradient);
          found.first.insert(found.first.end(), own.begin(), own.end());
        },
        gradients);
  }
  return found;
}

TEST_CASE("overlap changes no bit and no byte, and cutting work up for it changes only the rounding") {
  on_planes([](const plane& mesh) {
    for (const std::int64_t experts : {1, 3, 20}) {
      INFO(experts, " experts");
      const auto uncut = last_pass<float>(mesh, experts, {}, {false});
      const auto waiting = last_pass<float>(mesh, experts, {true, true, 64}, {false, false});
      const auto overlapped = last_pass<float>(mesh, experts, {true, false, 64}, {false, false});
      CHECK(overlapped.first == waiting.first);
      CHECK(distance(overlapped.first, uncut.first) < 1e-5);
      CHECK(overlapped.second.bytes == waiting.second.bytes);
    }
    CHECK(last_pass<gs::bfloat16>(mesh, 4, {true, false, 64}, {false, false}).first ==
          last_pass<gs::bfloat16>(mesh, 4, {true, true, 64}, {false}).first);
  });
}

TEST_CASE("a pass that leaves the order of the last one gets the right weights, and the next wastes nothing") {
  on_plane(2, 2, [](const plane& mesh) {
    constexpr overlap_policy eager{true, false, 64};
    const auto first = last_pass<float>(mesh, 4, eager, {true});
    const auto surprised = last_pass<float>(mesh, 4, eager, {false, true});
    const auto settled = last_pass<float>(mesh, 4, eager, {false, true, true});
    CHECK(surprised.first == first.first);
    CHECK(surprised.second.calls > first.second.calls);
    CHECK(settled.second.calls == first.second.calls);
  });
}

TEST_CASE("tokens cross groups that have made different numbers of collectives") {
  on_plane(2, 2, [](const plane& mesh) {
    const numbers expected = last_pass<float>(mesh, 4, {}, {false}).first;
    if (mesh.index<b>() == 1)
      static_cast<void>(gs::all_reduce<a>(gs::zeros<float, partial<spec<whole>, a>>(mesh, {3})));
    CHECK(last_pass<float>(mesh, 4, {}, {false}).first == expected);
  });
}

TEST_CASE("small gradients share an all-reduce") {
  on_line(2, [](const line& mesh) {
    const std::vector weights(20, gs::full<float, spec<whole>>(mesh, {5}, 2));
    const auto data = gs::iota<float, spec<x, whole>, 0>(mesh, {4, 5});
    const auto loss_of = [&](const auto& traced) {
      auto total = data * 0;
      for (const auto& weight : traced) total = total + data * weight;
      return gs::sum(total);
    };
    const auto gradients = gs::value_and_grad(loss_of, weights).gradients;
    CHECK(mesh.traffic()[gs::collective::all_reduce].calls == 2);  // with the loss's
    for (const auto& gradient : gradients) CHECK(values_of(gradient) == numbers(5, 6));
  });
}

TEST_CASE("tokens on their way may be read by one rank alone, or by none") {
  on_plane(1, 2, [](const plane& mesh) {
    const auto w = overlapped_model<float>::random(mesh, 4);
    const auto in = gs::random::normal<float, spec<axes<a, b>, whole, whole>>(mesh, {4, 7, 9}, gs::random::key(1));
    const auto uncut = w.moe(in);
    set_policy(mesh, {true, false, 64});
    const auto sent = gs::moe::dispatch<b>(in, uncut.route);
    const auto made = w.moe.experts(sent);
    if (mesh.rank() == 1) CHECK(local_values(sent).size() == local_values(made).size());
    static_cast<void>(gs::moe::dispatch<b>(in, uncut.route));
    CHECK(distance(values_of(gs::moe::combine(made, uncut.route)), values_of(uncut.y)) < 1e-6);
  });
}

TEST_CASE("pitfall: a rank that throws while collectives are in flight is named") {
  if (!can_run(4)) return;
  const auto body = [](const plane& mesh) {
    set_policy(mesh, {true, false, 64});
    const auto w = overlapped_model<float>::random(mesh, 4);
    const auto in = gs::random::normal<float, spec<axes<a, b>, whole, whole>>(mesh, {4, 3000, 9}, gs::random::key(1));
    const auto route = w.moe(in).route;
    if (mesh.rank() == 3) throw std::runtime_error("before sending");
    const auto sent = gs::moe::dispatch<b>(in, route);
    static_cast<void>(gs::moe::combine(w.moe.experts(sent), route));
  };
  CHECK_ERROR(on_plane(2, 2, body), rank_failed, "rank 3 threw: before sending");
  on_plane(2, 2, [](const plane& mesh) { CHECK(mesh.all_reduce(1) == 4); });
}

TEST_CASE("a dry run hides what overlaps, but no more than the links can carry") {
  const auto seconds_with = [](bool overlaps, double link_bandwidth) {
    gs::topology machine = gs::topology::named("h100");
    machine.devices_per_node = 1;
    machine.link_bandwidth = link_bandwidth;
    machine.overlaps = overlaps;
    const auto step = [](const line& mesh) {
      const std::vector weights(16, gs::zeros<float, spec<whole, whole>>(mesh, {4096, 4096}));
      const auto loss_of = [&](const auto& traced) {
        auto y = gs::zeros<float, spec<x, whole>>(mesh, {16384, 4096});
        for (const auto& weight : traced) y = gs::nn::linear(y, weight);
        return gs::sum(y);
      };
      static_cast<void>(gs::value_and_grad(loss_of, weights));
    };
    return gs::dry_run<line>({2}, machine, step).step.seconds;
  };
  const double work = seconds_with(false, 1e18);
  const double rate = 16.0 * 4096 * 4096 * 4 / work;  // at which the sums take as long
  CHECK(seconds_with(false, rate) == doctest::Approx(2 * work).epsilon(0.01).scale(0));
  // The forward pass is a third of the work, and hides nothing.
  CHECK(seconds_with(true, rate) == doctest::Approx(4 * work / 3).epsilon(0.05).scale(0));
  CHECK(seconds_with(true, 4 * rate) < 1.05 * work);
}

}  // namespace
}  // namespace test
