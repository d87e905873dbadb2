#pragma once

// A shard may lie all over the file, so the ranks exchange their elements with a vector that is split by the same axes.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <iomanip>
#include <limits>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "gshard/base/impl/with_type.hpp"
#include "gshard/io/impl/agree.hpp"
#include "gshard/io/impl/npy_header.hpp"
#include "gshard/io/impl/outgoing.hpp"
#include "gshard/io/npy.hpp"
#include "gshard/ops/reshape.hpp"
#include "gshard/ops/transpose.hpp"

namespace gshard::detail {

/// The elements that cross between the host and the device at a time.
inline constexpr index_t npy_batch = index_t{1} << 18;

inline layout flattened_layout(const layout& placed) {
  axis_list all;
  for (const axis_list split : placed.splits) {
    for (int i = 0; i < split.size(); ++i) all.push_back(split[i]);
  }
  return {{all}, 0};
}

/// Calls visit(T{}) with the type of the file's elements. A bool is read as a byte.
template <class Visit>
void with_npy_type(const npy_header& header, const Visit& visit) {
  const auto among = [&](auto... types) { ((header.width == sizeof(types) ? visit(types) : void()), ...); };
  if (header.kind == 'f') return among(float16{}, float{}, double{});
  if (header.kind == 'i') return among(std::int8_t{}, std::int16_t{}, std::int32_t{}, std::int64_t{});
  among(std::uint8_t{}, std::uint16_t{}, std::uint32_t{}, std::uint64_t{});
}

/// Through the one type that holds every element exactly.
inline void convert_npy(const std::filesystem::path& path, const npy_header& header, std::vector<std::byte>& bytes,
                        dtype type) {
  const auto width = static_cast<std::size_t>(header.width);
  std::vector<long double> values(bytes.size() / width);
  with_npy_type(header, [&]<class From>(From value) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(static_cast<void*>(&value), &bytes[i * width], sizeof(From));
      values[i] = static_cast<long double>(widened(value));
    }
  });
  with_element(type, [&]<class T>(T /*type*/) {
    const auto exactly = [](T element) { return static_cast<long double>(widened(element)); };
    bytes.resize(values.size() * sizeof(T));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const long double value = header.kind == 'b' ? std::min(values[i], 1.0L) : values[i];
      const bool is_in_range = !std::integral<T> || (value >= exactly(std::numeric_limits<T>::lowest()) &&
                                                     value <= exactly(std::numeric_limits<T>::max()));
      const T element = is_in_range ? convert<T>(static_cast<accumulator_t<T>>(value)) : T{};
      if (header.kind != 'f' && exactly(element) != value)
        fail_file(path, "it has the value ", std::setprecision(20), value, ", which ", name_of(type), " cannot hold");
      std::memcpy(&bytes[i * sizeof(T)], &element, sizeof(T));
    }
  });
}

inline void read_npy_stretch(const std::filesystem::path& path, const npy_header& header, const array& flat) {
  const open_file file(path, open_file::to_read);
  const bool is_stored_alike = header.kind == npy_kind(flat.type) && header.width == bytes_of(flat.type) &&
                               flat.type != dtype::bf16 && flat.type != dtype::boolean;
  std::vector<std::byte> bytes;
  for (index_t done = 0; done < flat.local.size(); done += npy_batch) {
    bytes.resize(static_cast<std::size_t>(std::min(npy_batch, flat.local.size() - done) * header.width));
    file.read(bytes.data(), header.start + (flat.local.offset[0] + done) * header.width, std::ssize(bytes));
    for (auto element = bytes.begin(); header.is_swapped && element != bytes.end(); element += header.width)
      std::reverse(element, element + header.width);
    if (!is_stored_alike) convert_npy(path, header, bytes, flat.type);
    flat.space().to_device(flat.storage.get() + done * bytes_of(flat.type), bytes.data(), std::ssize(bytes));
  }
}

GSHARD_DETAIL_INLINE array read_npy(const std::filesystem::path& path, const context_ptr& ranks, dtype type,
                                    const layout& placed) {
  constexpr const char* operation = "load_npy";
  const operation_span span(*ranks, operation);
  npy_header header;
  array flat;
  succeed_together(operation, ranks, [&] {
    header = read_npy_header(path, open_file(path, open_file::to_read));
    if (header.shape.size() != placed.ndim())
      fail_file(path, "its shape is ", header.shape, ", but the spec has ", placed.ndim(), " dimensions");
    if (header.kind == 'f' && !is_floating(type))
      fail_file(path, "its elements are floating-point, but ", name_of(type), " is not; load them as such, and cast");
    flat = uninitialized(operation, ranks, type, flattened_layout(placed), {product(header.shape)});
    if (!ranks->space().is_dry()) read_npy_stretch(path, header, flat);
  });
  layout stored = placed.summed();
  dims order;
  for (int d = placed.ndim() - 1; d >= 0; --d) order.push_back(d);
  if (header.is_column_major) {
    std::ranges::reverse(stored.splits);
    std::ranges::reverse(header.shape);
  }
  variable result = reshape_variable(std::exchange(flat, {}), stored, header.shape);
  if (header.is_column_major) result = transpose_variable(result, order);
  return reshard(operation, std::move(result), placed);
}

inline void write_npy_stretch(const std::filesystem::path& path, index_t start, const array& flat) {
  const open_file file(path, open_file::to_fill);
  const index_t width = bytes_of(flat.type);
  std::vector<std::byte> bytes;
  for (index_t done = 0; done < flat.local.size(); done += npy_batch) {
    bytes.resize(static_cast<std::size_t>(std::min(npy_batch, flat.local.size() - done) * width));
    flat.space().to_host(bytes.data(), flat.storage.get() + done * width, std::ssize(bytes));
    file.write(bytes.data(), start + (flat.local.offset[0] + done) * width, std::ssize(bytes));
  }
  file.sync();
}

GSHARD_DETAIL_INLINE void write_npy(const std::filesystem::path& given, const array& x) {
  constexpr const char* operation = "save_npy";
  const context_ptr& ranks = x.ranks;
  if (ranks->space().is_dry()) return;
  const operation_span span(x, operation);
  const array flat = converted(
      operation,
      reshape_variable(reshard(operation, x, x.placed.summed()), flattened_layout(x.placed), {product(x.shape)}),
      x.type == dtype::bf16 ? dtype::f32 : x.type);
  const std::string header = npy_header_text(flat.type, x.shape);
  std::filesystem::path path;  // past any link, which a rename would replace
  succeed_together(operation, ranks,
                   [&] { path = std::filesystem::weakly_canonical(std::filesystem::absolute(given)); });
  const std::filesystem::path pending = path.string() + '.' + new_save_id(*ranks) + ".pending";
  const auto on_first_rank = [&](function_ref<void()> work) {
    succeed_together(operation, ranks, [&] { ranks->rank() == 0 ? work() : void(); });
  };
  try {
    on_first_rank([&] {
      if (std::filesystem::is_directory(path)) fail_file(path, "it is a folder");
      make_folder(path.parent_path());
      const open_file file(pending, open_file::to_create);
      file.write(header.data(), 0, std::ssize(header));
      file.sync();
    });
    const bool writes = ranks->mesh().is_first_along(ranks->rank(), ranks->mesh().all_axes() & ~x.placed.split_axes());
    succeed_together(operation, ranks, [&] { writes ? write_npy_stretch(pending, std::ssize(header), flat) : void(); });
    on_first_rank([&] {
      std::filesystem::rename(pending, path);
      sync_folder(path.parent_path());
    });
  } catch (const error&) {
    std::error_code ignored;
    if (ranks->rank() == 0) std::filesystem::remove(pending, ignored);
    throw;
  }
}

}  // namespace gshard::detail
