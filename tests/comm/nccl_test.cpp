// The NCCL transport against a stand-in for NCCL. Builds for a GPU run the whole suite on the real one instead.

#include <gshard/backend/gpu/choice.hpp>
#include <gshard/comm/nccl/transport.hpp>

#include "comm/mock_nccl/queue.hpp"
#include "support/reference.hpp"
#include "support/warm_costs.hpp"

namespace test {
namespace {

using gs::detail::context_ptr;
using gs::detail::seconds;

void on_mock_nccl(const std::vector<int>& sizes, const std::function<void(const context_ptr&, mock::queue&)>& body,
                  seconds timeout = seconds(60)) {
  // They outlive the run, whose end still uses the transports.
  std::vector<std::shared_ptr<mock::queue>> queues(static_cast<std::size_t>(grid_of(sizes).size()));
  run_ranks(grid_of(sizes), {}, [&](const context_ptr& ranks) {
    const auto queue = std::make_shared<mock::queue>();
    queues[static_cast<std::size_t>(ranks->rank())] = queue;
    const auto links = std::make_shared<gs::detail::nccl_communicators>(ranks->rank(), timeout);
    ranks->connect(
        std::make_unique<gs::detail::nccl_transport<mock::queue>>(ranks->disconnect(), ranks->space(), *queue, links));
    ranks->space().sink = queue;
    ranks->overlap.is_possible = true;
    body(ranks, *queue);
  });
}

TEST_CASE("the stand-in for NCCL moves data in stream order, and only when a stream is waited for") {
  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  ncclConfig_t nonblocking{0};
  ncclComm_t comm = nullptr;
  ncclCommInitRankConfig(&comm, 1, id, 0, &nonblocking);
  std::array<float, 4> cells{1, 0, 0, 0};
  const auto pass_on = [&](std::size_t from, mock::stream* on) {
    ncclResult_t state = ncclBroadcast(&cells.at(from), &cells.at(from + 1), 1, ncclFloat32, 0, comm, on);
    while (state == ncclInProgress) ncclCommGetAsyncError(comm, &state);
  };
  mock::queue queue;
  pass_on(0, queue.stream());
  mock::stream* side = queue.fork();
  pass_on(1, side);
  const auto has_ended = queue.mark(side);
  CHECK(cells == std::array<float, 4>{1, 0, 0, 0});

  cells[0] = 2;  // which the queued call has yet to read
  queue.add_work({});
  CHECK(cells == std::array<float, 4>{2, 2, 0, 0});
  queue.fence();
  queue.joiner()();
  pass_on(2, queue.stream());
  CHECK((cells == std::array<float, 4>{2, 2, 0, 0} && !has_ended()));
  queue.fence();
  CHECK((cells == std::array<float, 4>{2, 2, 2, 2} && has_ended()));

  cells[0] = 3;
  pass_on(0, queue.stream());
  ncclCommAbort(comm);
  queue.fence();
  CHECK(cells[1] == 2);
}

TEST_CASE("over NCCL every layout reaches every other, with even, uneven and empty shards") {
  if (!can_run_threads()) return;
  for (const auto& sizes : std::vector<std::vector<int>>{{3}, {2, 2}}) {
    on_mock_nccl(sizes, [](const context_ptr& ranks, mock::queue& /*queue*/) {
      dirty_pool(ranks);
      for (const position& shape : {position{12, 12}, {5, 1}, {0, 2}})
        check_every_pair(ranks, shape, gs::detail::dtype::f32);
      for (const auto type : {gs::detail::dtype::bf16, gs::detail::dtype::f16, gs::detail::dtype::i8})
        check_every_pair(ranks, {7}, type);
      CHECK(all_reduce_host<std::int64_t>(*ranks, "test", ranks->rank(), gs::reduce_op::max) ==
            ranks->mesh().size() - 1);
      CHECK(all_reduce_host<double>(*ranks, "test", ranks->rank() + 1, gs::reduce_op::min) == 1);
    });
  }
}

TEST_CASE("over NCCL a ring's transfers go on a second stream") {
  if (!can_run_threads()) return;
  on_mock_nccl({3}, [](const context_ptr& ranks, mock::queue& queue) {
    const auto mesh = gs::detail::access::make<line>(ranks);
    const auto t = gs::iota<float, spec<x>>(mesh, {4});
    CHECK(values_of(gs::ring_einsum<"a,b->a", spec<x>>(t, t)) == numbers{0, 6, 12, 18});
    CHECK((queue.forks == 2 && queue.joins >= 2 && queue.side_marks == 2));
  });
}

TEST_CASE("over NCCL a training step with a capacity makes no wait and no allocation") {
  if (!can_run_threads()) return;
  for (const int count : {2, 3}) {
    on_mock_nccl({count}, [](const context_ptr& ranks, mock::queue& /*queue*/) {
      check_training_is_free_of_waits(gs::detail::access::make<line>(ranks));
    });
  }
}

/// Calls the transport of two ranks directly, so that nothing runs a stream but the transport and the test.
struct direct_transfer {
  using square = gs::sharded_tensor<float, line, spec<whole, whole>>;

  explicit direct_transfer(const context_ptr& self)
      : ranks(self),
        peer(1 - self->rank()),
        sent(gs::full<float, spec<whole, whole>>(gs::detail::access::make<line>(self), {2, 2}, self->rank() + 1)),
        received(gs::zeros<float, spec<whole, whole>>(sent.mesh(), {2, 2})),
        description(meeting("test", self->mesh())) {
    description.type = gs::detail::dtype::f32;
  }

  static gs::detail::view view_of(const square& t) { return gs::detail::access::get("test", t).data(); }

  void all_reduce() const {
    ranks->link()
        .all_reduce(description, ranks->group_along(description.axes), view_of(sent), view_of(received),
                    gs::reduce_op::sum)
        ->finish();
  }

  /// Both columns are dense and travel in place. One alone is strided, and goes through staging buffers.
  void swap_columns_during(std::int64_t columns, const std::function<void()>& work) const {
    const std::array out{gs::detail::parcel{peer, view_of(sent).slice(1, 0, columns)}};
    const std::array in{gs::detail::parcel{peer, view_of(received).slice(1, 0, columns)}};
    gs::detail::call overlapped = description;
    overlapped.overlaps = true;
    const auto move = ranks->link().all_to_all(overlapped, ranks->group_along(description.axes), out, in);
    work();
    move->finish();
  }

  context_ptr ranks;
  int peer;
  square sent;
  square received;
  gs::detail::call description;
};

TEST_CASE("a transfer on the second stream keeps its staging buffers, and is unpacked after the join") {
  if (!can_run_threads()) return;
  on_mock_nccl({2}, [](const context_ptr& ranks, mock::queue& /*queue*/) {
    const direct_transfer transfer(ranks);
    transfer.swap_columns_during(1, [&] { dirty_pool(ranks); });
    const double theirs = transfer.peer + 1;
    CHECK(local_values(transfer.received) == numbers{theirs, 0, theirs, 0});
  });
}

TEST_CASE("kernels do not wait for a transfer on the second stream, and it is joined even if they throw") {
  if (!can_run_threads()) return;
  on_mock_nccl({2}, [](const context_ptr& ranks, mock::queue& queue) {
    const direct_transfer transfer(ranks);
    const auto work = [&] {
      CHECK(local_values(transfer.sent * 0) == numbers(4, 0));
      CHECK(local_values(transfer.received) == numbers(4, 0));
      throw std::range_error("planned");
    };
    CHECK_THROWS_AS(transfer.swap_columns_during(2, work), std::range_error);
    queue.fence();
    CHECK(local_values(transfer.received) == numbers(4, transfer.peer + 1));
  });
}

TEST_CASE("a collective does not wait for the GPU, but closing the transport does") {
  if (!can_run_threads()) return;
  on_mock_nccl({2}, [](const context_ptr& ranks, mock::queue& /*queue*/) {
    const direct_transfer transfer(ranks);
    transfer.all_reduce();
    CHECK(local_values(transfer.received) == numbers(4, 0));
    ranks->link().close();
    CHECK(local_values(transfer.received) == numbers(4, 3));
  });
}

TEST_CASE("a rank that gives up first does its part in the collectives that it has queued") {
  if (!can_run_threads()) return;
  const auto body = [](const context_ptr& ranks, mock::queue& queue) {
    const direct_transfer transfer(ranks);
    transfer.all_reduce();
    const gs::error cause(gs::error_kind::rank_failed, "planned");
    if (ranks->rank() == 0) ranks->link().abandon(cause);
    queue.on_wait = nullptr;  // or rank 1 could hear of the error before it has its result
    queue.fence();
    CHECK(local_values(transfer.received) == numbers(4, 3));
  };
  CHECK_ERROR(on_mock_nccl({2}, body), rank_failed, "planned");
}

void add_ones(const context_ptr& ranks) { all_reduce_host<double>(*ranks, "test", 1, gs::reduce_op::sum); }

TEST_CASE("a run that ends well finalises its communicators on all ranks, and only then destroys them") {
  if (!can_run_threads()) return;
  const std::pair<int, int> before{mock_nccl_aborts, mock_nccl_destroys};
  on_mock_nccl({3}, [](const context_ptr& ranks, mock::queue& /*queue*/) { add_ones(ranks); });
  CHECK(mock_nccl_aborts == before.first);
  CHECK(mock_nccl_destroys == before.second + 3);
}

TEST_CASE("the watchdog aborts NCCL while the rank is blocked elsewhere, and every rank hears of it") {
  if (!can_run_threads()) return;
  const auto failing = [](bool stalls) {
    const int before = mock_nccl_aborts;
    const auto body = [&](const context_ptr& ranks, mock::queue& queue) {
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
  const auto body = [](const context_ptr& ranks, mock::queue& /*queue*/) { add_ones(ranks); };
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
