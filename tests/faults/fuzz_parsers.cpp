// libFuzzer's entry, for the parser that GSHARD_FUZZ names. fuzz_test.py starts it in a copy of a checkpoint.
// A parser may accept its input or throw gshard::error; anything else is a fault.

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <gshard/gshard.hpp>
#include <gshard/io/impl/tensor_source.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "einsum_job.hpp"

namespace fuzz {
namespace {

using namespace gshard::detail;

/// The lines are an equation, --size, --mesh, --out and each --in.
void parse_command_line(const std::string& input) {
  std::istringstream stream(input);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  lines.resize(std::max<std::size_t>(lines.size(), 4));
  const grid mesh = resolve_sizes(bench::parse_mesh(lines[2]), std::nullopt);
  bench::einsum_request request{lines[0], bench::parse_sizes(lines[1]), {lines.begin() + 4, lines.end()}, {}};
  if (!lines[3].empty()) request.output = lines[3];
  static_cast<void>(bench::make_einsum_job(request, mesh).bytes_per_rank(mesh));
  request.ring = bench::has_ring_form(request, mesh);
  static_cast<void>(bench::make_einsum_job(request, mesh));
}

void read_all_of(const char* name, const std::string& contents) {
  std::ofstream(name, std::ios::binary) << contents;
  tensor_source source(name);
  for (const std::string& tensor : source.names()) {
    const checkpoint_index::entry stored = source.describe(tensor);
    // As load does, it reads only what has a type and a shape that a tree could have.
    const converter conversion = converter_for(dtype::f64, stored.type);
    if (conversion == nullptr || product(stored.shape) > 4096) continue;
    std::vector<double> values(static_cast<std::size_t>(product(stored.shape)));
    source.read(tensor, {dims::filled(stored.shape.size(), 0), stored.shape},
                reinterpret_cast<std::byte*>(values.data()), sizeof(double), conversion);
  }
}

/// Mends the checksum, which would otherwise stop every change before the code that follows it.
std::string sealed(const std::string& index) {
  if (std::ranges::count(index, '[') > 1000) return index;  // copying deep JSON would overflow the stack
  json fields = json::parse(index, nullptr, false);
  if (!fields.is_object()) return index;
  fields["xxh64"] = checksum_of_index(fields);
  return fields.dump();
}

/// The input is a header, a NUL and the data, so that a change need not mend the length too.
std::string with_header_length(std::string input) {
  const std::uint64_t length = input.find('\0');
  if (length == std::string::npos) return input;
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + input.erase(length, 1);
}

void parse(const std::string& parser, const std::string& input) {
  if (parser == "einsum") return parse_command_line(input);
  if (parser == "safetensors") return read_all_of("model.safetensors", with_header_length(input));
  if (parser == "index") return read_all_of(index_file_name, sealed(input));
  if (parser == "weight_map") return read_all_of("model.safetensors.index.json", input);
  std::abort();
}

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fuzz::parse(gshard::detail::environment("GSHARD_FUZZ"), {data, data + size});
  } catch (const gshard::error&) {
    if (gshard::detail::environment("GSHARD_FUZZ_ACCEPTS") != nullptr) throw;  // as it must the seeds
  }
  return 0;
}
