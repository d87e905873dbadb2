#pragma once

#include <cstdint>

#include "job.hpp"

namespace bench {

/// Square filters, with the padding that keeps an odd one from shrinking the images.
struct convolution_request {
  std::int64_t images = 1;
  std::int64_t height = 512;
  std::int64_t width = 512;
  std::int64_t inputs = 64;
  std::int64_t outputs = 64;
  std::int64_t kernel = 3;
  dtype type = dtype::f32;
  bool train = false;  // take the gradients of mean(y²) for the images and the filters
};

/// Throws if the request is faulty. The mesh's first two axes of more than one rank split the rows and the columns.
job make_convolution_job(const convolution_request& request);

}  // namespace bench
