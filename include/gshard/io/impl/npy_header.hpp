#pragma once

// The start of a .npy file: a magic string, a version, a length, and a Python dictionary of that length.

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "gshard/base/element.hpp"
#include "gshard/io/impl/file.hpp"

namespace gshard::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct npy_header {
  char kind = 'f';  // or 'i', 'u' or 'b'
  index_t width = 4;
  bool is_swapped = false;  // its bytes are in the other order than the host's
  bool is_column_major = false;
  dims shape;
  index_t start = 0;  // of the elements
};

inline char npy_kind(dtype type) {
  return is_floating(type) ? 'f' : type == dtype::boolean ? 'b' : type == dtype::u8 ? 'u' : 'i';
}

class npy_dictionary {
 public:
  npy_dictionary(std::filesystem::path path, std::string source) : path_(std::move(path)), source_(std::move(source)) {
    std::erase_if(source_, [](char c) { return c == ' ' || c == '\n'; });
    std::ranges::replace(source_, '"', '\'');
  }

  void read_type(npy_header& header) const {
    const std::string_view rest = after("'descr':");
    if (!rest.starts_with('\'')) fail_file(path_, "its elements are records; save each field as an array of its own");
    const std::string_view name = rest.substr(1, rest.find('\'', 1) - 1);
    constexpr std::array<std::string_view, 12> known{"f2", "f4", "f8", "i1", "i2", "i4",
                                                     "i8", "u1", "u2", "u4", "u8", "b1"};
    if (name.find_first_of("<>|=") != 0 || std::ranges::find(known, name.substr(1)) == known.end()) {
      fail_file(path_, "its element type is '", name.substr(0, 16),
                "', but only bools, integers and floats of up to 64 bits can be read; convert it with astype");
    }
    header.kind = name[1];
    header.width = name[2] - '0';
    header.is_swapped = name[0] == (std::endian::native == std::endian::little ? '>' : '<');
  }

  [[nodiscard]] bool is_column_major() const {
    const std::string_view rest = after("'fortran_order':");
    if (!rest.starts_with("True") && !rest.starts_with("False")) refuse();
    return rest.starts_with("True");
  }

  [[nodiscard]] dims shape() const {
    dims sizes;
    for (std::string_view rest = after("'shape':("); !rest.starts_with(')');) {
      if (sizes.size() == max_dims) fail_file(path_, "it has more than ", max_dims, " dimensions");
      index_t size = 0;
      const auto [end, fault] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
      if (fault != std::errc{}) refuse();
      sizes.push_back(size);
      rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
      // Python 2 wrote an L after a long integer.
      for (const char mark : {'L', ','}) rest.remove_prefix(rest.starts_with(mark) ? 1 : 0);
    }
    check_shape(path_.c_str(), sizes);
    return sizes;
  }

 private:
  [[noreturn]] void refuse() const { fail_file(path_, "its header is malformed"); }

  [[nodiscard]] std::string_view after(std::string_view key) const {
    const std::size_t at = source_.find(key);
    if (at == std::string::npos) refuse();
    return std::string_view(source_).substr(at + key.size());
  }

  std::filesystem::path path_;
  std::string source_;
};

inline npy_header read_npy_header(const std::filesystem::path& path, const open_file& file) {
  constexpr index_t longest = 1 << 16;
  std::string front(static_cast<std::size_t>(std::min(file.size(), longest)), '\0');
  file.read(front.data(), 0, std::ssize(front));
  if (front.starts_with("PK")) fail_file(path, "it is a .npz archive; unzip it, and load one of its .npy files");
  if (!front.starts_with(npy_magic) || front.size() < 12) fail_file(path, "it is not a .npy file");
  const auto byte = [&](std::size_t at) { return std::size_t{static_cast<unsigned char>(front[at])}; };
  if (byte(6) < 1 || byte(6) > 3) fail_file(path, "its format has version ", byte(6), ", but only 1 to 3 are known");
  const std::size_t first = byte(6) == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t at = first; at-- > 8;) length = length * 256 + byte(at);
  if (first + length > front.size()) fail_file(path, "its header is cut short, or longer than ", longest, " bytes");

  const npy_dictionary fields(path, front.substr(first, length));
  npy_header header{.is_column_major = fields.is_column_major(),
                    .shape = fields.shape(),
                    .start = static_cast<index_t>(first + length)};
  fields.read_type(header);
  const index_t needed = product(header.shape) * header.width;
  if (file.size() - header.start < needed) {
    fail_file(path, "it is cut short: ", header.shape, " needs ", needed, " bytes, but ", file.size() - header.start,
              " follow the header");
  }
  return header;
}

/// Version 1, padded as NumPy pads it.
inline std::string npy_header_text(dtype type, const dims& shape) {
  const char order = bytes_of(type) == 1 ? '|' : std::endian::native == std::endian::little ? '<' : '>';
  std::string fields =
      text("{'descr': '", order, npy_kind(type), bytes_of(type), "', 'fortran_order': False, 'shape': (", joined(shape),
           shape.size() == 1 ? "," : "", "), }");
  constexpr std::size_t alignment = 64;
  fields.append(alignment - 1 - (10 + fields.size()) % alignment, ' ').push_back('\n');
  return text(npy_magic, '\1', '\0', static_cast<char>(fields.size() % 256), static_cast<char>(fields.size() / 256),
              fields);
}

}  // namespace gshard::detail
