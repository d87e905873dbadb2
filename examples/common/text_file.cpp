#include "common/text_file.hpp"

#define XXH_INLINE_ALL
#include <utf8cpp/utf8.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace common {
namespace {

/// Beside any LF, a stray CR is a space, so that it cannot shift the lines of one file against another's.
std::string with_plain_line_ends(std::string_view text) {
  const char lone_return = text.find('\n') == std::string_view::npos ? '\n' : ' ';
  std::string plain;
  plain.reserve(text.size());
  std::size_t returns = 0;
  for (const char c : text) {
    if (c == '\r') {
      ++returns;
      continue;
    }
    plain.append(c == '\n' ? 0 : returns, lone_return) += c;
    returns = 0;
  }
  return plain.append(returns, '\n');
}

}  // namespace

std::string read_bytes(const std::filesystem::path& path) {
  constexpr std::uintmax_t most_bytes = std::uintmax_t{1} << 30U;
  const auto refuse = [&](const std::string& cause) { throw std::runtime_error(path.string() + ": " + cause); };
  std::error_code fault;
  if (std::filesystem::is_fifo(path, fault))
    refuse("it is a pipe, which a resumed run could not read again; name a file");
  const std::uintmax_t size = std::filesystem::file_size(path, fault);
  if (fault) refuse("cannot read it as a file: " + fault.message());
  if (size > most_bytes) refuse("it is larger than the limit of 1 GiB");
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    refuse("cannot read it: " + std::generic_category().message(errno));
  return bytes;
}

std::string read_text(const std::filesystem::path& path) { return as_text(read_bytes(path), path.string()); }

std::string text_or_story(const std::string& path) { return path.empty() ? STORY_PATH : path; }

std::string as_text(std::string_view bytes, const std::string& source, std::int64_t first_line) {
  std::string text = with_plain_line_ends(bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  const auto bad = std::find(text.begin(), utf8::find_invalid(text.begin(), text.end()), '\0');
  if (bad == text.end()) return text;
  throw std::runtime_error(source + ": line " + std::to_string(first_line + std::count(text.begin(), bad, '\n')) +
                           " is not UTF-8 text; convert it to UTF-8");
}

std::uint64_t hash_of(std::string_view text, std::uint64_t seed) { return XXH64(text.data(), text.size(), seed); }

}  // namespace common
