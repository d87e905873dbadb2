#pragma once

#include <nlohmann/json.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gshard/io/impl/file.hpp"

namespace gshard::detail {

using json = nlohmann::json;

/// The limit that the safetensors format sets on a header.
inline constexpr index_t max_json_bytes = 100'000'000;

[[noreturn]] inline void fail_json(const std::filesystem::path& path, const json::exception& fault) {
  fail_file(path, "it is corrupt or of another format: ", std::string_view(fault.what()).substr(0, 300));
}

/// A parsed value takes tens of bytes, however few it has in the file, so they are counted before any is kept.
class json_limits : public nlohmann::json_sax<json> {
 public:
  static constexpr int max_depth = 16;
  static constexpr index_t max_values = 10'000'000;

  explicit json_limits(std::filesystem::path path) : path_(std::move(path)) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(std::int64_t /*value*/) override { return count(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*source*/) override { return count(); }
  bool string(std::string& /*value*/) override { return count(); }
  bool binary(json::binary_t& /*value*/) override { return count(); }
  bool key(std::string& /*name*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return depth_-- > 0; }
  bool end_array() override { return depth_-- > 0; }
  bool parse_error(std::size_t /*byte*/, const std::string& /*token*/, const json::exception& fault) override {
    fail_json(path_, fault);
  }

 private:
  bool count() {
    if (++values_ > max_values) fail_file(path_, "its JSON has more than the limit of ", max_values, " values");
    return true;
  }

  bool enter() {
    if (++depth_ > max_depth) fail_file(path_, "its JSON is nested deeper than the limit of ", max_depth);
    return count();
  }

  std::filesystem::path path_;
  int depth_ = 0;
  index_t values_ = 0;
};

/// Parses part of a file, and passes it to `use`. A missing field or a wrong type there is the file's fault.
template <class Use>
void read_json(const std::filesystem::path& path, index_t offset, index_t bytes, const Use& use) {
  if (bytes < 0 || bytes > max_json_bytes) {
    fail_file(path,
              "it has no header or index of at most 100 MB; it may be corrupt, of another format, or a Git LFS "
              "pointer");
  }
  std::string source(static_cast<std::size_t>(bytes), ' ');
  open_file(path, open_file::to_read).read(source.data(), offset, bytes);
  json_limits limits(path);
  json::sax_parse(source, &limits);
  try {
    use(json::parse(source));
  } catch (const json::exception& fault) {
    fail_json(path, fault);
  }
}

template <class Use>
void read_json(const std::filesystem::path& path, const Use& use) {
  read_json(path, 0, open_file(path, open_file::to_read).size(), use);
}

inline std::vector<index_t> whole_numbers(const std::filesystem::path& path, const std::string& name,
                                          const json& list) {
  std::vector<index_t> numbers;
  for (const json& number : list.get_ref<const json::array_t&>()) {
    if (!number.is_number_unsigned() || number.get<index_t>() < 0) {
      fail_file(path, "it is corrupt: '", name, "' has a size or offset that is not a whole number below 2^63");
    }
    numbers.push_back(number.get<index_t>());
  }
  return numbers;
}

inline dims shape_in(const std::filesystem::path& path, const std::string& name, const json& list) {
  const std::vector<index_t> sizes = whole_numbers(path, name, list);
  if (sizes.size() > max_dims) fail_file(path, '\'', name, "' has more than ", max_dims, " dimensions");
  check_shape(text(path.string(), ": '", name, '\'').c_str(), dims::from(sizes));
  return dims::from(sizes);
}

}  // namespace gshard::detail
