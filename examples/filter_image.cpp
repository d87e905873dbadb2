// Blurs a picture and finds its edges, with a quarter of it on each rank of a 2 x 2 mesh, and writes the two side by
// side as a PNG. With no input it draws the Mandelbrot set.

#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

#include <algorithm>
#include <cerrno>
#include <complex>
#include <cstdint>
#include <filesystem>
#include <gshard/gshard.hpp>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace {

namespace gs = gshard;
using gs::spec, gs::whole;

struct rows : gs::axis<"rows"> {};
struct columns : gs::axis<"columns"> {};
using Mesh = gs::mesh<rows, columns>;
using tiles = spec<whole, rows, columns, whole>;  // images, height, width, colours

struct picture {
  int width = 0;
  int height = 0;
  std::vector<float> colours;  // red, green and blue, from 0 to 255
};

picture mandelbrot() {
  picture drawn{801, 601, {}};
  for (int y = 0; y < drawn.height; ++y) {
    for (int x = 0; x < drawn.width; ++x) {
      const std::complex<float> point(static_cast<float>(x - 560) / 260, static_cast<float>(y - 300) / 260);
      int steps = 0;
      for (std::complex<float> z; steps < 32 && std::norm(z) < 4; z = z * z + point) ++steps;
      for (const int pace : {22, 12, 40}) drawn.colours.push_back(static_cast<float>(std::min(steps % 32 * pace, 255)));
    }
  }
  return drawn;
}

picture read_picture(const std::string& path) {
  constexpr std::int64_t most_pixels = 100'000'000;
  picture read;
  if (stbi_info(path.c_str(), &read.width, &read.height, nullptr) != 0 &&
      std::int64_t{read.width} * read.height > most_pixels) {
    throw std::runtime_error(path + ": it has more than 100 million pixels");
  }
  const std::unique_ptr<stbi_uc, void (*)(void*)> bytes(stbi_load(path.c_str(), &read.width, &read.height, nullptr, 3),
                                                        stbi_image_free);
  if (!bytes) throw std::runtime_error(path + ": cannot read it as a picture: " + stbi_failure_reason());
  read.colours.assign(bytes.get(), bytes.get() + std::int64_t{read.width} * read.height * 3);
  return read;
}

void filter(const Mesh& mesh, const picture& input, const std::string& output) {
  const auto image = gs::from_global<tiles>(mesh, {1, input.height, input.width, 3}, input.colours);
  const auto blurred = gs::nn::avg_pool(image, 3, {.stride = 1, .padding = 1});

  // Sobel's two filters, [3, 3, colours, directions], on the mean of the colours.
  const auto across =
      gs::from_global<spec<whole, whole>>(mesh, {3, 3}, {-1.F, 0.F, 1.F, -2.F, 0.F, 2.F, -1.F, 0.F, 1.F});
  const auto on_grey = [&](const auto& taps) {
    return gs::einsum<"hw,cd->hwcd">(taps, gs::full<float, spec<whole, whole>>(mesh, {3, 1}, 1.0 / 3));
  };
  const auto sobel = gs::concat<3>(on_grey(across), on_grey(gs::transpose<1, 0>(across)));
  const auto slopes = gs::nn::convolution(blurred, sobel, {.padding = 1});
  const auto edges =
      gs::sqrt(gs::einsum<"nhwd,dc->nhwc">(gs::square(slopes), gs::full<float, spec<whole, whole>>(mesh, {2, 3}, 1)));
  const gs::traffic halos = mesh.traffic();

  const std::vector<float> both = gs::to_vector(gs::round(gs::concat<2>(blurred, gs::minimum(edges, 255))));
  if (mesh.rank() != 0 || mesh.is_dry_run()) return;
  const std::vector<std::uint8_t> bytes(both.begin(), both.end());
  if (stbi_write_png(output.c_str(), 2 * input.width, input.height, 3, bytes.data(), 0) == 0) {
    throw std::runtime_error(output + ": cannot write it: " + std::generic_category().message(errno));
  }
  std::cout << gs::draw(image) << "For its halos, rank 0 needed " << halos << ".\nWrote " << output << ".\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 3 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "Usage: filter_image [[INPUT] OUTPUT.png]\nThe input is a PNG, JPEG, BMP or GIF. The output is "
                 "edges.png by default.\n";
    return 2;
  }
  try {
    const std::string output = argc > 1 ? argv[argc - 1] : "edges.png";
    if (!output.ends_with(".png"))
      throw std::runtime_error(output + ": the output is a PNG, so its name must end in .png");
    if (argc == 2 && std::filesystem::exists(output)) {
      throw std::runtime_error(output + " exists; to filter it, name an output after it");
    }
    const picture input = argc == 3 ? read_picture(argv[1]) : mandelbrot();
    return gs::launch<Mesh>(argc, argv, {2, 2}, [&](const Mesh& mesh) { filter(mesh, input, output); });
  } catch (const std::exception& fault) {
    std::cerr << "filter_image: " << fault.what() << '\n';
    return 1;
  }
}
