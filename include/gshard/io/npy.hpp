#pragma once

// NumPy's .npy files. Each rank reads or writes one stretch of the file, and no rank holds the whole array.

#include <filesystem>

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

array read_npy(const std::filesystem::path& path, const context_ptr& ranks, dtype type, const layout& placed);
void write_npy(const std::filesystem::path& given, const array& x);

}  // namespace detail

/// A collective: the array in a file that all ranks see, in either order of storage and of bytes. Floating-point types
/// convert, and an integer or a bool becomes any type that holds its value. If any rank fails, all throw.
template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> load_npy(const Mesh& mesh, const std::filesystem::path& path) {
  using namespace detail;
  return access::make<sharded_tensor<T, Mesh, Spec>>(
      read_npy(path, access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>));
}

/// A collective: writes the tensor's global value. NumPy has no bfloat16, so that is written as float. An earlier file
/// stays whole until this one is. If any rank fails, all throw.
template <tensor X>
void save_npy(const std::filesystem::path& path, const X& x) {
  detail::write_npy(path, detail::access::get("save_npy", x));
}

}  // namespace gshard
