#pragma once

// The one table of element types. All that depends on a type is generated from it, so no case can be left out. A new
// type needs a row here, and conversions to and from its accumulator, which is the type that its arithmetic is done in.
//
// Each list calls ROW(x, id, type, accumulator, name, safetensors, NCCL, cuBLAS, rocBLAS), with `x` passed
// through.

// clang-format off
#define GSHARD_DETAIL_FLOAT_TYPES(ROW, x) \
  ROW(x, f32,     float,        float,        "float",    "F32",  ncclFloat32,  CUDA_R_32F,  f32_r)  \
  ROW(x, f64,     double,       double,       "double",   "F64",  ncclFloat64,  CUDA_R_64F,  f64_r)  \
  ROW(x, bf16,    bfloat16,     float,        "bfloat16", "BF16", ncclBfloat16, CUDA_R_16BF, bf16_r) \
  ROW(x, f16,     float16,      float,        "float16",  "F16",  ncclFloat16,  CUDA_R_16F,  f16_r)

#define GSHARD_DETAIL_INTEGER_TYPES(ROW, x) \
  ROW(x, i32,     std::int32_t, std::int32_t, "int32",    "I32",  ncclInt32,    CUDA_R_32I,  i32_r)   \
  ROW(x, i64,     std::int64_t, std::int64_t, "int64",    "I64",  ncclInt64,    CUDA_R_64I,  invalid) \
  ROW(x, i8,      std::int8_t,  std::int32_t, "int8",     "I8",   ncclInt8,     CUDA_R_8I,   i8_r)    \
  ROW(x, u8,      std::uint8_t, std::int32_t, "uint8",    "U8",   ncclUint8,    CUDA_R_8U,   u8_r)

#define GSHARD_DETAIL_NUMBER_TYPES(ROW, x) GSHARD_DETAIL_FLOAT_TYPES(ROW, x) GSHARD_DETAIL_INTEGER_TYPES(ROW, x)

#define GSHARD_DETAIL_ELEMENT_TYPES(ROW, x) \
  GSHARD_DETAIL_NUMBER_TYPES(ROW, x) \
  ROW(x, boolean, bool,         bool,         "bool",     "BOOL", ncclUint8,    CUDA_R_8U,   u8_r)
// clang-format on
