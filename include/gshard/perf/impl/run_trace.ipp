#pragma once

// Starts a rank's trace, and at the end of the run gathers all of them into one file.

#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/rank_body.hpp"
#include "gshard/ops/from_host.hpp"
#include "gshard/perf/impl/trace_file.hpp"

namespace gshard::detail {

/// If the ranks never meet to gather their events, as when one fails, each writes a file of its own.
class rank_trace final : public recorder {
 public:
  rank_trace(context& ranks, std::filesystem::path file, bool names_regions)
      : recorder(ranks.space(), true, names_regions), path(std::move(file)), mesh_(ranks.mesh()), rank_(ranks.rank()) {}
  rank_trace(const rank_trace&) = delete;
  rank_trace& operator=(const rank_trace&) = delete;

  ~rank_trace() override {
    if (path.empty()) return;
    try {
      write_trace(tagged(path, text("rank", rank_)), {events_text(*this, mesh_, rank_)});
    } catch (const std::exception& fault) {
      std::fprintf(stderr, "gshard: %s\n", fault.what());
    }
  }

  std::filesystem::path path;  // empty once it is written

 private:
  grid mesh_;
  int rank_;
};

/// A collective: gives rank 0 every rank's text, and the others nothing.
inline std::vector<std::string> gather_text(const context_ptr& ranks, const std::string& own) {
  constexpr const char* operation = "the trace";
  if (ranks->mesh().size() == 1) return {own};
  const std::vector<index_t> lengths = gather_from_all(operation, ranks, {std::ssize(own)});
  const group& members = ranks->group_along(ranks->mesh().all_axes());
  const buffer sent = ranks->space().upload<char>(operation, own);
  std::vector<scratch> arrivals;
  std::vector<parcel> received;
  for (int member = 0; ranks->rank() == 0 && member < members.size(); ++member) {
    const dims length{lengths[static_cast<std::size_t>(members.rank(member))]};
    received.push_back({member, arrivals.emplace_back(ranks->space(), operation, dtype::u8, length).data});
  }
  const parcel mine{ranks->mesh().position_of(0), view::dense(sent.get(), dtype::u8, {std::ssize(own)})};
  ranks->all_to_all(collective::exchange, {"exchange", operation, members.axes, dtype::u8, {}, 0}, {&mine, 1},
                    received);
  std::vector<std::string> all;
  for (const parcel& p : received) {
    ranks->space().to_host(all.emplace_back(static_cast<std::size_t>(p.data.size()), ' ').data(), p.data.data,
                           p.data.size());
  }
  return all;
}

GSHARD_DETAIL_INLINE std::string claim_trace_file(const run_settings& settings) {
  return settings.trace_file == nullptr ? "" : next_trace_path(settings.trace_file).string();
}

GSHARD_DETAIL_INLINE void start_trace(context& ranks, const std::string& file, bool leads_process) {
  const bool names_regions = leads_process && a_tool_listens();  // a tool has one stack of regions
  if (file.empty()) {
    if (names_regions) ranks.space().sink = std::make_shared<recorder>(ranks.space(), false, true);
    return;
  }
  if (ranks.rank() == 0) write_trace(file, {});  // so that a bad path costs no run
  ranks.barrier("the start of the trace (GSHARD_TRACE)");
  ranks.space().sink = std::make_shared<rank_trace>(ranks, file, names_regions);
}

GSHARD_DETAIL_INLINE void finish_trace(const context_ptr& ranks) {
  const auto trace = std::dynamic_pointer_cast<rank_trace>(std::exchange(ranks->space().sink, nullptr));
  if (!trace) return;
  const std::vector<std::string> events = gather_text(ranks, events_text(*trace, ranks->mesh(), ranks->rank()));
  const std::vector<std::string> totals = gather_text(ranks, totals_text(*trace));
  const std::filesystem::path path = std::exchange(trace->path, {});
  if (ranks->rank() == 0) report_trace(path, events, totals, trace->events().size() == recorder::most_events);
  ranks->barrier("the end of the trace");
}

}  // namespace gshard::detail
