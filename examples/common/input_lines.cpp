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
void read_ready_lines(std::string& lines, std::int64_t& lines_read) {
  constexpr std::size_t longest_line = 4096;
  constexpr int most_lines = 2000;
  std::string line(longest_line + 1, '\0');
  for (int count = 0; count == 0 || (count < most_lines && std::cin.rdbuf()->in_avail() > 0); ++count) {
    std::cin.getline(line.data(), std::ssize(line));
    if (std::cin.gcount() == 0) return;
    ++lines_read;
    if (std::cin.fail()) {
      throw std::runtime_error("standard input: line " + std::to_string(lines_read) +
                               " is longer than the limit of 4,096 bytes; give one sentence a line");
    }
    const auto length = static_cast<std::size_t>(std::cin.gcount() - (std::cin.eof() ? 0 : 1));
    const bool is_all = std::cin.eof() && lines_read == 1;  // with no LF, so CR ends its lines
    lines += as_text(line.substr(0, length) + (is_all ? "" : "\n"), "standard input", lines_read);
  }
}

}  // namespace

void answer_lines(const Mesh& mesh, const line_answerer& answers) {
  std::int64_t lines_read = 0;
  for (bool more = !mesh.is_dry_run(); more;) {
    std::string ready;
    std::exception_ptr fault;
    try {
      mesh.run_on_first([&] { read_ready_lines(ready, lines_read); });
    } catch (const gs::error&) {
      throw;
    } catch (const std::runtime_error&) {
      fault = std::current_exception();
    }
    std::istringstream shared(mesh.broadcast(ready));
    std::vector<std::string> lines;
    for (std::string line; std::getline(shared, line);) lines.push_back(line);
    const std::vector<std::string> answered = answers(lines);
    mesh.run_on_first([&] {  // a pager may keep it waiting too
      for (const std::string& line : answered) std::cout << line << '\n';
      if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    });
    if (fault) std::rethrow_exception(fault);
    more = !lines.empty();
  }
}

}  // namespace common
