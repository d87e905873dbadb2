#pragma once

// A safetensors file is its header's length in 8 little-endian bytes, that header as JSON, and the tensors' bytes with
// no gaps. Ours add, as metadata, each tensor's offsets in the whole and a checksum for each block of its bytes.

#pragma push_macro("XXH_INLINE_ALL")
#undef XXH_INLINE_ALL
#define XXH_INLINE_ALL
#include <xxhash.h>
#pragma pop_macro("XXH_INLINE_ALL")

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "gshard/base/element.hpp"
#include "gshard/io/impl/json_file.hpp"
#include "gshard/sharding/grid.hpp"

namespace gshard::detail {

static_assert(std::endian::native == std::endian::little, "gshard: checkpoints need a little-endian machine");

inline constexpr index_t checksum_block = index_t{1} << 16;
inline constexpr std::size_t checksum_digits = 16;

inline std::string hexadecimal(std::uint64_t bits) {
  std::string digits(checksum_digits, '0');
  for (auto digit = digits.rbegin(); bits != 0; bits >>= 4U) *digit++ = "0123456789abcdef"[bits & 15U];
  return digits;
}

inline std::string checksum_of(const void* data, index_t bytes) {
  return hexadecimal(XXH64(data, static_cast<std::size_t>(bytes), 0));
}

inline const char* stored_name(dtype type) { return facts_of(type).safetensors_name; }

/// Nothing for a type that gshard does not read.
inline std::optional<dtype> stored_type(std::string_view name) {
#define GSHARD_ROW(x, id, ...) dtype::id,
  for (const dtype type : {GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )}) {
    if (name == stored_name(type)) return type;
  }
#undef GSHARD_ROW
  return std::nullopt;
}

/// 0 for such a type.
inline index_t stored_width(std::string_view name) {
  const std::optional<dtype> type = stored_type(name);
  return type ? bytes_of(*type) : 0;
}

struct stored_tensor {
  std::string type;
  dims shape;
  interval bytes;  // in the file
  std::string checksums;
};

struct safetensors_header {
  std::map<std::string, stored_tensor> tensors;
  json metadata;
};

/// The format allows neither gaps nor overlaps.
inline void check_packed(const std::filesystem::path& path, const safetensors_header& header, interval data) {
  std::vector<std::tuple<index_t, index_t, std::string_view>> in_order;
  in_order.reserve(header.tensors.size());
  for (const auto& [name, stored] : header.tensors) in_order.emplace_back(stored.bytes.offset, stored.bytes.size, name);
  std::ranges::sort(in_order);
  index_t end = data.offset;
  std::string_view last;
  for (const auto& [offset, size, name] : in_order) {
    if (offset < end) fail_file(path, "it is corrupt: '", name, "' overlaps '", last, '\'');
    if (offset > end) fail_file(path, "it is corrupt: ", offset - end, " bytes before '", name, "' are in no tensor");
    end += size;
    last = name;
  }
  if (end != data.offset + data.size)
    fail_file(path, "it is corrupt: ", data.offset + data.size - end, " bytes follow the last tensor");
}

inline safetensors_header read_header(const std::filesystem::path& path) {
  const open_file file(path, open_file::to_read);
  index_t length = 0;
  file.read(&length, 0, sizeof(length));
  const index_t size = file.size();
  safetensors_header header;
  read_json(path, sizeof(length), length, [&](const json& fields) {
    const index_t first = length + index_t{sizeof(length)};
    if (fields.contains("__metadata__")) header.metadata = fields["__metadata__"];
    for (const auto& [name, entry] : fields.get_ref<const json::object_t&>()) {
      if (name == "__metadata__") continue;
      const std::vector<index_t> span = whole_numbers(path, name, entry.at("data_offsets"));
      if (span.size() != 2 || span[0] > span[1]) fail_file(path, "it is corrupt: '", name, "' has no range of bytes");
      if (span[1] > size - first)
        fail_file(path, "it is cut short at byte ", size, ", before the end of '", name, '\'');
      stored_tensor& stored = header.tensors[name] = {entry.at("dtype").template get<std::string>(),
                                                      shape_in(path, name, entry.at("shape")),
                                                      {first + span[0], span[1] - span[0]},
                                                      {}};
      if (const index_t width = stored_width(stored.type);
          width > 0 && width * product(stored.shape) != stored.bytes.size) {
        fail_file(path, "it is corrupt: '", name, "' is ", stored.type, stored.shape, ", but has ", stored.bytes.size,
                  " bytes");
      }
      if (header.metadata.is_object()) stored.checksums = header.metadata.value("xxh64:" + name, "");
    }
    check_packed(path, header, {first, size - first});
  });
  return header;
}

/// Reads one tensor's bytes a block at a time, so that each can be checked.
class block_reader {
 public:
  block_reader(const std::filesystem::path& path, const stored_tensor& tensor, bool checked)
      : path_(path), file_(path, open_file::to_read), tensor_(&tensor), checked_(checked) {
    if (checked &&
        std::ssize(tensor.checksums) != ceil_div(tensor.bytes.size, checksum_block) * index_t{checksum_digits}) {
      fail_file(path, "it is corrupt: checksums are missing");
    }
  }

  /// Some bytes from `offset` on, up to the end of their block.
  std::span<const std::byte> at(index_t offset) {
    const index_t number = offset / checksum_block;
    if (std::exchange(number_, number) != number) {
      block_.resize(static_cast<std::size_t>(std::min(checksum_block, tensor_->bytes.size - number * checksum_block)));
      file_.read(block_.data(), tensor_->bytes.offset + number * checksum_block, std::ssize(block_));
      if (checked_ &&
          checksum_of(block_.data(), std::ssize(block_)) !=
              tensor_->checksums.substr(static_cast<std::size_t>(number) * checksum_digits, checksum_digits)) {
        fail_file(path_, "it is corrupt: the checksum is wrong for the block at byte ",
                  tensor_->bytes.offset + number * checksum_block);
      }
    }
    return std::span(block_).subspan(static_cast<std::size_t>(offset % checksum_block));
  }

 private:
  std::filesystem::path path_;
  open_file file_;
  const stored_tensor* tensor_;
  bool checked_;
  index_t number_ = -1;
  std::vector<std::byte> block_;
};

struct outgoing_tensor {
  std::string name;
  std::string type;
  box part;
  std::function<void(std::byte* to, interval bytes)> read;

  [[nodiscard]] index_t bytes() const { return part.size() * stored_width(type); }
};

/// Fills and syncs an empty file. The widest types go first, which aligns every tensor. A shard's file has offsets and
/// checksums; a file of whole tensors has none, since other programs may change it.
inline void write_safetensors(const std::filesystem::path& path, std::span<const outgoing_tensor> tensors,
                              bool is_shard) {
  std::multimap<index_t, const outgoing_tensor*, std::greater<>> by_width;
  for (const outgoing_tensor& tensor : tensors) by_width.emplace(stored_width(tensor.type), &tensor);
  json header{{"__metadata__", {{"format", "pt"}}}};
  index_t at = 0;
  for (const auto& [width, tensor] : by_width) {
    header[tensor->name] = {
        {"dtype", tensor->type}, {"shape", tensor->part.shape}, {"data_offsets", {at, at + tensor->bytes()}}};
    at += tensor->bytes();
    if (!is_shard) continue;
    header["__metadata__"]["offsets:" + tensor->name] = text(tensor->part.offset);
    header["__metadata__"]["xxh64:" + tensor->name] =
        std::string(static_cast<std::size_t>(ceil_div(tensor->bytes(), checksum_block)) * checksum_digits, '0');
  }
  const index_t length = ceil_div(std::ssize(header.dump()), 8) * 8;
  if (length > max_json_bytes)
    fail_file(path, "its header would pass the limit of 100 MB; split the tensors over more ranks");

  const open_file file(path, open_file::to_fill);
  constexpr index_t chunk = 64 * checksum_block;
  std::vector<std::byte> staged(static_cast<std::size_t>(std::min(chunk, at)));
  at = length + index_t{sizeof(length)};
  for (const auto& [width, tensor] : by_width) {
    std::string checksums;
    for (index_t start = 0; start < tensor->bytes(); start += chunk) {
      const index_t size = std::min(chunk, tensor->bytes() - start);
      tensor->read(staged.data(), {start, size});
      for (index_t i = 0; is_shard && i < size; i += checksum_block)
        checksums += checksum_of(staged.data() + i, std::min(checksum_block, size - i));
      file.write(staged.data(), std::exchange(at, at + size), size);
    }
    if (is_shard) header["__metadata__"]["xxh64:" + tensor->name] = checksums;
  }
  std::string source = header.dump();
  source.resize(static_cast<std::size_t>(length), ' ');
  file.write(&length, 0, sizeof(length));
  file.write(source.data(), sizeof(length), length);
  file.sync();
}

}  // namespace gshard::detail
