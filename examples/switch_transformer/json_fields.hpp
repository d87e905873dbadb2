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

namespace t5 {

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

  explicit json_fields(const std::filesystem::path& path) : json_fields(path.string(), common::read_text(path)) {}

  /// A file that is not there has no fields.
  static json_fields if_present(const std::filesystem::path& path) {
    return std::filesystem::exists(path) ? json_fields(path) : json_fields(path.string(), "{}");
  }

  [[nodiscard]] const json& all() const { return fields_; }
  [[nodiscard]] bool has(const std::string& name) const { return fields_.contains(name) && !fields_[name].is_null(); }
  [[nodiscard]] json at(const std::string& name, const json& fallback = nullptr) const {
    return has(name) ? fields_[name] : fallback;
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

  [[nodiscard]] double positive(const std::string& name, double fallback) const {
    const json value = at(name, fallback);
    if (!value.is_number() || value <= 0) refuse(name, "it must be a positive number");
    return value;
  }

  [[noreturn]] void refuse(const std::string& name, const std::string& rule) const {
    const json value = at(name);
    const std::string shown = value.is_null()         ? "missing"
                              : value.is_structured() ? value.type_name()
                                                      : value.dump().substr(0, 100);
    throw std::runtime_error(path_ + ": " + name + " (" + shown + ") is not supported; " + rule);
  }

 private:
  std::string path_;
  json fields_;
};

}  // namespace t5
