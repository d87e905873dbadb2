#include "search.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <string>
#include <tuple>
#include <utility>

#include "predict.hpp"

namespace bench {
namespace {

using gs::detail::axis_list;
using gs::detail::labels;

std::vector<int> axes_to_place(const grid& mesh) {
  std::vector<int> axes;
  for (int axis = 0; axis < mesh.sizes.size(); ++axis) {
    if (mesh.sizes[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

labels distinct(const labels& term) {
  labels names;
  for (const char label : term) {
    if (!names.contains(label)) names.push_back(label);
  }
  return names;
}

/// Each axis splits nothing, or goes at any place in any label's split. Those in `fixed` stay where they are.
/// It gives up once there are more than `most`.
std::vector<std::string> shardings_of(const labels& names, const layout& fixed, const grid& mesh, std::size_t most) {
  std::vector<layout> layouts{fixed};
  for (const int axis : axes_to_place(mesh)) {
    if (gs::detail::has(fixed.used_axes(), axis)) continue;
    for (std::size_t i = 0, before = layouts.size(); i < before && layouts.size() <= most; ++i) {
      for (int d = 0; d < names.size(); ++d) {
        const axis_list split = layouts[i][d];
        for (int place = split.size(); place >= fixed[d].size(); --place) {
          layout next = layouts[i];
          next[d] = split.first(place);
          next[d].push_back(axis);
          for (int later = place; later < split.size(); ++later) next[d].push_back(split[later]);
          layouts.push_back(next);
        }
      }
    }
  }
  std::vector<std::string> written(layouts.size());
  std::ranges::transform(layouts, written.begin(),
                         [&](const layout& placed) { return write_sharding(placed, names, mesh); });
  return written;
}

}  // namespace

const candidate& search_result::winner() const {
  return *std::ranges::min_element(ranking, {},
                                   [](const candidate& c) { return c.measured_seconds.value_or(HUGE_VAL); });
}

std::vector<einsum_request> every_sharding(einsum_request open, const grid& mesh) {
  const equation_terms terms = parse_terms(open);
  if (open.inputs.empty()) open.inputs.assign(terms.inputs.size(), any_sharding);
  open.output = open.output.value_or(any_sharding);
  // A dry run takes a time that grows with the ranks.
  const auto most = static_cast<std::size_t>(std::min(200'000, 50'000'000 / mesh.size()));
  std::vector<einsum_request> requests{open};
  for (std::size_t i = 0; i <= terms.inputs.size(); ++i) {
    const bool is_result = i == terms.inputs.size();
    const std::string& given = is_result ? *open.output : open.inputs[i];
    const std::size_t comma = given.rfind(',');
    const bool has_start = comma != std::string::npos;
    if (given.substr(has_start ? comma + 1 : 0) != any_sharding) continue;
    const labels names = distinct(is_result ? terms.output : terms.inputs[i]);
    const layout fixed = parse_sharding(given.substr(0, has_start ? comma : 0), names, mesh, "--search");
    if (fixed.partial != 0) refuse("--search: a partial sharding cannot end in any");
    const std::vector<std::string> choices = shardings_of(names, fixed, mesh, most);
    if (choices.size() * requests.size() > most) {
      refuse("--search: there are more than ", most, " shardings to rank on this mesh; fix some with --in or --out");
    }
    for (einsum_request& request : std::exchange(requests, {})) {
      for (const std::string& choice : choices) {
        is_result ? request.output.emplace(choice) : request.inputs[i] = choice;
        requests.push_back(request);
      }
    }
  }
  static_cast<void>(
      make_einsum_job({open.equation, open.sizes, requests.front().inputs, requests.front().output}, mesh));
  return requests;
}

search_result rank_shardings(const std::vector<einsum_request>& requests, const grid& mesh, const gs::topology& machine,
                             double memory_limit) {
  search_result result;
  std::int64_t least_bytes = INT64_MAX;
  for (einsum_request request : requests) {
    const bool only_rings = request.ring;
    for (const bool ring : {false, true}) {
      if (ring ? !has_ring_form(request, mesh) : only_rings) continue;
      request.ring = ring;
      const gs::cost_report report = predict(make_einsum_job(request, mesh), mesh, machine, 1);
      ++result.tried;
      least_bytes = std::min(least_bytes, report.peak_bytes);
      if (static_cast<double>(report.peak_bytes) > memory_limit) continue;
      result.ranking.push_back({request, result.tried, report.step.seconds, report.peak_bytes});
    }
  }
  if (result.tried == 0) refuse("--ring: no sharding gathers an operand or starts on the result with a reduce-scatter");
  if (result.ranking.empty()) {
    refuse("--search: no sharding fits in ", std::setprecision(15), memory_limit, " bytes a rank; the smallest needs ",
           least_bytes);
  }
  // Equal times differ in their last bits, because each is a difference of two readings of a clock.
  std::ranges::sort(result.ranking, {}, [](const candidate& c) {
    return std::tuple(std::round(c.predicted_seconds * 1e10), c.peak_bytes, c.request.ring, c.place);
  });
  return result;
}

}  // namespace bench
