#pragma once

#include <dlpack/dlpack.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "gshard/io/impl/agree.hpp"
#include "gshard/ops/from_host.hpp"

namespace gshard {

namespace detail {

/// DLManagedTensor, or the DLManagedTensorVersioned of DLPack 1.
template <class Managed>
concept dlpack_tensor = std::same_as<decltype(Managed::dl_tensor), DLTensor>;

inline DLDataType dlpack_type(dtype type) {
  constexpr int bool_code = 6;  // kDLBool, from DLPack 0.8
  int code = type == dtype::boolean ? bool_code : int{type == dtype::u8 ? kDLUInt : kDLInt};
  if (is_floating(type)) code = type == dtype::bf16 ? kDLBfloat : kDLFloat;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * bytes_of(type)), 1};
}

/// Where this rank's tensors live.
inline DLDevice dlpack_device([[maybe_unused]] const executor& space) {
#if defined(GSHARD_DETAIL_GPU) && defined(KOKKOS_ENABLE_CUDA)
  return {kDLCUDA, space.device()};
#elif defined(GSHARD_DETAIL_GPU)
  return {kDLROCM, space.device()};
#else
  return {host_reads_tensors ? kDLCPU : kDLExtDev, 0};
#endif
}

template <class Managed>
struct exported_shard {
  Managed managed;
  buffer storage;
  dims shape;
  dims strides;
};

/// Throws unless it can be this form's shard.
inline view dlpack_view(const DLTensor& given, const array& form) {
  const DLDataType type = dlpack_type(form.type);
  if (given.dtype.code != type.code || given.dtype.bits != type.bits || given.dtype.lanes != 1) {
    fail(error_kind::invalid_argument, "the elements have DLPack's type code ", int{given.dtype.code}, " and ",
         given.dtype.bits * given.dtype.lanes, " bits, and are not ", name_of(form.type));
  }
  const DLDeviceType device = given.device.device_type;
  if (device != dlpack_device(form.space()).device_type && device != kDLCPU && device != kDLCUDAHost &&
      device != kDLROCMHost) {
    fail(error_kind::invalid_argument, "the memory has DLPack's device type ", static_cast<int>(device),
         ", which this build cannot read; move it to the CPU");
  }
  if (given.ndim != form.shape.size())
    fail(error_kind::invalid_argument, "it has ", given.ndim, " dimensions, but the spec has ", form.shape.size());
  const auto count = static_cast<std::size_t>(given.ndim);
  const dims shape = dims::from(std::span(given.shape, count));
  if (shape != form.local.shape) {
    fail(error_kind::invalid_argument, "its shape is ", shape, ", but the shard of rank ", form.ranks->rank(), " is ",
         form.local.shape, "; ask local_range for that");
  }
  return {static_cast<std::byte*>(given.data) + given.byte_offset, form.type, shape,
          given.strides == nullptr ? row_major_strides(shape) : dims::from(std::span(given.strides, count))};
}

}  // namespace detail

/// This rank's shard, or its addend, with no copy. Whoever takes it calls its deleter, on any thread, and until then
/// gshard leaves the memory as it is. The taker must not write to it. `Managed` may be DLPack 1's
/// DLManagedTensorVersioned, which is marked as read-only. It waits for this rank's GPU.
template <detail::dlpack_tensor Managed = DLManagedTensor, tensor X>
[[nodiscard]] Managed* to_dlpack(const X& x) {
  using namespace detail;
  const array& data = access::get("to_dlpack", x);
  if (data.space().is_dry()) fail(error_kind::invalid_argument, "to_dlpack: a dry run's tensors have no memory");
  data.space().fence();
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set next
  auto* const shard = new exported_shard<Managed>{{}, data.storage, data.local.shape, data.data().strides};
  shard->managed.dl_tensor = {data.storage.get(),
                              dlpack_device(data.space()),
                              data.shape.size(),
                              dlpack_type(data.type),
                              shard->shape.begin(),
                              shard->strides.begin(),
                              0};
  shard->managed.manager_ctx = shard;
  shard->managed.deleter = [](Managed* self) { delete static_cast<exported_shard<Managed>*>(self->manager_ctx); };
  if constexpr (requires { Managed::version; }) {
    shard->managed.version = {1, 0};
    shard->managed.flags = 1;  // DLPACK_FLAG_BITMASK_READ_ONLY
  }
  return &shard->managed;
}

/// `from_local` with `adopt`, for a shard that another library holds: `shape` is global, and there is no copy if the
/// shard is row-major and where tensors live. It takes `given` over, even if it throws, and calls its deleter once no
/// tensor uses the memory. Whatever writes that must have finished.
template <class T, class Spec, class Mesh, detail::dlpack_tensor Managed>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> from_dlpack(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                                                        Managed* given) {
  using namespace detail;
  constexpr const char* operation = "from_dlpack";
  const std::shared_ptr<Managed> owner(given, [](Managed* self) {
    if (self != nullptr && self->deleter != nullptr) self->deleter(self);
  });
  array form = outline(operation, access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>, dims::from(shape));
  view shard;
  const auto check = [&] {
    if (given == nullptr) fail(error_kind::invalid_argument, "the pointer is null");
    if constexpr (requires { Managed::version; }) {
      if (given->version.major != 1)
        fail(error_kind::invalid_argument, "it is of DLPack ", given->version.major, ", but only 1 is known");
    }
    shard = dlpack_view(given->dl_tensor, form);
  };
  succeed_together(operation, form.ranks, check, error_kind::invalid_argument);
  const bool is_in_place =
      host_reads_tensors || given->dl_tensor.device.device_type == dlpack_device(form.space()).device_type;
  return access::make<sharded_tensor<T, Mesh, Spec>>(
      with_borrowed(operation, std::move(form), shard, is_in_place, owner));
}

}  // namespace gshard
