#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/packed.hpp"
#include "gshard/io/impl/agree.hpp"
#include "gshard/io/impl/tensor_source.hpp"

namespace gshard::detail {

inline void fill_in(variable& target, array values) {
  static_cast<array&>(target) = std::move(values);
  target.id = {};
  target.absent = absence::none;
}

/// Reads all that this rank needs before any of the tree changes.
class load_job {
 public:
  static constexpr const char* operation = "load";

  load_job(const saved_tree& tree, const load_options& options) : tree_(&tree), options_(&options) {}

  void read(const std::filesystem::path& path) {
    tensor_source source(path);
    check_sources_are_used(tree_->tensors, options_->sources);
    // Headers first, so that a wrong file is refused before gigabytes are read.
    for (leaf part : tree_->tensors) {
      part.value = &forms_.emplace_back(stored_form(source, part));
      pieces_.push_back(checked_pieces(source, part));
    }
    for (const plain_leaf& part : tree_->plains) {
      const std::string name = use(source, renamed(part.path));
      naming(name, [&] { plains_.push_back(read_plain(source, name, part)); });
    }
    for (const std::string& name : source.names()) {
      if (options_->allow_unused || used_.contains(name)) continue;
      fail_file(source.path(), "it has '", name,
                "', but the tree does not; give the tree that entry, or set allow_unused to go without it");
    }
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const variable& target = *tree_->tensors[i].value;
      if (target.absent == absence::other_stage) {
        tensors_.emplace_back();
        continue;
      }
      array values = read_tensor(source, forms_[i], pieces_[i]);
      tensors_.push_back((values.shape == target.shape ? packed_like : from_portable_form)(operation, target, values));
      // The pool would else keep the largest plain copy for good.
      constexpr index_t worth_returning = index_t{64} << 20;
      if (target.packed && std::exchange(values, {}).data().bytes() >= worth_returning) target.space().trim();
    }
  }

  void commit() {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      variable& target = *tree_->tensors[i].value;
      if (tensors_[i].ranks) fill_in(target, reshard(operation, std::move(tensors_[i]), target.placed));
    }
    for (std::size_t i = 0; i < plains_.size(); ++i) tree_->plains[i].assign(tree_->plains[i].address, plains_[i]);
  }

 private:
  [[nodiscard]] std::string renamed(const std::string& path) const {
    return options_->rename ? options_->rename(path) : path;
  }

  /// A quantised tensor is read as blocks if the file has those, and else is quantised once it has been read.
  [[nodiscard]] array stored_form(tensor_source& source, const leaf& part) {
    const array& x = *part.value;
    array plain_form = outline(operation, x.ranks, x.type, x.placed, x.shape);
    const std::string name = renamed(part.path);
    if (!is_floating(x.type) || options_->sources.contains(part.path) || !source.has(name)) return plain_form;
    checkpoint_index::entry stored;
    naming(name, [&] { stored = source.describe(name); });
    if (stored.type != "U8" || stored.shape.size() != x.shape.size() + 1) return plain_form;
    array blocks = portable_form(operation, x, false);
    if (blocks.shape != stored.shape) {
      fail_file(source.path(), '\'', name, "' is U8", stored.shape, ", as quantised blocks are, but the tree has ",
                stored_name(blocks.type), blocks.shape,
                "; pack the tree's tensor as the saved one was before you load it");
    }
    std::string shape;
    naming(name, [&] { read_value(source, use(source, name + quantised_shape_suffix), shape); });
    if (shape != text(x.shape)) fail_file(source.path(), '\'', name, "' is ", shape, ", but the tree has ", x.shape);
    return blocks;
  }

  /// Gives the name that it is stored under.
  std::string use(const tensor_source& source, const std::string& name) {
    return *used_.insert(source.aliases().contains(name) ? source.aliases().at(name) : name).first;
  }

  static void naming(const std::string& name, function_ref<void()> work) {
    try {
      work();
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

  /// None for a tensor that may be absent, and is.
  std::vector<stored_piece> checked_pieces(tensor_source& source, const leaf& part) {
    std::vector<stored_piece> pieces =
        pieces_of(part, options_->sources, options_->sources.contains(part.path) ? "" : renamed(part.path));
    for (stored_piece& piece : pieces) piece.name = use(source, piece.name);
    const auto is_stored = [&](const stored_piece& piece) { return source.has(piece.name); };
    if (part.may_be_absent && std::ranges::none_of(pieces, is_stored)) return {};
    for (const stored_piece& piece : pieces)
      naming(piece.name, [&] { checked_converter(source, piece.name, part.value->type, piece.file_shape); });
    return pieces;
  }

  array read_tensor(tensor_source& source, const array& form, const std::vector<stored_piece>& pieces) {
    array result = (pieces.empty() ? zero_filled : uninitialized)(operation, form.ranks, form.type,
                                                                  form.placed.summed(), form.shape);
    for (const stored_piece& piece : pieces) {
      const box wanted = overlap(piece.part, result.local);
      if (wanted.size() > 0) naming(piece.name, [&] { read_piece(source, piece.within(wanted), result); });
    }
    return result;
  }

  /// Through a buffer that a cache holds, which is also what makes a transposition fast.
  void read_piece(tensor_source& source, const stored_piece& piece, const array& result) {
    constexpr index_t most_bytes = index_t{1} << 20;
    const box bounds = piece.bounds();
    const index_t bytes = bounds.size() * bytes_of(result.type);
    if (bytes > most_bytes) {
      for (const box& half : halves_of(piece)) read_piece(source, piece.within(half), result);
      return;
    }
    const view to = result.data(piece.part);
    view from{nullptr, result.type, to.shape, piece.strides_in(bounds.shape)};
    const bool is_dense = to.is_dense() && from.is_dense();
    const bool is_direct = host_reads_tensors && is_dense;
    staged_.resize(std::max(staged_.size(), static_cast<std::size_t>(is_direct ? 0 : bytes)));
    source.read(piece.name, bounds, is_direct ? to.data : staged_.data(), bytes_of(result.type),
                checked_converter(source, piece.name, result.type, piece.file_shape));
    if (is_direct) return;
    if (is_dense) return result.space().to_device(to.data, staged_.data(), bytes);
    const buffer uploaded = host_reads_tensors ? nullptr : result.space().upload(operation, staged_.data(), bytes);
    from.data = uploaded ? uploaded.get() : staged_.data();
    copy(result.space(), to, from);
  }

  /// Cut along the dimension that is outermost in the file, so that each half is read in long runs.
  static std::array<box, 2> halves_of(const stored_piece& piece) {
    dims strides = piece.strides_in(piece.file_shape);
    for (int d = 0; d < strides.size(); ++d) strides[d] *= piece.part.shape[d] > 1 ? 1 : 0;
    const auto outermost = static_cast<int>(std::ranges::max_element(strides) - strides.begin());
    std::array halves{piece.part, piece.part};
    for (index_t i = 0; box & half : halves) half.set(outermost, block_of(piece.part[outermost], 2, i++));
    return halves;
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
  std::deque<variable> forms_;
  std::vector<std::vector<stored_piece>> pieces_;
  std::vector<std::byte> staged_;
  std::vector<array> tensors_;
  std::vector<plain> plains_;
};

GSHARD_DETAIL_INLINE void load_tree(const std::filesystem::path& path, const saved_tree& tree,
                                    const load_options& options) {
  const context_ptr ranks = tree.tensors.empty() ? nullptr : tree.tensors.front().value->ranks;
  if (ranks && ranks->space().is_dry()) {
    for (const leaf& part : tree.tensors) {
      variable& target = *part.value;
      if (target.absent == absence::none || target.absent == absence::other_stage) continue;
      fill_in(target,
              packed_like(load_job::operation, target, uninitialized_like(load_job::operation, target, target.type)));
    }
    return;
  }
  load_job job(tree, options);
  std::optional<operation_span> span;
  if (ranks) span.emplace(*ranks, load_job::operation);
  succeed_together(load_job::operation, ranks, [&] { job.read(path); });
  job.commit();
}

inline void describe_all(const char* operation, const std::filesystem::path& path,
                         function_ref<void(const std::string&, const checkpoint_index::entry&)> take) {
  succeed_together(operation, nullptr, [&] {
    tensor_source source(path);
    for (const std::string& name : source.names()) take(name, source.describe(name));
    for (const auto& [alias, name] : source.aliases()) take(alias, source.describe(name));
  });
}

GSHARD_DETAIL_INLINE std::map<std::string, std::vector<std::int64_t>> read_shapes(const std::filesystem::path& path) {
  std::map<std::string, std::vector<std::int64_t>> shapes;
  describe_all("stored_shapes", path, [&](const std::string& name, const checkpoint_index::entry& entry) {
    shapes[name].assign(entry.shape.begin(), entry.shape.end());
  });
  return shapes;
}

GSHARD_DETAIL_INLINE std::map<std::string, std::string> read_types(const std::filesystem::path& path) {
  std::map<std::string, std::string> types;
  describe_all("stored_types", path,
               [&](const std::string& name, const checkpoint_index::entry& entry) { types[name] = entry.type; });
  return types;
}

}  // namespace gshard::detail
