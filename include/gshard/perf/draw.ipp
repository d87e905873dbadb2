#pragma once

// A sharding as a table of boxes. The last split dimension runs across, unless it is the first; the others run down.

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <string>
#include <vector>

#include "gshard/perf/draw.hpp"

namespace gshard::detail {

struct shard_cell {
  static constexpr std::size_t height = 2;

  std::array<std::string, height> lines{"...", ""};
  index_t shard = -1;  // negative if it is empty, or stands for those left out
};

struct shard_table {
  std::string title;
  std::vector<std::vector<shard_cell>> rows;

  [[nodiscard]] std::size_t longest_line() const {
    std::size_t longest = 0;
    for (const auto& row : rows) {
      for (const shard_cell& cell : row) longest = std::max({longest, cell.lines[0].size(), cell.lines[1].size()});
    }
    return longest;
  }
};

/// Numbers below `count`, with -1 in place of the middle of a long list.
inline std::vector<index_t> abridged(index_t count, index_t most) {
  std::vector<index_t> kept(static_cast<std::size_t>(count <= most ? count : most - 2));
  std::iota(kept.begin(), kept.end(), 0);
  if (count > most) kept.insert(kept.end(), {-1, count - 1});
  return kept;
}

/// The rank that is the `index`-th along these axes, and otherwise where `rank` is.
inline int rank_along(const grid& mesh, int rank, axis_list axes, index_t index) {
  for (int i = axes.size() - 1; i >= 0; --i) {
    rank = mesh.moved(rank, axes[i], static_cast<int>(index % mesh.sizes[axes[i]]));
    index /= mesh.sizes[axes[i]];
  }
  return rank;
}

/// Replicas are listed with commas, and ranks that hold addends with pluses.
inline std::string holders_of(const grid& mesh, const layout& placed, int first) {
  const auto listed = [&](int start, axis_set axes, const char* separator, const auto& name) {
    std::vector<std::string> names;
    for (const index_t i : abridged(mesh.size(axes), 4))
      names.push_back(i < 0 ? "..." : name(rank_along(mesh, start, in_mesh_order(axes), i)));
    return joined(names, separator);
  };
  const auto sum = [&](int replica) {
    return listed(replica, placed.partial, "+", [](int rank) { return text(rank); });
  };
  return (mesh.size(~placed.split_axes()) == 1 ? "rank " : "ranks ") +
         listed(first, mesh.all_axes() & ~placed.used_axes(), ", ", sum);
}

inline shard_cell cell_of(const array& x, int rank, index_t shard) {
  const box part = x.box_of(rank);
  fixed_vector<std::string, max_dims> ranges;
  for (int d = 0; d < x.shape.size(); ++d) ranges.push_back(text(part.offset[d], ':', part.offset[d] + part.shape[d]));
  return {{holders_of(x.ranks->mesh(), x.placed, rank), part.size() == 0 ? "empty" : text('[', joined(ranges), ']')},
          part.size() == 0 ? -1 : shard};
}

inline shard_table table_of(const array& x) {
  const grid& mesh = x.ranks->mesh();
  int across = x.shape.size() - 1;
  while (across > 0 && !x.ranks->spans_ranks(x.placed[across].set())) --across;
  const axis_list columns = across > 0 || x.shape.size() == 1 ? x.placed[across] : axis_list{};
  axis_list rows;
  for (const axis_list split : x.placed.without(columns.set()).splits) {
    for (int i = 0; i < split.size(); ++i) rows.push_back(split[i]);
  }
  shard_table table{
      text(name_of(x.type), x.shape, ' ', describe(x.placed, mesh.names), " on mesh<", describe(mesh), '>'), {}};
  const std::vector<index_t> shown = abridged(mesh.size(columns.set()), 8);
  index_t drawn = 0;
  for (const index_t row : abridged(mesh.size(rows.set()), 8)) {
    std::vector<shard_cell>& cells = table.rows.emplace_back(shown.size());
    for (std::size_t i = 0; i < shown.size() && row >= 0; ++i) {
      if (shown[i] < 0) continue;
      cells[i] = cell_of(x, rank_along(mesh, rank_along(mesh, mesh.rank_at(0), rows, row), columns, shown[i]), drawn++);
    }
  }
  return table;
}

inline std::string as_lines(const shard_table& table) {
  const std::size_t width = table.longest_line() + 2;
  std::string rule = "+";
  for (std::size_t i = 0; i < table.rows.front().size(); ++i) rule += std::string(width, '-') + '+';
  std::string out = table.title + '\n' + rule + '\n';
  for (const auto& row : table.rows) {
    for (std::size_t line = 0; line < shard_cell::height; ++line) {
      for (const shard_cell& cell : row)
        out += "| " + cell.lines[line] + std::string(width - 1 - cell.lines[line].size(), ' ');
      out += "|\n";
    }
    out += rule + '\n';
  }
  return out;
}

inline std::string xml_text(const std::string& words) {
  std::string escaped;
  for (const char c : words) {
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c >= 0 && c < ' ' ? ' ' : c);
  }
  return escaped;
}

inline std::string as_svg_document(const shard_table& table) {
  constexpr std::size_t letter = 8;  // a little wider than one of the font's
  constexpr std::size_t margin = 10;
  constexpr std::size_t top = 34;
  constexpr std::size_t height = 60;
  constexpr std::array<const char*, 7> colours{"#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6",
                                               "#fbb4ae", "#ffffb3", "#8dd3c7"};
  const std::size_t width = (table.longest_line() + 3) * letter;
  const auto pixels = [](std::size_t number) { return '"' + std::to_string(number) + '"'; };
  std::string out = text(R"(<svg xmlns="http://www.w3.org/2000/svg" font-family="monospace" font-size="13" width=)",
                         pixels(2 * margin + std::max(width * table.rows.front().size(), letter * table.title.size())),
                         " height=", pixels(top + height * table.rows.size() + margin), ">\n",
                         R"(<rect width="100%" height="100%" fill="white"/>)", "\n<text x=", pixels(margin),
                         " y=\"22\">", xml_text(table.title), "</text>\n");
  for (std::size_t y = top; const auto& row : table.rows) {
    for (std::size_t x = margin; const shard_cell& cell : row) {
      out += text("<rect x=", pixels(x), " y=", pixels(y), " width=", pixels(width), " height=", pixels(height),
                  R"( stroke="#444" fill=")",
                  cell.shard < 0 ? "white" : colours[static_cast<std::size_t>(cell.shard) % colours.size()], "\"/>\n");
      for (std::size_t line = 0; line < shard_cell::height; ++line) {
        out += text(R"(<text text-anchor="middle" x=)", pixels(x + width / 2), " y=", pixels(y + 26 + 18 * line), '>',
                    cell.lines[line], "</text>\n");
      }
      x += width;
    }
    y += height;
  }
  return out + "</svg>\n";
}

GSHARD_DETAIL_INLINE std::string picture_of(const array& x, bool as_svg) {
  return (as_svg ? as_svg_document : as_lines)(table_of(x));
}

}  // namespace gshard::detail
