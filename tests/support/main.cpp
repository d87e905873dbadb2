#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <gshard/backend/runtime.hpp>
#include <gshard/gshard.hpp>

#include "support/skips.hpp"

int main(int argc, char** argv) {
  int outcome = 0;
  const int status = gshard::detail::exit_code_of(argc, argv, [&] {
    gshard::detail::start_backend(0);  // for the tests that make a context without a launcher
    doctest::Context tests(argc, argv);
    tests.setOption("minimal", true);  // doctest's own totals would count a skipped case as passed
    const int failed = tests.run();
    const int reported = test::report_outcomes();
    outcome = failed != 0 ? failed : reported;
  });
  return status != 0 ? status : outcome;
}
