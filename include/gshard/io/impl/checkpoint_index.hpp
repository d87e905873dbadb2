#pragma once

// The index of a checkpoint: docs/checkpoints.md describes the format.

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "gshard/core/impl/mesh_request.hpp"
#include "gshard/io/impl/safetensors.hpp"

namespace gshard::detail {

inline std::string checksum_of_index(json fields) {
  fields.erase("xxh64");
  const std::string source = fields.dump();
  return checksum_of(source.data(), std::ssize(source));
}

struct checkpoint_index {
  static constexpr int version = 1;

  struct entry {
    std::string type;
    dims shape;
    layout placed;
  };

  std::string id;  // of the save, which keeps its files apart from those of the one that it replaces
  grid mesh;
  std::map<std::string, entry> tensors;

  [[nodiscard]] std::string part_name(int rank) const { return text("part-", id, '-', rank, ".safetensors"); }

  /// Of replicas, the first is written.
  [[nodiscard]] bool is_written_by(int rank, const entry& tensor) const {
    return mesh.is_first_along(rank, ~tensor.placed.split_axes());
  }

  [[nodiscard]] json to_json() const {
    json fields{
        {"format", "gshard"}, {"version", version}, {"id", id}, {"mesh", mesh.sizes}, {"tensors", json::object()}};
    for (const auto& [name, tensor] : tensors) {
      std::vector<std::vector<int>> splits;
      for (const axis_list split : tensor.placed.splits) {
        splits.emplace_back();
        for (int i = 0; i < split.size(); ++i) splits.back().push_back(split[i]);
      }
      fields["tensors"][name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"split", splits}};
    }
    fields["xxh64"] = checksum_of_index(fields);
    return fields;
  }
};

inline grid mesh_in(const std::filesystem::path& path, const json& list) {
  grid mesh;
  for (const index_t size : whole_numbers(path, "mesh", list)) {
    if (mesh.sizes.size() == max_axes || size < 1 || size > max_ranks / mesh.size())
      fail_file(path, "it is corrupt: no mesh has those sizes");
    mesh.sizes.push_back(static_cast<int>(size));
  }
  return mesh;
}

inline checkpoint_index::entry entry_in(const std::filesystem::path& path, const std::string& name, const json& fields,
                                        const grid& mesh) {
  checkpoint_index::entry tensor{fields.at("dtype").get<std::string>(), shape_in(path, name, fields.at("shape")), {}};
  tensor.placed = layout::replicated(tensor.shape.size());
  for (int d = 0; d < tensor.shape.size(); ++d) {
    for (const index_t axis : whole_numbers(path, name, fields.at("split").at(static_cast<std::size_t>(d)))) {
      if (axis >= mesh.sizes.size() || has(tensor.placed.split_axes(), static_cast<int>(axis))) {
        fail_file(path, "it is corrupt: '", name, "' has a split that its mesh cannot make");
      }
      tensor.placed[d].push_back(static_cast<int>(axis));
    }
  }
  return tensor;
}

inline checkpoint_index read_index(const std::filesystem::path& path) {
  checkpoint_index index;
  read_json(path, [&](json fields) {
    if (fields.at("format") != "gshard") fail_file(path, "it is not a gshard index");
    if (const auto version = fields.at("version").get<index_t>(); version != checkpoint_index::version) {
      fail_file(path, "its format is version ", version, ", but this gshard reads version ", checkpoint_index::version);
    }
    index.id = fields.at("id").get<std::string>();
    index.mesh = mesh_in(path, fields.at("mesh"));
    for (const auto& [name, tensor] : fields.at("tensors").get_ref<const json::object_t&>()) {
      index.tensors[name] = entry_in(path, name, tensor, index.mesh);
    }
    const json stated = fields.at("xxh64");
    if (index.id.empty() || index.id.find_first_not_of("0123456789abcdef") != std::string::npos ||
        stated != checksum_of_index(std::move(fields))) {
      fail_file(path, "it is corrupt: its checksum or id is wrong");
    }
  });
  return index;
}

}  // namespace gshard::detail
