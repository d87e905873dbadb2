#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <functional>
#include <iostream>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>

#include "common/decimal_flags.hpp"
#include "common/settings.hpp"

namespace common {

inline constexpr double many = 1e9;

/// Unlike CLI::Range, it refuses NaN.
CLI::Validator within(double least, double most);

/// Flags under one heading of the help.
struct flag_group {
  CLI::App* app;
  const char* heading;

  template <class T>
  CLI::Option* operator()(const char* name, T& value, const char* meaning) const {
    return app->add_option(name, value, meaning)->capture_default_str()->take_last()->group(heading);
  }
  CLI::Option* toggle(const char* name, bool& value, const char* meaning) const {
    return app->add_flag(name, value, meaning)->group(heading);
  }
};

/// Under the headings Training and Output.
void add_common_flags(CLI::App& app, training_recipe& r, run_flags& flags);
/// For the mesh of common/mesh.hpp.
void add_mesh_flags(CLI::App& app, run_flags& flags);
void add_text_flags(CLI::App& app, std::string& path, std::int64_t& batch, run_flags& flags);
/// Gives --dry-run itself.
CLI::Option* add_dry_run_flags(CLI::App& app, run_flags& flags, const char* meaning);

/// For a checkpoint that does not say how it was saved. A folder with more steps than usual then keeps them all.
void fill_in_saving(training_recipe& r, const std::string& folder);

/// A program's options have its `recipe`, with a `training` part, and its run's `flags`.
template <class Options>
struct command_line {
  const char* description;
  const char* examples;
  std::function<void(CLI::App&, Options&)> add_flags;
  int argc;
  char** argv;

  /// Overrides the options with the flags that were given. False once it has printed the help.
  bool parse_into(Options& o) const {
    CLI::App app(description, o.flags.program);
    add_flags(app, o);
    read_integers_as_decimal(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success&) {
      std::cout << app.help() << '\n' << examples;
      return false;
    }
    return true;
  }

  /// If there is a checkpoint, flags that were not given take their values from it, and this gives its recipe.
  auto resume(Options& o) const -> std::optional<decltype(o.recipe)> {
    if (std::filesystem::is_directory(o.flags.checkpoints))
      o.flags.resume_from = gs::checkpoint_series(o.flags.checkpoints).latest();
    if (!o.flags.resume_from) return std::nullopt;
    o.flags.load_last(o.recipe,
                      {.allow_unused = true, .rename = [](const std::string& path) { return "recipe." + path; }});
    fill_in_saving(o.recipe.training, o.flags.checkpoints);
    auto saved = o.recipe;
    parse_into(o);
    keep_flag(o.flags, "--optimizer", saved.training.optimizer, o.recipe.training.optimizer);
    keep_flag(o.flags, "--accumulate", saved.training.accumulate, o.recipe.training.accumulate);
    return saved;
  }

  [[noreturn]] static void refuse_without_checkpoint(const run_flags& flags) {
    throw std::runtime_error((flags.checkpoints.empty() ? "--checkpoints" : flags.checkpoints) +
                             ": there is no checkpoint to use; train first");
  }

  /// For the size of a vocabulary. `size` comes as it was given, and leaves as it was `learnt`, which may differ from
  /// what the first run `asked` for. Either is the same vocabulary. An early checkpoint does not say what was asked,
  /// which was seldom less.
  static void keep_vocabulary(const run_flags& flags, const char* flag, std::int64_t asked, std::int64_t learnt,
                              std::int64_t& size) {
    if (size != learnt && (asked != 0 || size < learnt)) keep_flag(flags, flag, asked != 0 ? asked : learnt, size);
    if (asked == 0 && size > learnt)
      std::cerr << "warning: " << flag << " stays at the " << learnt << " pieces that were learnt\n";
    size = learnt;
  }

  /// For a flag that cannot change when a run resumes.
  template <class T>
  static void keep_flag(const run_flags& flags, const char* flag, const T& was, const T& is) {
    if (was == is) return;
    std::ostringstream cause;
    cause << flags.checkpoints << " was trained with " << flag << ' ' << was
          << "; leave that flag out to resume, or choose another folder";
    throw std::runtime_error(cause.str());
  }
};

}  // namespace common
