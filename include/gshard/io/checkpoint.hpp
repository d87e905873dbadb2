#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "gshard/core/leaves.hpp"
#include "gshard/io/stored.hpp"
#include "gshard/ops/random.hpp"

namespace gshard {

struct load_options {
  /// Whether the file may have tensors that the tree does not.
  bool allow_unused = false;
  /// Gives the name in the file for a path in the tree.
  std::function<std::string(const std::string& path)> rename = nullptr;
  /// For tensors that the file has in another form. These are not renamed.
  stored_tensors sources = {};  // NOLINT(readability-redundant-member-init): so that a caller may leave it out
};

namespace detail {

using plain = std::variant<bool, std::int64_t, double, std::string>;

/// A number, key or string in a tree.
struct plain_leaf {
  std::string path;
  plain value;
  void* address;
  /// Whether the value fits the field. It is stored unless the address is null.
  bool (*assign)(void* address, const plain& value);
  bool may_be_absent;
};

/// A quantised tensor's blocks do not show where its last one ends, so its shape is stored beside them.
inline constexpr const char* quantised_shape_suffix = ".shape";

/// All of a tree that a checkpoint holds.
struct saved_tree {
  leaves tensors;
  std::vector<plain_leaf> plains;
};

template <class X>
auto as_plain(const X& x) {
  if constexpr (std::same_as<X, random::key>) {
    return static_cast<std::int64_t>(x.bits());
  } else if constexpr (std::same_as<X, bool> || std::same_as<X, std::string>) {
    return x;
  } else if constexpr (std::integral<X> || std::is_enum_v<X>) {
    return static_cast<std::int64_t>(x);
  } else {
    return static_cast<double>(x);
  }
}

template <class X>
bool assign_plain(void* address, const plain& value) {
  const auto& stored = std::get<decltype(as_plain(std::declval<X>()))>(value);
  const auto x =
      static_cast<X>(static_cast<std::conditional_t<std::same_as<X, random::key>, std::uint64_t, X>>(stored));
  if (address != nullptr) *static_cast<X*>(address) = x;
  return std::floating_point<X> || as_plain(x) == stored;
}

struct saved_collector {
  const char* operation;
  saved_tree* found;

  template <class X>
  void operator()(const tree_place& place, [[maybe_unused]] const X& x) const {
    if constexpr (tree_leaf<X>) {
      add_leaf(operation, found->tensors, place, x);
      if (place.omits_frozen && found->tensors.back().value->is_frozen) found->tensors.pop_back();
    } else if constexpr (std::is_arithmetic_v<X> || std::is_enum_v<X> || std::same_as<X, random::key> ||
                         std::same_as<X, std::string>) {
      found->plains.push_back({place.path, as_plain(x), const_cast<X*>(&x), assign_plain<X>, place.may_be_absent});
    } else {
      static_assert(std::is_empty_v<X> || !std::is_trivially_copyable_v<X>,
                    "save or load: a part is not a tensor, number, key or string, so a checkpoint would lose it; if it "
                    "is a struct, list its fields with GSHARD_FIELDS");
    }
  }
};

template <class Tree>
saved_tree contents_of(const char* operation, const Tree& tree) {
  saved_tree found;
  walk_tree({}, saved_collector{operation, &found}, tree);
  return found;
}

template <class Tree>
inline constexpr bool is_const_tree = std::is_const_v<Tree>;
template <class... Trees>
inline constexpr bool is_const_tree<std::tuple<Trees&...>> = (std::is_const_v<Trees> || ...);

/// One rank's side of a save that has started.
class save_job {
 public:
  save_job() = default;
  save_job(const save_job&) = delete;
  save_job& operator=(const save_job&) = delete;
  virtual ~save_job() = default;

  /// A collective: whether every rank has written its part, or one has failed to.
  [[nodiscard]] virtual bool has_ended() = 0;
  /// A collective.
  virtual void finish() = 0;
};

/// Null in a dry run.
std::unique_ptr<save_job> start_save(const std::filesystem::path& path, const saved_tree& given, bool in_background,
                                     const stored_tensors& sources = {});
void remove_checkpoint(const std::filesystem::path& folder);
void load_tree(const std::filesystem::path& path, const saved_tree& tree, const load_options& options);
std::map<std::string, std::vector<std::int64_t>> read_shapes(const std::filesystem::path& path);
std::map<std::string, std::string> read_types(const std::filesystem::path& path);

}  // namespace detail

/// A save that is under way. Dropping it waits for this rank's writing, and a failure there fails the run at its end.
class pending_save {
 public:
  pending_save() = default;
  pending_save(pending_save&&) noexcept = default;
  pending_save& operator=(pending_save&&) noexcept = default;

  /// A collective: returns once the checkpoint is whole and synced, or throws on every rank. A second call does
  /// nothing.
  void wait();

  /// A collective: does as `wait` if the writing has ended or failed, and else returns false at once.
  bool poll();

 private:
  friend struct detail::access;

  friend class checkpoint_series;
  [[nodiscard]] bool has_ended() const { return !job_ || job_->has_ended(); }
  explicit pending_save(std::unique_ptr<detail::save_job> job) : job_(std::move(job)) {}

  std::unique_ptr<detail::save_job> job_;
};

/// A collective: writes a tree's tensors, numbers, keys and strings into a folder that all ranks see. Each rank writes
/// its own shards. An earlier checkpoint there stays whole until this one is. If any rank fails, all throw.
///
/// A path that ends in .safetensors is one file of whole tensors instead, which rank 0 gathers one at a time.
template <class Tree>
void save(const std::filesystem::path& path, const Tree& tree) {
  detail::access::make<pending_save>(detail::start_save(path, detail::contents_of("save", tree), false)).wait();
}

/// Writes one .safetensors file from which `load` with these sources would give the tree, as for another program.
template <class Tree>
void save(const std::filesystem::path& path, const Tree& tree, const stored_tensors& sources) {
  detail::access::make<pending_save>(detail::start_save(path, detail::contents_of("save", tree), false, sources))
      .wait();
}

/// The same as `save`, but it returns once this rank's shards are copied, and another thread writes them.
template <class Tree>
[[nodiscard]] pending_save save_in_background(const std::filesystem::path& path, const Tree& tree) {
  return detail::access::make<pending_save>(detail::start_save(path, detail::contents_of("save", tree), true));
}

/// A collective: rebinds a tree's tensors, which give the shapes and layouts and may only be declared, to what any mesh
/// saved. `path` is a checkpoint, a safetensors file, or Hugging Face's index or folder. Floating-point types convert,
/// and so does an integer type to one that holds all its values. If any rank fails, all throw and the tree is
/// unchanged. A tree with no tensors needs no mesh.
template <class Tree>
void load(const std::filesystem::path& path, Tree& tree, const load_options& options = {}) {
  static_assert(!detail::is_const_tree<Tree>, "load: the tree is const; load into one that can change");
  detail::load_tree(path, detail::contents_of("load", tree), options);
}

/// The same into `std::tie(trees...)`.
template <class... Trees>
void load(const std::filesystem::path& path, std::tuple<Trees&...>&& trees, const load_options& options = {}) {
  load(path, trees, options);
}

/// The global shape of all that `load` would find at `path`, by name. It reads only headers, and needs no mesh.
[[nodiscard]] inline std::map<std::string, std::vector<std::int64_t>> stored_shapes(const std::filesystem::path& path) {
  return detail::read_shapes(path);
}

/// The same for element types, as safetensors names them: "BF16", for example.
[[nodiscard]] inline std::map<std::string, std::string> stored_types(const std::filesystem::path& path) {
  return detail::read_types(path);
}

}  // namespace gshard
