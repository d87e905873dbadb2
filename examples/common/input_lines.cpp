#include "common/input_lines.hpp"

#include <cstdint>
#include <exception>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "common/text_file.hpp"

namespace common {
namespace {

/// Waits for one line, and then takes those that are ready, so that a person who types gets an answer at once.
void read_ready_lines(std::string& lines, std::int64_t& lines_read, std::size_t longest_line) {
  constexpr int most_lines = 2000;
  std::string line(longest_line + 1, '\0');
  for (int count = 0; count == 0 || (count < most_lines && std::cin.rdbuf()->in_avail() > 0); ++count) {
    std::cin.getline(line.data(), std::ssize(line));
    if (std::cin.gcount() == 0) return;
    ++lines_read;
    if (std::cin.fail()) {
      throw std::runtime_error("standard input: line " + std::to_string(lines_read) + " is longer than the limit of " +
                               std::to_string(longest_line) + " bytes");
    }
    const auto length = static_cast<std::size_t>(std::cin.gcount() - (std::cin.eof() ? 0 : 1));
    const bool is_all = std::cin.eof() && lines_read == 1;  // with no LF, so CR ends its lines
    lines += as_text(line.substr(0, length) + (is_all ? "" : "\n"), "standard input", lines_read);
  }
}

}  // namespace

void print(const any_mesh& mesh, const std::string& text) {
  mesh.run_on_first([&] {
    if (!(std::cout << text).flush()) throw std::runtime_error("cannot write to standard output");
  });
}

void read_lines(const any_mesh& mesh, std::size_t longest_line, const line_taker& take) {
  std::int64_t lines_read = 0;
  for (bool more = !mesh.is_dry_run; more;) {
    std::string ready;
    std::exception_ptr fault;
    try {
      mesh.run_on_first([&] { read_ready_lines(ready, lines_read, longest_line); });
    } catch (const gshard::error&) {
      throw;
    } catch (const std::runtime_error&) {
      fault = std::current_exception();
    }
    std::istringstream shared(mesh.broadcast(ready));
    std::vector<std::string> lines;
    for (std::string line; std::getline(shared, line);) lines.push_back(line);
    more = mesh.largest(lines.empty() || fault ? 1 : 0) == 0;
    take(lines, !more);
    if (fault) std::rethrow_exception(fault);
  }
}

void answer_lines(const any_mesh& mesh, const line_answerer& answers) {
  constexpr std::size_t longest_sentence = 4096;
  read_lines(mesh, longest_sentence, [&](const std::vector<std::string>& lines, bool /*are_last*/) {
    std::string text;
    for (const std::string& line : answers(lines)) text += line + '\n';
    print(mesh, text);
  });
}

}  // namespace common
