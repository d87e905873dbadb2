// The NCCL transport against a stand-in for NCCL. Builds for a GPU run the whole suite on the real one instead.

#include <gshard/comm/nccl.hpp>

#include "support/reference.hpp"

namespace test {
namespace {

using gs::detail::context_ptr;
using gs::detail::seconds;

struct mock_queue {
  std::function<void(seconds)> watchdog;
  static void fence() {}
  static int stream() { return 0; }
  int fork() { return ++forks; }
  void join() { ++joins; }
  int forks = 0;
  int joins = 0;
};

void on_mock_nccl(const std::vector<int>& sizes, const std::function<void(const context_ptr&, mock_queue&)>& body) {
  std::vector<mock_queue> queues(static_cast<std::size_t>(grid_of(sizes).size()));
  run_ranks(grid_of(sizes), {}, [&](const context_ptr& ranks) {
    mock_queue& queue = queues[static_cast<std::size_t>(ranks->rank())];
    ranks->connect(std::make_unique<gs::detail::nccl_transport<mock_queue>>(ranks->disconnect(), ranks->space(), queue,
                                                                            ranks->rank(), seconds(5)));
    body(ranks, queue);
  });
}

TEST_CASE("over NCCL every layout reaches every other, with even, uneven and empty shards") {
  if (processes()) return;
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
  if (processes()) return;
  on_mock_nccl({3}, [](const context_ptr& ranks, mock_queue& queue) {
    const auto mesh = gs::detail::access::make<line>(ranks);
    const auto t = gs::iota<float, spec<x>>(mesh, {4});
    CHECK(values_of(gs::ring_einsum<"a,b->a", spec<x>>(t, t)) == numbers{0, 6, 12, 18});
    CHECK((queue.forks == 2 && queue.joins == 2));
  });
}

TEST_CASE("an error in the background, or a stream that never drains, aborts NCCL and reaches every rank") {
  if (processes()) return;
  const auto failing = [](const std::function<void(mock_queue&)>& fault) {
    on_mock_nccl({2}, [&](const context_ptr& ranks, mock_queue& queue) {
      all_reduce_host<double>(*ranks, "test", 1, gs::reduce_op::sum);
      if (ranks->rank() == 1) {
        queue.watchdog(seconds(4));
        const int before = mock_nccl_aborts;
        CHECK_THROWS_AS(fault(queue), gs::error);
        CHECK(mock_nccl_aborts == before + 1);
      }
      all_reduce_host<double>(*ranks, "test", 1, gs::reduce_op::sum);
    });
  };
  const auto stall = [](mock_queue& queue) { queue.watchdog(seconds(6)); };
  const auto lose_peer = [](mock_queue& queue) {
    mock_nccl_state = ncclRemoteError;
    queue.watchdog(seconds(0));
  };
  CHECK_ERROR(failing(stall), timeout, "rank 1's GPU stalled", "all_reduce");
  CHECK_ERROR(failing(lose_peer), backend, "remote process exited on rank 1");
}

}  // namespace
}  // namespace test
