#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace common {

/// At most 1 GiB. Errors name the file.
std::string read_bytes(const std::filesystem::path& path);

/// A text file as UTF-8, with no byte-order mark, and with \n for each line end. Errors name the file and the line.
std::string read_text(const std::filesystem::path& path);

/// For an empty path, that of a story that ships with gshard.
std::string text_or_story(const std::string& path);

/// Like `read_text`, for bytes that start at this line of what `source` names.
std::string as_text(std::string_view bytes, const std::string& source, std::int64_t first_line = 1);

std::uint64_t hash_of(std::string_view text, std::uint64_t seed = 0);

}  // namespace common
