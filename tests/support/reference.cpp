#include "support/reference.hpp"

#include <algorithm>
#include <gshard/base/impl/with_type.hpp>
#include <random>

namespace test {
namespace {

using namespace gs::detail;

std::vector<int> coordinates_of(int rank, const grid& mesh) {
  std::vector<int> coordinates(static_cast<std::size_t>(mesh.sizes.size()));
  rank = mesh.position_of(rank);
  for (int axis = mesh.sizes.size() - 1; axis >= 0; --axis) {
    coordinates[static_cast<std::size_t>(axis)] = rank % mesh.sizes[axis];
    rank /= mesh.sizes[axis];
  }
  return coordinates;
}

void check_pair(const context_ptr& ranks, const dense& value, const layout& from, const layout& to, dtype type) {
  const auto& mesh = ranks->mesh();
  INFO(describe(mesh), ", rank ", ranks->rank(), ": ", describe(from, mesh.names), " -> ", describe(to, mesh.names));
  const gs::detail::array source = place(ranks, value, from, type);
  const gs::traffic before = ranks->traffic();
  const gs::detail::array moved = reshard("test", source, to);
  const gs::traffic_count cost = (ranks->traffic() - before).total();
  CHECK(moved.placed == to);
  CHECK(holds(moved, value));
  if (from.without(mesh.unit_axes()) == to.without(mesh.unit_axes())) {
    CHECK((cost.calls == 0 && moved.storage == source.storage));
  }
  if (from.partial != 0) return;
  const auto had = held_by(ranks->rank(), mesh, from, value.shape);
  const auto lacked = std::ranges::count_if(held_by(ranks->rank(), mesh, to, value.shape),
                                            [&](std::size_t at) { return !std::ranges::binary_search(had, at); });
  CHECK(cost.bytes == lacked * bytes_of(type));
}

}  // namespace

void each_position(const position& shape, const std::function<void(const position&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  position at(shape.size());
  for (std::size_t d = 1; d > 0;) {
    visit(at);
    for (d = shape.size(); d > 0 && ++at[d - 1] == shape[d - 1]; --d) at[d - 1] = 0;
  }
}

dense dense::random(const position& shape, unsigned seed) {
  std::minstd_rand generator(seed + 1);
  dense result{shape, {}};
  each_position(shape, [&](const position&) { result.values.push_back(static_cast<double>(generator() % 7) - 3); });
  return result;
}

std::size_t dense::offset(const position& at) const {
  std::int64_t flat = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) flat = flat * shape[d] + at[d];
  return static_cast<std::size_t>(flat);
}

dense naive_einsum(const std::vector<std::string>& terms, const std::string& output,
                   const std::vector<dense>& operands) {
  std::string letters;
  position sizes;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    for (std::size_t d = 0; d < terms[i].size(); ++d) {
      if (letters.find(terms[i][d]) != std::string::npos) continue;
      letters += terms[i][d];
      sizes.push_back(operands[i].shape[d]);
    }
  }
  const auto offset = [&](const std::string& term, const position& at) {
    std::int64_t flat = 0;
    for (const char letter : term) flat = flat * sizes[letters.find(letter)] + at[letters.find(letter)];
    return static_cast<std::size_t>(flat);
  };
  dense result;
  for (const char letter : output) result.shape.push_back(sizes[letters.find(letter)]);
  each_position(result.shape, [&](const position&) { result.values.push_back(0); });
  each_position(sizes, [&](const position& at) {
    double term = 1;
    for (std::size_t i = 0; i < terms.size(); ++i) term *= operands[i].values[offset(terms[i], at)];
    result.values[offset(output, at)] += term;
  });
  return result;
}

std::vector<std::size_t> held_by(int rank, const grid& mesh, const layout& placed, const position& shape) {
  const std::vector<int> coordinates = coordinates_of(rank, mesh);
  const auto owns = [&](axis_list split, std::int64_t length, std::int64_t index) {
    for (int i = 0; i < split.size(); ++i) {
      const std::int64_t block = (length + mesh.sizes[split[i]] - 1) / mesh.sizes[split[i]];
      const std::int64_t owner = index / block;
      if (owner != coordinates[static_cast<std::size_t>(split[i])]) return false;
      index %= block;
      length = std::min(block, length - owner * block);
    }
    return true;
  };
  std::vector<std::size_t> held;
  std::size_t flat = 0;
  each_position(shape, [&](const position& at) {
    bool mine = true;
    for (std::size_t d = 0; d < shape.size(); ++d) mine = mine && owns(placed[static_cast<int>(d)], shape[d], at[d]);
    if (mine) held.push_back(flat);
    ++flat;
  });
  return held;
}

std::vector<layout> all_layouts(int ndim, int axes) {
  std::vector<layout> found{layout::replicated(ndim)};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (int axis = 0; axis < axes; ++axis) {
      for (int dim = 0; dim <= ndim && !has(found[i].used_axes(), axis); ++dim) {
        const layout next =
            dim < ndim ? found[i].with_minor_split(dim, axis) : layout{found[i].splits, found[i].partial | only(axis)};
        if (std::ranges::count(found, next) == 0) found.push_back(next);
      }
    }
  }
  return found;
}

array place(const context_ptr& ranks, const dense& value, const layout& placed, dtype type) {
  const std::vector<int> along = ranks->mesh().ranks_along(ranks->rank(), placed.partial);
  const auto addends = static_cast<double>(along.size());
  const auto mine = static_cast<double>(std::ranges::find(along, ranks->rank()) - along.begin());
  array result = outline("test", ranks, type, placed, dims::from(value.shape));
  with_number(type, [&]<class T>(T /*type*/) {
    std::vector<T> shard;
    for (const std::size_t at : held_by(ranks->rank(), ranks->mesh(), placed, value.shape)) {
      shard.push_back(convert<T>(mine > 0 ? mine : value.values[at] - addends * (addends - 1) / 2));
    }
    CHECK(std::ssize(shard) == result.local.size());
    result.storage = ranks->space().upload<T>("test", shard);
  });
  return result;
}

bool holds(const array& shard, const dense& value) {
  const array summed = reshard("test", shard, shard.placed.summed());
  numbers got;
  numbers expected;
  with_number(summed.type, [&]<class T>(T /*type*/) {
    for (const T element : download<T>(summed, summed.local.size())) got.push_back(convert<double>(element));
    for (const std::size_t at : held_by(shard.ranks->rank(), shard.ranks->mesh(), summed.placed, value.shape)) {
      expected.push_back(convert<double>(convert<T>(value.values[at])));
    }
  });
  return shard.shape == dims::from(value.shape) && got == expected;
}

void check_every_pair(const context_ptr& ranks, const position& shape, dtype type) {
  const auto layouts = all_layouts(static_cast<int>(shape.size()), ranks->mesh().sizes.size());
  dense value = dense::random(shape, 0);
  std::ranges::generate(value.values, [next = 0]() mutable { return next++; });
  for (const layout& from : layouts) {
    for (const layout& to : layouts) check_pair(ranks, value, from, to, type);
  }
}

}  // namespace test
