#include "causal_lm/export.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "common/json_fields.hpp"

namespace causal_lm {
namespace {

namespace fs = std::filesystem;

fs::path target_of(const options& o) { return (fs::weakly_canonical(fs::absolute(o.export_to)) / "").parent_path(); }

void write_file(const fs::path& path, const std::string& bytes) {
  std::ofstream out(path, std::ios::binary);
  if (!(out << bytes).flush())
    throw std::runtime_error(path.string() + ": cannot write it: " + std::generic_category().message(errno));
}

void write_settings(const options& o, bool is_tied, const fs::path& folder) {
  const fs::path source = o.recipe.pretrained;
  common::json config = common::json_fields(source / "config.json").all();
  const std::string dtype =
      o.recipe.training.dtype == "float" || o.merges_in_float() ? "float32" : o.recipe.training.dtype;
  if (config.contains("torch_dtype")) config["torch_dtype"] = dtype;
  config["dtype"] = dtype;
  config["tie_word_embeddings"] = is_tied;
  write_file(folder / "config.json", config.dump(2) + '\n');
  for (const char* name :
       {"generation_config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model",
        "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt", "chat_template.jinja"}) {
    if (fs::exists(source / name)) write_file(folder / name, common::read_bytes(source / name));
  }
}

}  // namespace

void check_export(const options& o) {
  const fs::path target = target_of(o);
  if (fs::exists(target) && (!fs::is_directory(target) || !fs::is_empty(target)))
    throw std::runtime_error(o.export_to + ": it exists already; export to a new or empty folder");
  const bool saves_here = o.task == task::train && o.flags.checkpoints.empty();
  for (const std::string& output : {saves_here ? "." : o.flags.checkpoints, o.flags.log}) {
    if (!output.empty() &&
        (fs::weakly_canonical(fs::absolute(output)) / "").string().starts_with((target / "").string()))
      throw std::runtime_error(o.export_to +
                               ": the checkpoints or the log will be there; export to a folder of its own");
  }
  fs::path above = target.parent_path();
  while (!fs::exists(above)) above = above.parent_path();
  if (!fs::is_directory(above) || ::access(above.c_str(), W_OK | X_OK) != 0)
    throw std::runtime_error(o.export_to + ": cannot make a folder in " + above.string());
}

void export_folder(const Mesh& mesh, const options& o, bool is_tied,
                   const std::function<void(const fs::path&)>& save_weights) {
  const fs::path target = target_of(o);
  const fs::path pending = mesh.broadcast(target.string() + ".pending-" + std::to_string(::getpid()));
  try {
    save_weights(pending / "model.safetensors");
    mesh.run_on_first([&] {
      write_settings(o, is_tied, pending);
      fs::rename(pending, target);
    });
  } catch (const std::exception&) {
    if (std::error_code ignored; mesh.rank() == 0) fs::remove_all(pending, ignored);
    throw;
  }
}

}  // namespace causal_lm
