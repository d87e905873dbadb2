// The NCCL transport against a stand-in for NCCL. Builds for a GPU run the whole suite on the real one instead.

#include <gshard/backend/gpu_choice.hpp>
#include <gshard/comm/nccl.hpp>

#include "support/reference.hpp"

namespace test {
namespace {

using gs::detail::context_ptr;
using gs::detail::seconds;

struct mock_queue {
  std::function<void()> on_wait;
  bool stalls = false;
  [[nodiscard]] std::function<bool()> mark(int /*stream*/) const {
    return [ends = !stalls] { return ends; };
  }
  static void fence() {}
  static int stream() { return 0; }
  int fork() { return ++forks; }
  void join() { ++joins; }
  int forks = 0;
  int joins = 0;
};

void on_mock_nccl(const std::vector<int>& sizes, const std::function<void(const context_ptr&, mock_queue&)>& body,
                  seconds timeout = seconds(60)) {
  std::vector<mock_queue> queues(static_cast<std::size_t>(grid_of(sizes).size()));
  run_ranks(grid_of(sizes), {}, [&](const context_ptr& ranks) {
    mock_queue& queue = queues[static_cast<std::size_t>(ranks->rank())];
    const auto links = std::make_shared<gs::detail::nccl_communicators>(ranks->rank(), timeout);
    ranks->connect(
        std::make_unique<gs::detail::nccl_transport<mock_queue>>(ranks->disconnect(), ranks->space(), queue, links));
    body(ranks, queue);
  });
}

TEST_CASE("over NCCL every layout reaches every other, with even, uneven and empty shards") {
  if (!can_run_threads()) return;
  for (const auto& sizes : std::vector<std::vector<int>>{{3}, {2, 2}}) {
    on_mock_nccl(sizes, [](const context_ptr& ranks, mock_queue& /*queue*/) {
      dirty_pool(ranks);
      for (const position& shape : {position{12, 12}, {5, 1}, {0, 2}})
        check_every_pair(ranks, shape, gs::detail::dtype::f32);
      check_every_pair(ranks, {7}, gs::detail::dtype::bf16);
      CHECK(all_reduce_host<std::int64_t>(*ranks, "test", ranks->rank(), gs::reduce_op::max) ==
            ranks->mesh().size() - 1);
      CHECK(all_reduce_host<double>(*ranks, "test", ranks->rank() + 1, gs::reduce_op::min) == 1);
    });
  }
}

TEST_CASE("over NCCL a ring's transfers go on a second stream") {
  if (!can_run_threads()) return;
  on_mock_nccl({3}, [](const context_ptr& ranks, mock_queue& queue) {
    const auto mesh = gs::detail::access::make<line>(ranks);
    const auto t = gs::iota<float, spec<x>>(mesh, {4});
    CHECK(values_of(gs::ring_einsum<"a,b->a", spec<x>>(t, t)) == numbers{0, 6, 12, 18});
    CHECK((queue.forks == 2 && queue.joins == 2));
  });
}

void add_ones(const context_ptr& ranks) { all_reduce_host<double>(*ranks, "test", 1, gs::reduce_op::sum); }

TEST_CASE("a run that ends well finalises its communicators on all ranks, and only then destroys them") {
  if (!can_run_threads()) return;
  const std::pair<int, int> before{mock_nccl_aborts, mock_nccl_destroys};
  on_mock_nccl({3}, [](const context_ptr& ranks, mock_queue& /*queue*/) { add_ones(ranks); });
  CHECK(mock_nccl_aborts == before.first);
  CHECK(mock_nccl_destroys == before.second + 3);
}

TEST_CASE("the watchdog aborts NCCL while the rank is blocked elsewhere, and every rank hears of it") {
  if (!can_run_threads()) return;
  const auto failing = [](bool stalls) {
    const int before = mock_nccl_aborts;
    const auto body = [&](const context_ptr& ranks, mock_queue& queue) {
      queue.stalls = stalls && ranks->rank() == 1;
      add_ones(ranks);
      if (ranks->rank() == 1) {
        if (!stalls) mock_nccl_failing = 1;
        while (mock_nccl_aborts == before) std::this_thread::yield();  // as a call into the driver would wait
        mock_nccl_failing = -1;
        CHECK_THROWS_AS(queue.on_wait(), gs::error);
      }
      add_ones(ranks);
    };
    on_mock_nccl({2}, body, seconds(stalls ? 1 : 60));
  };
  CHECK_ERROR(failing(true), timeout, "rank 1's GPU stalled", "all_reduce");
  CHECK_ERROR(failing(false), backend, "remote process exited on rank 1");
}

TEST_CASE("a peer that never connects ends the first connection at the timeout") {
  if (!can_run_threads()) return;
  mock_nccl_absent = 1;
  const auto body = [](const context_ptr& ranks, mock_queue& /*queue*/) { add_ones(ranks); };
  CHECK_ERROR(on_mock_nccl({2}, body, seconds(0.1)), timeout, "the first connection");
  mock_nccl_absent = -1;
}

TEST_CASE("KOKKOS_VISIBLE_DEVICES lists the GPUs that ranks take") {
  CHECK(gs::detail::listed_devices(nullptr, 3) == std::vector{0, 1, 2});
  CHECK(gs::detail::listed_devices("3,1", 4) == std::vector{3, 1});
  CHECK_ERROR(gs::detail::listed_devices("0,4", 4), invalid_argument, "'0,4'", "from 0 to 3");
  CHECK_ERROR(gs::detail::listed_devices("first", 4), invalid_argument, "KOKKOS_VISIBLE_DEVICES");
}

}  // namespace
}  // namespace test
