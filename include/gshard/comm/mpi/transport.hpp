#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/guard.hpp"
#include "gshard/comm/mpi/watch.hpp"
#include "gshard/comm/staging.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

/// What a transport shares with its flights, which may outlive it.
struct mpi_link {
  std::unique_ptr<mpi_watch> watch;
  executor* space = nullptr;
  index_t message_bytes = 0;
  bool gpu_aware = false;
  std::vector<std::vector<std::byte>> spare_memory;
};

class mpi_flight final : public flight {
 public:
  enum class use : std::uint8_t { read, written };

  mpi_flight(std::shared_ptr<mpi_link> link, const call& c, reduce_op op = reduce_op::sum) : link_(std::move(link)) {
    link_->watch->check();
    work_->description = c;
    work_->op = op;
  }

  // An exception must get to where it is reported, however long the other ranks take. So its messages go on alone.
  ~mpi_flight() override {
    try {
      if (std::uncaught_exceptions() > exceptions_at_start_ && !work_->has_ended) {
        work_->held_memory = link_->space->hold_freed_blocks();
        return;
      }
      if (work_->place.number > 0) link_->watch->await(*work_);
      for (auto& block : work_->host_memory) link_->spare_memory.push_back(std::move(block));
    } catch (...) {  // NOLINT(bugprone-empty-catch): the mesh is poisoned, so its next use throws
    }
  }

  void finish() override {
    link_->watch->await(*work_);
    for (const auto& [tensor, mirror] : results_) link_->space->to_device(tensor.data(), mirror, std::ssize(tensor));
    if (incoming) incoming->unpack();
  }

  /// Tensors' memory as MPI may use it, once the rank's kernels have ended. Where the host cannot read that, it is a
  /// copy, unless MPI knows the GPU and nothing is summed. The part of member `given` is read in any case.
  memory_parts reach(memory_parts parts, use how, bool is_summed, int given = -1) {
    link_->space->fence();
    if constexpr (host_reads_tensors) return parts;
    if (link_->gpu_aware && !is_summed) {
      for (memory_span& part : parts) part = {unmarked(part.data()), part.size()};
      return parts;
    }
    index_t bytes = 0;
    for (const memory_span& part : parts) bytes += std::ssize(part);
    std::byte* mirror = reserve(bytes);
    for (int member = 0; memory_span & part : parts) {
      const bool is_read = member++ == given || how == use::read;
      if (part.empty()) continue;
      if (is_read) link_->space->to_host(mirror, part.data(), std::ssize(part));
      if (!is_read) results_.emplace_back(part, mirror);
      part = {mirror, part.size()};
      mirror += part.size();
    }
    return parts;
  }

  void start(const group& members, function_ref<schedule(const schedule_planner&)> plan) {
    const auto room = [this](index_t bytes) { return reserve(bytes); };
    work_->plan = plan({members, link_->message_bytes, room});
    link_->watch->start(work_, members);
  }

  std::optional<staging> outgoing;
  std::optional<staging> incoming;

 private:
  /// The smallest spare block that is large enough, or else the last one, grown.
  std::byte* reserve(index_t bytes) {
    auto& spare = link_->spare_memory;
    if (spare.empty()) spare.emplace_back();
    for (auto& block : spare) {
      const bool fits_better = std::ssize(spare.back()) < bytes || block.size() < spare.back().size();
      if (std::ssize(block) >= bytes && fits_better) std::swap(block, spare.back());
    }
    std::vector<std::byte>& taken = work_->host_memory.emplace_back(std::move(spare.back()));
    spare.pop_back();
    if (std::ssize(taken) < bytes) taken = std::vector<std::byte>(static_cast<std::size_t>(bytes));
    return taken.data();
  }

  std::shared_ptr<mpi_link> link_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::shared_ptr<delivery> work_ = std::make_shared<delivery>();
  std::vector<std::pair<memory_span, const std::byte*>> results_;  // and their copies on the host
};

/// Ranks that are MPI processes. A collective is sends and receives among its group, of at most `message_bytes` each.
class mpi_transport final : public transport {
 public:
  explicit mpi_transport(std::shared_ptr<mpi_link> link) : link_(std::move(link)) {}

  [[nodiscard]] const char* name() const override { return "MPI"; }

  [[nodiscard]] bool moves_unattended() const override { return link_->watch->moves_unattended(); }

  flight_ptr barrier(const call& c, const group& members) override {
    auto work = std::make_unique<mpi_flight>(link_, c);
    work->start(members, [](const schedule_planner& plan) { return plan.all_reduce({}, {}, 1); });
    return work;
  }

  void share(const call& c, const group& members, std::span<std::byte> bytes) override {
    memory_parts parts(members.ranks.size());
    parts.front() = bytes;
    mpi_flight work(link_, c);
    work.start(members, [&](const schedule_planner& plan) { return plan.all_gather(parts); });
    work.finish();
  }

  flight_ptr all_reduce(const call& c, const group& members, const view& in, const view& out, reduce_op op) override {
    auto work = std::make_unique<mpi_flight>(link_, c, op);
    const memory_span from = work->reach({memory_of(in)}, use::read, true).front();
    const memory_span to = work->reach({memory_of(out)}, use::written, true).front();
    work->start(members, [&](const schedule_planner& plan) { return plan.all_reduce(from, to, bytes_of(c.type)); });
    return work;
  }

  flight_ptr reduce_scatter(const call& c, const group& members, parcels sent, const view& out) override {
    auto work = std::make_unique<mpi_flight>(link_, c);
    const staging& addends = work->outgoing.emplace(*link_->space, c, members.size(), sent);
    addends.pack();
    const memory_parts from = work->reach(parts_of(addends, members), use::read, true);
    const memory_span to = work->reach({memory_of(out)}, use::written, true).front();
    work->start(members, [&](const schedule_planner& plan) { return plan.reduce_scatter(from, to); });
    return work;
  }

  flight_ptr all_gather(const call& c, const group& members, const view& in, parcels received) override {
    auto work = std::make_unique<mpi_flight>(link_, c);
    const staging& parts = work->incoming.emplace(*link_->space, c, members.size(), received);
    if (in.size() > 0) copy(*link_->space, view::dense(parts.stretch(members.self).data, in.type, in.shape), in);
    const memory_parts both = work->reach(parts_of(parts, members), use::written, false, members.self);
    work->start(members, [&](const schedule_planner& plan) { return plan.all_gather(both); });
    return work;
  }

  flight_ptr all_to_all(const call& c, const group& members, parcels sent, parcels received) override {
    auto work = std::make_unique<mpi_flight>(link_, c);
    const staging& outgoing = work->outgoing.emplace(*link_->space, c, members.size(), sent, members.self);
    const staging& incoming = work->incoming.emplace(*link_->space, c, members.size(), received, members.self);
    outgoing.pack();
    const memory_parts from = work->reach(parts_of(outgoing, members), use::read, false);
    const memory_parts to = work->reach(parts_of(incoming, members), use::written, false);
    work->start(members, [&](const schedule_planner& plan) { return plan.all_to_all(from, to); });
    copy_own_parcels(*link_->space, members, sent, received);
    return work;
  }

  void check() override { link_->watch->check(); }
  void progress() override { link_->watch->progress(); }
  void close() override { link_->watch->close(); }

  error abandon(const error& cause) override { return link_->watch->abandon(cause); }

 private:
  using use = mpi_flight::use;

  static memory_span memory_of(const view& data) { return {data.data, static_cast<std::size_t>(data.bytes())}; }

  static memory_parts parts_of(const staging& parts, const group& members) {
    memory_parts found;
    for (int member = 0; member < members.size(); ++member) found.push_back(memory_of(parts.stretch(member)));
    return found;
  }

  std::shared_ptr<mpi_link> link_;
};

}  // namespace gshard::detail
