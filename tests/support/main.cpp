#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <gshard/backend/runtime.hpp>
#include <gshard/gshard.hpp>

int main(int argc, char** argv) {
  int failures = 0;
  const int status = gshard::detail::exit_code_of(argc, argv, [&] {
    gshard::detail::start_backend(0);  // for the tests that make a context without a launcher
    doctest::Context tests(argc, argv);
    tests.setOption("minimal", !gshard::detail::speaks_for_the_job());
    failures = tests.run();
  });
  return status != 0 ? status : failures;
}
