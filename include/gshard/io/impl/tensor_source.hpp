#pragma once

// Finds tensors in a checkpoint of ours or in Hugging Face's files, and reads parts of them.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/backend/loops.hpp"
#include "gshard/base/impl/with_type.hpp"
#include "gshard/io/checkpoint_series.hpp"
#include "gshard/io/impl/checkpoint.hpp"
#include "gshard/io/impl/checkpoint_index.hpp"

namespace gshard::detail {

template <class To, class From>
void convert_stored(std::byte* to, const std::byte* from, index_t count) {
  if constexpr (std::same_as<To, From> && !std::same_as<From, bool>) {
    std::memcpy(to, from, static_cast<std::size_t>(count) * sizeof(To));
  } else {
    for (index_t i = 0; i < count; ++i) {
      std::conditional_t<std::same_as<From, bool>, std::uint8_t, From> value;  // a file may hold any byte as a bool
      std::memcpy(static_cast<void*>(&value), from + i * index_t{sizeof(From)}, sizeof(From));
      as<To>(to)[i] = convert<To>(value);
    }
  }
}

using converter = void (*)(std::byte* to, const std::byte* from, index_t count);

/// Floating-point types convert to each other, and an integer type to one that holds all its values.
template <class To, class From>
constexpr bool loads_from() {
  if constexpr (integer_element<To> && integer_element<From>) {
    return std::in_range<To>(std::numeric_limits<From>::min()) && std::in_range<To>(std::numeric_limits<From>::max());
  } else {
    return std::same_as<To, From> || (floating_element<To> && floating_element<From>);
  }
}

/// Null if nothing converts between the two.
inline converter converter_for(dtype type, std::string_view stored) {
  const std::optional<dtype> source = stored_type(stored);
  converter found = nullptr;
  if (!source) return found;
  with_element(type, [&]<class To>(To /*type*/) {
    with_element(*source, [&]<class From>(From /*type*/) {
      if constexpr (loads_from<To, From>()) found = convert_stored<To, From>;
    });
  });
  return found;
}

class tensor_source {
 public:
  explicit tensor_source(const std::filesystem::path& path) : path_(entry_point(path)) {
    if (path_.filename() == index_file_name) {
      index_ = read_index(path_);
    } else if (path_.extension() == ".json") {
      read_json(path_, [&](const json& fields) {
        fields.at("weight_map").get_to(files_);
        if (fields.contains("metadata")) add_aliases(fields["metadata"]);
      });
    } else {
      const safetensors_header& header = header_of(path_.filename().string());
      for (const auto& entry : header.tensors) files_[entry.first] = path_.filename().string();
      add_aliases(header.metadata);
    }
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool is_ours() const { return !index_.id.empty(); }
  /// Other names of tensors that are stored once, such as tied weights.
  [[nodiscard]] const std::map<std::string, std::string>& aliases() const { return aliases_; }

  [[nodiscard]] bool has(const std::string& name) const {
    return index_.tensors.contains(name) || files_.contains(name);
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> all;
    all.reserve(index_.tensors.size() + files_.size());
    for (const auto& entry : index_.tensors) all.push_back(entry.first);
    for (const auto& entry : files_) all.push_back(entry.first);
    return all;
  }

  checkpoint_index::entry describe(const std::string& name) {
    if (!has(name)) fail_file(path_, "it has no such tensor");
    if (is_ours()) return index_.tensors.at(name);
    const stored_tensor& stored = find(files_.at(name), name);
    return {stored.type, stored.shape, layout::replicated(stored.shape.size())};
  }

  /// Fills dense host memory with a part of a tensor, whose elements there are `width` bytes each.
  void read(const std::string& name, const box& wanted, std::byte* to, index_t width, converter conversion) {
    const checkpoint_index::entry tensor = describe(name);
    for (const int rank : index_.mesh.ranks_along(0, tensor.placed.split_axes())) {
      const box piece = index_.mesh.box_of(rank, tensor.placed, tensor.shape);
      const box part = overlap(piece, wanted);
      if (part.size() == 0) continue;
      const std::string file = is_ours() ? index_.part_name(rank) : files_.at(name);
      const stored_tensor& stored = find(file, name);
      if (stored.type != tensor.type || stored.shape != piece.shape) {
        fail_file(beside(file), "it has ", stored.type, stored.shape, " where the index says ", tensor.type,
                  piece.shape);
      }
      block_reader reader(beside(file), stored, is_ours());
      const index_t stored_bytes = stored_width(stored.type);
      each_run(part, piece, wanted, [&](index_t from, index_t at, index_t length) {
        for (index_t done = 0; done < length;) {
          const std::span bytes = reader.at((from + done) * stored_bytes);
          const index_t count = std::min(length - done, std::ssize(bytes) / stored_bytes);
          conversion(to + (at + done) * width, bytes.data(), count);
          done += count;
        }
      });
    }
  }

 private:
  static std::filesystem::path entry_point(const std::filesystem::path& path) {
    if (!std::filesystem::is_directory(path)) return path;
    const std::array<const char*, 3> known{index_file_name, "model.safetensors", "model.safetensors.index.json"};
    for (const char* name : known) {
      if (std::filesystem::exists(path / name)) return path / name;
    }
    if (const auto last = last_whole_step(path))
      fail_file(path, "it is a series of checkpoints; load one of them, such as step-", *last, " inside it");
    fail_file(path, "the folder has none of ", joined(known), "; a save that did not finish leaves no index");
  }

  /// Python's safetensors and huggingface_hub note each name that they drop as metadata, with the kept name as its
  /// value.
  void add_aliases(const json& metadata) {
    if (!metadata.is_object()) return;
    for (const auto& [name, kept] : metadata.template get_ref<const json::object_t&>()) {
      if (name != "format" && !has(name) && kept.is_string() && has(kept.template get<std::string>()))
        aliases_[name] = kept.template get<std::string>();
    }
  }

  /// Calls visit(position in a, position in b, length) for the runs of a part that lies in both.
  static void each_run(const box& part, const box& a, const box& b,
                       function_ref<void(index_t, index_t, index_t)> visit) {
    const std::array strides{row_major_strides(a.shape), row_major_strides(b.shape)};
    std::array<index_t, 2> first{};
    for (int d = 0; d < part.shape.size(); ++d) {
      first[0] += (part.offset[d] - a.offset[d]) * strides[0][d];
      first[1] += (part.offset[d] - b.offset[d]) * strides[1][d];
    }
    const strided_loops<2> elements(part.shape, strides);
    strided_loops<2> rows = elements;
    const auto inner = rows.take_innermost();
    const bool is_run = inner.strides[0] == 1 && inner.strides[1] == 1;
    const strided_loops<2>& runs = is_run ? rows : elements;
    for (index_t i = 0; i < runs.size(); ++i)
      visit(first[0] + runs.at(i)[0], first[1] + runs.at(i)[1], is_run ? inner.extent : 1);
  }

  [[nodiscard]] std::filesystem::path beside(const std::string& file) const {
    if (file.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      fail_file(path_, "it names '", file.c_str(), "', which is not beside it");
    return path_.parent_path() / file;
  }

  const safetensors_header& header_of(const std::string& file) {
    if (!headers_.contains(file)) headers_.emplace(file, read_header(beside(file)));
    return headers_.at(file);
  }

  const stored_tensor& find(const std::string& file, const std::string& name) {
    const auto& header = header_of(file).tensors;
    if (!header.contains(name)) fail_file(beside(file), "it has no such tensor, although the index says so");
    return header.at(name);
  }

  std::filesystem::path path_;
  checkpoint_index index_;                    // of ours
  std::map<std::string, std::string> files_;  // of Hugging Face's, by tensor
  std::map<std::string, std::string> aliases_;
  std::map<std::string, safetensors_header> headers_;
};

}  // namespace gshard::detail
