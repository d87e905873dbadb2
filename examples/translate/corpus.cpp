#include "translate/corpus.hpp"

#include <algorithm>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "common/text_file.hpp"

namespace translate {
namespace {

std::vector<std::string> lines_of(const std::string& path) {
  std::istringstream text(common::read_text(path));
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

std::string place(const std::string& path, std::size_t index) { return path + ": line " + std::to_string(index + 1); }

void add_pair(corpus& to, std::string source, std::string target) {
  if (is_blank(source) != is_blank(target)) ++to.half_blank;
  if (is_blank(source) || is_blank(target)) return;
  to.sources.push_back(std::move(source));
  to.targets.push_back(std::move(target));
}

/// Nothing unless the field is in quotes, with those inside it doubled.
std::optional<std::string> unquoted(const std::string& field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return std::nullopt;
  std::string text;
  for (std::size_t i = 1; i + 1 < field.size(); ++i) {
    if (field[i] == '"') {
      ++i;
      if (field[i] != '"' || i + 1 == field.size()) return std::nullopt;
    }
    text += field[i];
  }
  return text;
}

/// A spreadsheet quotes every field, or those with quotes of their own. In any other file, quotes are text.
void undo_quoting(std::vector<std::string>& fields) {
  bool all_quoted = true;
  bool some_doubled = false;
  for (const std::string& field : fields) {
    const std::optional<std::string> text = unquoted(field);
    if (!text && field.find('"') != std::string::npos) return;
    all_quoted = all_quoted && (text || field.empty());
    some_doubled = some_doubled || (text && text->find('"') != std::string::npos);
  }
  if (!all_quoted && !some_doubled) return;
  for (std::string& field : fields) field = unquoted(field).value_or(field);
}

void read_table(corpus& to, const std::string& path) {
  const std::vector<std::string> lines = lines_of(path);
  std::vector<std::string> fields;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (is_blank(lines[i])) continue;
    const std::size_t tab = lines[i].find('\t');
    if (tab == std::string::npos) {
      throw std::runtime_error(place(path, i) +
                               " has no tab between the source and the target; or give two line-aligned files");
    }
    const std::size_t stop = std::min(lines[i].find('\t', tab + 1), lines[i].size());
    if (!is_blank(lines[i].substr(stop)))
      throw std::runtime_error(place(path, i) + " has more than two columns; keep two, as with cut -f1,2");
    fields.push_back(lines[i].substr(0, tab));
    fields.push_back(lines[i].substr(tab + 1, stop - tab - 1));
  }
  undo_quoting(fields);
  for (std::size_t i = 0; i < fields.size(); i += 2) add_pair(to, std::move(fields[i]), std::move(fields[i + 1]));
}

bool is_table(const std::vector<std::string>& lines) {
  const auto has_two_columns = [](const std::string& line) {
    const std::size_t tab = line.find('\t');
    return tab != std::string::npos && !is_blank(line.substr(0, tab)) && !is_blank(line.substr(tab));
  };
  return 2 * std::ranges::count_if(lines, has_two_columns) > std::ssize(lines);
}

/// Blank lines at the end of either file do not count.
void check_matched(const std::string& path, const std::vector<std::string>& lines, const std::string& other,
                   std::size_t other_lines) {
  for (std::size_t i = other_lines; i < lines.size(); ++i) {
    if (is_blank(lines[i])) continue;
    throw std::runtime_error(place(path, i) + " has no partner, because " + other + " has only " +
                             std::to_string(other_lines) + " lines");
  }
}

}  // namespace

bool is_blank(const std::string& line) { return line.find_first_not_of(" \t\n") == std::string::npos; }

corpus read_corpus(const std::vector<std::string>& files) {
  corpus read{files.front(), {}, {}};
  if (files.size() == 1) {
    read_table(read, files[0]);
  } else {
    const std::vector<std::string> sources = lines_of(files[0]);
    const std::vector<std::string> targets = lines_of(files[1]);
    if (is_table(sources) && is_table(targets))
      throw std::runtime_error(files[0] + " and " + files[1] + " are both TSV; repeat the flag for each");
    check_matched(files[0], sources, files[1], targets.size());
    check_matched(files[1], targets, files[0], sources.size());
    for (std::size_t i = 0; i < std::min(sources.size(), targets.size()); ++i) add_pair(read, sources[i], targets[i]);
  }
  if (read.sources.empty()) throw std::runtime_error(files[0] + ": it has no sentences with a translation");
  return read;
}

corpus hold_out(corpus& training) {
  if (training.sources.size() < 2)
    throw std::runtime_error(training.name + ": one pair is too few to hold any out; give --valid");
  const std::size_t period =
      std::max(std::min<std::size_t>(training.sources.size(), 50), (training.sources.size() + 999) / 1000);
  corpus all = std::exchange(training, {training.name, {}, {}, training.half_blank});
  corpus held{all.name, {}, {}};
  for (std::size_t i = 0; i < all.sources.size(); ++i) {
    add_pair(i % period == period - 1 ? held : training, std::move(all.sources[i]), std::move(all.targets[i]));
  }
  return held;
}

std::uint64_t hash_of(const std::vector<corpus>& corpora) {
  std::uint64_t hash = 0;
  for (const corpus& each : corpora) {
    for (std::size_t i = 0; i < each.sources.size(); ++i)
      hash = common::hash_of(each.targets[i], common::hash_of(each.sources[i], hash));
  }
  return hash;
}

}  // namespace translate
