#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gshard/io/impl/agree.hpp"
#include "gshard/io/impl/tensor_source.hpp"

namespace gshard::detail {

/// Reads all that this rank needs before any of the tree changes.
class load_job {
 public:
  static constexpr const char* operation = "load";

  load_job(const saved_tree& tree, const load_options& options) : tree_(&tree), options_(&options) {}

  void read(const std::filesystem::path& path) {
    tensor_source source(path);
    for (const leaf& part : tree_->tensors) {
      with_name(source, part.path,
                [&](const std::string& name) { tensors_.push_back(read_tensor(source, name, part)); });
    }
    for (const plain_leaf& part : tree_->plains) {
      with_name(source, part.path, [&](const std::string& name) { plains_.push_back(read_plain(source, name, part)); });
    }
    for (const std::string& name : source.names()) {
      if (options_->allow_unused || used_.contains(name)) continue;
      fail_file(source.path(), "it has '", name,
                "', but the tree does not; give the tree that entry, or set allow_unused to go without it");
    }
  }

  void commit() {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      variable& target = *tree_->tensors[i].value;
      target = reshard(operation, std::move(tensors_[i]), target.placed);
    }
    for (std::size_t i = 0; i < plains_.size(); ++i) tree_->plains[i].assign(tree_->plains[i].address, plains_[i]);
  }

 private:
  void with_name(const tensor_source& source, const std::string& path,
                 function_ref<void(const std::string&)> read_one) {
    std::string name = options_->rename ? options_->rename(path) : path;
    if (source.aliases().contains(name)) name = source.aliases().at(name);
    used_.insert(name);
    try {
      read_one(name);
    } catch (const std::exception& fault) {
      fail(error_kind::file, '\'', name, "': ", fault.what());
    }
  }

  static converter checked_converter(tensor_source& source, const std::string& name, dtype type, const dims& shape) {
    const checkpoint_index::entry stored = source.describe(name);
    const converter conversion = converter_for(type, stored.type);
    if (conversion == nullptr || stored.shape != shape) {
      fail_file(source.path(), "it has ", stored.type, stored.shape, ", but the tree has ", stored_name(type), shape);
    }
    return conversion;
  }

  static array read_tensor(tensor_source& source, const std::string& name, const leaf& part) {
    const array& form = *part.value;
    if (part.may_be_absent && !source.has(name))
      return zero_filled(operation, form.ranks, form.type, form.placed.summed(), form.shape);
    const converter conversion = checked_converter(source, name, form.type, form.shape);
    array result = uninitialized(operation, form.ranks, form.type, form.placed.summed(), form.shape);
    std::vector<std::byte> staged(host_reads_tensors ? 0 : static_cast<std::size_t>(result.data().bytes()));
    source.read(name, result.local, host_reads_tensors ? result.storage.get() : staged.data(), bytes_of(form.type),
                conversion);
    result.space().to_device(result.storage.get(), staged.data(), std::ssize(staged));
    return result;
  }

  static void read_value(tensor_source& source, const std::string& name, std::string& value) {
    constexpr index_t longest = index_t{1} << 30;
    const checkpoint_index::entry stored = source.describe(name);
    if (stored.type != "U8" || stored.shape.size() != 1 || stored.shape[0] > longest) {
      fail_file(source.path(), "it has ", stored.type, stored.shape, ", but the tree has a string, of at most 1 GiB");
    }
    value.resize(static_cast<std::size_t>(stored.shape[0]));
    source.read(name, {{0}, stored.shape}, reinterpret_cast<std::byte*>(value.data()), 1,
                convert_stored<std::uint8_t, std::uint8_t>);
  }

  template <class T>
  static void read_value(tensor_source& source, const std::string& name, T& value) {
    source.read(name, {}, reinterpret_cast<std::byte*>(&value), sizeof(T),
                checked_converter(source, name, dtype_of<T>, {}));
  }

  /// Other programs' files hold only weights, so a model's plain fields keep their values.
  static plain read_plain(tensor_source& source, const std::string& name, const plain_leaf& part) {
    plain value = part.value;
    if (!source.is_ours() && !source.has(name)) return value;
    if (part.may_be_absent && !source.has(name)) return std::visit([]<class T>(const T&) { return plain(T{}); }, value);
    std::visit([&](auto& held) { read_value(source, name, held); }, value);
    if (!part.assign(nullptr, value)) fail_file(source.path(), "its number does not fit the tree's field");
    return value;
  }

  const saved_tree* tree_;
  const load_options* options_;
  std::set<std::string> used_;
  std::vector<array> tensors_;
  std::vector<plain> plains_;
};

GSHARD_DETAIL_INLINE void load_tree(const std::filesystem::path& path, const saved_tree& tree,
                                    const load_options& options) {
  const context_ptr ranks = tree.tensors.empty() ? nullptr : tree.tensors.front().value->ranks;
  if (ranks && ranks->space().is_dry()) return;
  load_job job(tree, options);
  std::optional<operation_span> span;
  if (ranks) span.emplace(*ranks, load_job::operation);
  succeed_together(load_job::operation, ranks, [&] { job.read(path); });
  job.commit();
}

GSHARD_DETAIL_INLINE std::map<std::string, std::vector<std::int64_t>> read_shapes(const std::filesystem::path& path) {
  std::map<std::string, std::vector<std::int64_t>> shapes;
  succeed_together("stored_shapes", nullptr, [&] {
    tensor_source source(path);
    for (const std::string& name : source.names()) {
      const dims shape = source.describe(name).shape;
      shapes[name].assign(shape.begin(), shape.end());
    }
    for (const auto& [alias, name] : source.aliases()) shapes[alias] = shapes.at(name);
  });
  return shapes;
}

}  // namespace gshard::detail
