// What numpy_test.py calls through ctypes. Each function gives an error's message, or an empty one.

#include <gshard/gshard.hpp>
#include <gshard/interop/dlpack.hpp>
#include <string>

#ifndef DLPACK_MAJOR_VERSION
/// As DLPack 1 lays it out.
struct DLManagedTensorVersioned {  // NOLINT(readability-identifier-naming,misc-use-internal-linkage): DLPack's name
  struct {
    std::uint32_t major;
    std::uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace {

namespace gs = gshard;
struct x : gs::axis<"x"> {};
using Mesh = gs::mesh<x>;
using columns = gs::spec<gs::whole, x>;

/// Calls body(mesh, T{}) for the element type of this name.
template <class Body>
const char* run_for(const std::string& type, int ranks, const Body& body) {
  static std::string message;
  message.clear();
  const auto if_named = [&]<class T>(T like) {
    if (type == name_of(gs::detail::dtype_of<T>)) gs::run<Mesh>({ranks}, [&](const Mesh& mesh) { body(mesh, like); });
  };
  try {
    using gs::bfloat16, gs::float16;
#define TRY_TYPE(x, id, T, ...) if_named(T{});
    GSHARD_DETAIL_ELEMENT_TYPES(TRY_TYPE, )
  } catch (const gs::error& fault) {
    message = fault.what();
  }
  return message.c_str();
}

template <class Managed>
const char* pass_through(const char* type, Managed* given, Managed** same, Managed** reversed) {
  return run_for(type, 1, [&]<class T>(const Mesh& mesh, T /*like*/) {
    const auto t = gs::from_dlpack<T, columns>(mesh, {given->dl_tensor.shape[0], given->dl_tensor.shape[1]}, given);
    *same = gs::to_dlpack<Managed>(t);
    *reversed = gs::to_dlpack<Managed>(gs::reverse<1>(t));
  });
}

}  // namespace

extern "C" {

const char* through_dltensor(const char* type, DLManagedTensor* given, DLManagedTensor** same,
                             DLManagedTensor** reversed) {
  return pass_through(type, given, same, reversed);
}

const char* through_dltensor_versioned(const char* type, DLManagedTensorVersioned* given,
                                       DLManagedTensorVersioned** same, DLManagedTensorVersioned** reversed) {
  return pass_through(type, given, same, reversed);
}

const char* reverse_file(const char* type, const char* from, const char* to) {
  return run_for(type, 3, [&]<class T>(const Mesh& mesh, T /*like*/) {
    gs::save_npy(to, gs::reverse<1>(gs::load_npy<T, columns>(mesh, from)));
  });
}
}
