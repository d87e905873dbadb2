#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/text_file.hpp"

namespace common {

using nlohmann::json;

/// One of a folder's JSON files. Errors name the file and the field, and a null field counts as missing.
class json_fields {
 public:
  json_fields(std::string path, const std::string& text) : path_(std::move(path)) {
    constexpr int deepest = 100;  // copying or comparing a value recurses
    const auto check_depth = [&](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
      if (depth > deepest) throw std::runtime_error(path_ + ": it is nested too deeply");
      return true;
    };
    try {
      fields_ = json::parse(text, check_depth);
    } catch (const json::exception& fault) {
      throw std::runtime_error(path_ + ": it is not JSON: " + fault.what());
    }
    if (!fields_.is_object()) throw std::runtime_error(path_ + ": it is not a JSON object");
  }

  explicit json_fields(const std::filesystem::path& path) : json_fields(path.string(), read_text(path)) {}

  /// A file that is not there has no fields.
  static json_fields if_present(const std::filesystem::path& path) {
    return std::filesystem::exists(path) ? json_fields(path) : json_fields(path.string(), "{}");
  }

  [[nodiscard]] const json& all() const { return fields_; }
  [[nodiscard]] bool has(const std::string& name) const { return fields_.contains(name) && !fields_[name].is_null(); }
  [[nodiscard]] json at(const std::string& name, const json& fallback = nullptr) const {
    return has(name) ? fields_[name] : fallback;
  }

  /// An object that is a field, or that is in one. If that is missing it has no fields.
  [[nodiscard]] json_fields part(const std::string& name) const { return part(name, at(name, json::object())); }
  [[nodiscard]] json_fields part(const std::string& name, json object) const {
    if (!object.is_object()) refuse(name, "it must be an object");
    return {path_, prefix_ + name + '.', std::move(object)};
  }

  /// A missing one is empty.
  [[nodiscard]] json list(const std::string& name) const {
    if (has(name) && !fields_[name].is_array()) refuse(name, "it must be a list");
    return at(name, json::array());
  }

  [[nodiscard]] bool flag(const std::string& name, bool fallback = false) const {
    return one_of(name, {fallback, !fallback});
  }

  /// The first is what a missing field means.
  void require(const std::string& name, const std::vector<json>& supported) const {
    if (std::ranges::find(supported, at(name, supported.front())) == supported.end())
      refuse(name, "it must be one of " + json(supported).dump());
  }

  [[nodiscard]] json one_of(const std::string& name, const std::vector<json>& supported) const {
    require(name, supported);
    return at(name, supported.front());
  }

  [[nodiscard]] std::int64_t count(const std::string& name, const json& fallback = nullptr, std::int64_t least = 1,
                                   std::int64_t most = 1000000) const {
    const json value = at(name, fallback);
    if (!value.is_number_integer() || value < least || value > most)
      refuse(name, "it must be an integer from " + std::to_string(least) + " to " + std::to_string(most));
    return value;
  }

  [[nodiscard]] double positive(const std::string& name, const json& fallback = nullptr) const {
    const json value = at(name, fallback);
    if (!value.is_number() || value <= 0) refuse(name, "it must be a positive number");
    return value;
  }

  [[noreturn]] void refuse(const std::string& name, const std::string& rule) const {
    const json value = at(name);
    const std::string shown = value.is_null()         ? "missing"
                              : value.is_structured() ? value.type_name()
                                                      : value.dump().substr(0, 100);
    throw std::runtime_error(path_ + ": " + prefix_ + name + " (" + shown + ") is not supported; " + rule);
  }

 private:
  json_fields(std::string path, std::string prefix, json fields)
      : path_(std::move(path)), prefix_(std::move(prefix)), fields_(std::move(fields)) {}

  std::string path_;
  std::string prefix_;  // the fields that lead to this object
  json fields_;
};

}  // namespace common
