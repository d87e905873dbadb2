// The public checks pass what is right, and catch each kind of mistake.

#include <atomic>
#include <gshard/testing.hpp>

#include "support/meshes.hpp"

namespace test {
namespace {

using gs::testing::check_meshes;

TEST_CASE("every mesh of up to so many ranks is tried") {
  if (!can_run_threads()) return;
  std::atomic<int> ranks = 0;
  const auto body = [&](const plane& mesh) {
    ++ranks;
    const auto t = gs::random::normal<float, spec<a, b>>(mesh, {5, 70}, gs::random::key(0));
    return std::tuple(gs::sum<1>(t), gs::argmax<0>(t), gs::log(t));
  };
  check_meshes<plane>(body);
  CHECK(ranks == 1 + 2 * 2 + 2 * 3 + 3 * 4);
  CHECK_ERROR(check_meshes<plane>(body, {.relative = 0, .absolute = 0}), check_failed, "the result '0' at [");
  CHECK_ERROR(check_meshes<plane>(body, {.most_ranks = 0}), invalid_argument, "most_ranks");
  CHECK_ERROR(check_meshes<line>([](const line&) { return 1; }), invalid_argument, "no tensors to check");
}

struct write_shard_total {
  void operator()(const gs::execution_space& space, gs::local_view<double, 1> out,
                  gs::local_view<const double, 1> in) const {
    space.parallel_for(
        out.size(), GSHARD_LAMBDA(std::int64_t) {
          for (std::int64_t i = 0; i < in.size(); ++i) out[0] += in[i];
        });
  }
};

TEST_CASE("a result that depends on the mesh is named, even if only one replica is wrong") {
  if (!can_run_threads()) return;
  const auto falsely_replicated = [](const line& mesh) {
    return gs::local_map<spec<whole>>({1}, write_shard_total{}, gs::from_global<spec<x>>(mesh, {2}, numbers{3, 0}));
  };
  CHECK_ERROR(check_meshes<line>(falsely_replicated), check_failed,
              "check_meshes: on mesh<x=2>, rank 1: the result at [0] is 0, but 3 on one rank");
  CHECK_ERROR(check_meshes<line>([](const line& mesh) { return gs::zeros<bool, spec<x>>(mesh, {mesh.size()}); }),
              check_failed, "has the shape [2], but [1] on one rank");
  const auto off_by_one = [](const line& mesh) {
    return gs::full<std::int64_t, spec<>>(mesh, {}, INT64_MAX - mesh.size() / 4);
  };
  CHECK_ERROR(check_meshes<line>(off_by_one), check_failed, "x=4", "9223372036854775806");
  CHECK_ERROR(
      check_meshes<line>([](const line& mesh) { return gs::zeros<float, spec<x>>(mesh, {mesh.size() < 3 ? 1 : -1}); }),
      shape, "on mesh<x=3>");
}

template <class T>
auto drawn_on(const line& mesh) {
  return gs::random::normal<T, spec<x, whole>>(mesh, {9, 30}, gs::random::key(1));
}

TEST_CASE("right gradients pass in float and double, kinks and all") {
  if (!can_run_threads()) return;
  const auto f = [](const auto& t) { return std::pair(gs::relu(t / 64) * 64, gs::softmax(gs::abs(t))); };
  CHECK_NOTHROW(gs::testing::check_gradients<line>(drawn_on<double>, f, {.most_ranks = 2}));
  CHECK_NOTHROW(gs::testing::check_gradients<line>(drawn_on<float>, f, {.most_ranks = 2, .most_elements = 270}));
  CHECK_ERROR(gs::testing::check_gradients<line>(drawn_on<gs::bfloat16>, f), invalid_argument, "too coarse");
}

TEST_CASE("a gradient that is slightly wrong, lost, or wrong only on a mesh is caught") {
  if (!can_run_threads()) return;
  const auto squared_with = [](double on_one, double on_more) {
    return [=](const auto& t) {
      const double factor = t.mesh().size() == 1 ? on_one : on_more;
      return gs::custom_vjp([=](const auto& v) { return std::pair(v * v, v * factor); },
                            [](const auto& slope, const auto& dy) { return slope * dy; }, t);
    };
  };
  using gs::testing::check_gradients;
  CHECK_ERROR(check_gradients<line>(drawn_on<double>, squared_with(2.0001, 2.0001)), check_failed,
              "the gradient of the input at [", "but finite differences give");
  CHECK_ERROR(check_gradients<line>(drawn_on<float>, squared_with(2.1, 2.1)), check_failed, "finite differences");
  CHECK_ERROR(check_gradients<line>(drawn_on<double>, squared_with(nan, nan)), check_failed, "finite differences");
  CHECK_ERROR(
      check_gradients<line>(drawn_on<float>, [&](const auto& t) { return gs::mean(squared_with(4, 4)(t / 9)); }),
      check_failed, "finite differences");
  CHECK_ERROR(check_gradients<line>(drawn_on<double>, squared_with(2, 4)), check_failed, "x=2", "on one rank");
  CHECK_ERROR(check_gradients<line>(drawn_on<double>, [](const auto& t) { return gs::stop_gradient(t); }), check_failed,
              " is 0, but finite differences");
}

}  // namespace
}  // namespace test
