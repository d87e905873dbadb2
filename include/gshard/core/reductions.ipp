#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/copy.hpp"
#include "gshard/core/reductions.hpp"

namespace gshard::detail {

/// One stage of a reduction, and the axes that are left after it.
struct reduction_stage {
  call here;
  call rest;
  const group* members;

  reduction_stage(context& ranks, const call& c) : here(c), rest(c) {
    const axis_set axes = c.axes & ~ranks.unit_axes();
    if (!std::has_single_bit(axes)) here.axes = only(ranks.mesh().innermost(axes));
    rest.axes = axes & ~here.axes;
    members = &ranks.group_along(here.axes);
  }
};

inline std::vector<parcel> blocks_of(const view& data, int members) {
  const view flat = view::dense(data.data, data.type, {data.size()});
  std::vector<parcel> blocks;
  for (int member = 0; member < members; ++member) {
    const interval range = block_of({0, flat.size()}, members, member);
    if (range.size > 0) blocks.push_back({member, flat.slice(0, range.offset, range.size)});
  }
  return blocks;
}

GSHARD_DETAIL_INLINE pending all_reduce_views(context& ranks, const call& c, const view& in, const view& out,
                                              reduce_op op, bool is_call) {
  const reduction_stage stage(ranks, c);
  const bool in_stages = stage.rest.axes != 0 && op == reduce_op::sum && product(c.shape) >= ranks.mesh().size(c.axes);
  const group& members = in_stages ? *stage.members : ranks.group_along(c.axes);
  const index_t mine = block_of({0, in.size()}, members.size(), members.self).size;
  const index_t scattered = mine * (members.size() - 1) * bytes_of(in.type);
  const index_t gathered = (in.size() - mine) * bytes_of(in.type);
  constexpr collective kind = collective::all_reduce;
  if (!in_stages) {
    return ranks.counted(
        kind, c, scattered + gathered, [&] { return ranks.link().all_reduce(c, members, in, out, op); }, is_call);
  }
  const scratch share(ranks.space(), c.operation, in.type, {mine});
  const auto scatter = [&] {
    return ranks.link().reduce_scatter(stage.here, members, blocks_of(in, members.size()), share.data);
  };
  pending work = ranks.counted(kind, stage.here, scattered, scatter, is_call);
  work.then([=, &ranks] { return all_reduce_views(ranks, stage.rest, share.data, share.data, op, false); });
  work.then([=, &ranks, &members] {
    const auto gather = [&] {
      return ranks.link().all_gather(stage.here, members, share.data, blocks_of(out, members.size()));
    };
    pending last = ranks.counted(kind, stage.here, gathered, gather, false);
    last.keep(share.owner);
    return last;
  });
  return work;
}

GSHARD_DETAIL_INLINE pending reduce_scatter_views(context& ranks, const call& c, parcels sent, const view& out,
                                                  bool is_call) {
  const reduction_stage stage(ranks, c);
  const group& members = *stage.members;
  const auto scatter = [&](parcels addends, const view& sums) {
    const auto communicate = [&] { return ranks.link().reduce_scatter(stage.here, members, addends, sums); };
    return ranks.counted(collective::reduce_scatter, stage.here, sums.bytes() * (members.size() - 1), communicate,
                         is_call);
  };
  if (stage.rest.axes == 0) return scatter(sent, out);

  // Members are numbered in row-major order, so `minor` of them lie between neighbours along this stage's axis.
  const int minor = ranks.mesh().size(stage.rest.axes & ~(stage.here.axes - 1));
  std::vector<std::vector<parcel>> bundles(members.ranks.size());
  index_t total = 0;
  for (const auto& [member, data] : sent) {
    bundles[static_cast<std::size_t>(member / minor % members.size())].push_back(
        {member / minor / members.size() * minor + member % minor, data});
    total += data.size();
  }
  // Puts a bundle's parcels end to end, and gives the stretch that they fill.
  const auto lay_out = [&](std::vector<parcel>& bundle, std::byte* start, bool pack) {
    index_t length = 0;
    for (parcel& p : bundle) {
      const view place = view::dense(start + length * bytes_of(c.type), c.type, p.data.shape);
      if (pack) copy(ranks.space(), place, p.data);
      length += std::exchange(p.data, place).size();
    }
    return view::dense(start, c.type, {length});
  };
  scratch packed(ranks.space(), c.operation, c.type, {total});
  std::vector<parcel> addends;
  std::byte* next = packed.data.data;
  index_t own_length = 0;
  for (int member = 0; member < members.size(); ++member) {
    const view stretch = lay_out(bundles[static_cast<std::size_t>(member)], next, true);
    next += stretch.bytes();
    if (stretch.size() > 0) addends.push_back({member, stretch});
    if (member == members.self) own_length = stretch.size();
  }
  const scratch sums(ranks.space(), c.operation, c.type, {own_length});
  pending work = scatter(addends, sums.data);
  work.keep(std::exchange(packed, {}).owner);
  std::vector<parcel>& own = bundles[static_cast<std::size_t>(members.self)];
  lay_out(own, sums.data.data, false);
  work.then([=, &ranks] {
    pending rest = reduce_scatter_views(ranks, stage.rest, own, out, false);
    rest.keep(sums.owner);
    return rest;
  });
  return work;
}

template <class T>
T all_reduce_host(context& ranks, const char* operation, T value, reduce_op op) {
  if (ranks.mesh().size() == 1) return value;
  const buffer cell = ranks.space().upload(operation, std::span<const T>(&value, 1));
  const view data = view::dense(cell.get(), dtype_of<T>, {});
  all_reduce_views(ranks,
                   {"all_reduce", operation, ranks.mesh().all_axes(), data.type, {}, static_cast<std::uint64_t>(op)},
                   data, data, op);
  if (!ranks.space().is_dry()) ranks.space().to_host(&value, cell.get(), sizeof(T));
  if (!ranks.space().is_dry() || op != reduce_op::sum) return value;
  return multiply_op{}(value, static_cast<T>(ranks.mesh().size()));
}

}  // namespace gshard::detail
