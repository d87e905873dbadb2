#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "einsum_job.hpp"

namespace bench {

/// In place of a sharding, or at its end: the search chooses it, or the rest of it.
inline constexpr const char* any_sharding = "any";

struct candidate {
  einsum_request request;
  std::size_t place = 0;  // in the order tried, which breaks ties
  double predicted_seconds = 0;
  std::int64_t peak_bytes = 0;
  std::optional<double> measured_seconds = std::nullopt;
  std::optional<double> check_error = std::nullopt;
};

struct search_result {
  std::size_t tried = 0;
  std::vector<candidate> ranking;  // of those that fit, by predicted time; never empty

  /// The fastest of those that were timed, or else the first.
  [[nodiscard]] const candidate& winner() const;
};

/// Throws if the request is faulty, or leaves too many shardings open.
std::vector<einsum_request> every_sharding(einsum_request open, const grid& mesh);

/// Adds the ring form of each that has one, and throws if none fits.
search_result rank_shardings(const std::vector<einsum_request>& requests, const grid& mesh, const gs::topology& machine,
                             double memory_limit);

}  // namespace bench
