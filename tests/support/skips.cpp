#include "support/skips.hpp"

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <mutex>
#include <set>

#include "support/meshes.hpp"

namespace test {
namespace {

/// A job's outcome is the greatest of its processes', since a case may assert on only some of them.
enum class case_outcome : std::uint8_t { asserted_nothing, skipped, passed, failed };

struct case_record {
  std::string name;
  std::set<std::string> skip_reasons;
  bool swept = false;
  bool swept_a_mesh = false;
  case_outcome outcome = case_outcome::asserted_nothing;
};

std::mutex case_records_mutex;
std::vector<case_record> case_records;
bool cases_were_run = false;  // and not only listed or counted

class outcome_listener final : public doctest::IReporter {
 public:
  explicit outcome_listener(const doctest::ContextOptions& /*options*/) {}

  void test_run_start() override { cases_were_run = true; }
  void test_case_start(const doctest::TestCaseData& started) override {
    case_records.emplace_back().name = started.m_name;
  }

  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    case_record& ended = case_records.back();
    if (ended.swept && !ended.swept_a_mesh) {
      ended.skip_reasons.insert(processes() ? "none of its meshes has as many ranks as there are processes"
                                            : "GSHARD_TEST_BRIEF leaves out all its meshes");
    }
    if (!ended.skip_reasons.empty()) ended.outcome = case_outcome::skipped;
    if (stats.numAssertsCurrentTest > 0) ended.outcome = case_outcome::passed;
    if (stats.failure_flags != 0) ended.outcome = case_outcome::failed;
  }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*data*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*fault*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*data*/) override {}  // by a filter
  void subcase_start(const doctest::SubcaseSignature& /*signature*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*data*/) override {}
  void log_message(const doctest::MessageData& /*data*/) override {}
};

REGISTER_LISTENER("outcomes", 0, outcome_listener);

void agree_on_outcomes() {
  gs::run<line>({gs::rest}, [](const line& mesh) {
    for (case_record& each : case_records)
      each.outcome = static_cast<case_outcome>(mesh.all_reduce(static_cast<int>(each.outcome), gs::reduce_op::max));
  });
}

std::ptrdiff_t count_cases(case_outcome outcome) {
  return std::ranges::count(case_records, outcome, &case_record::outcome);
}

void print_case(const case_record& ended) {
  if (ended.outcome == case_outcome::failed) std::cout << "FAILED: " << ended.name << '\n';
  if (ended.outcome == case_outcome::asserted_nothing)
    std::cout << "FAILED: " << ended.name << " (it asserted nothing, and gave no reason to skip)\n";
  for (const std::string& reason : ended.skip_reasons) {
    std::cout << (ended.outcome == case_outcome::skipped ? "skipped: " : "partly skipped: ") << ended.name << " ("
              << reason << ")\n";
  }
}

}  // namespace

void skip(const std::string& reason) {
  const std::scoped_lock lock(case_records_mutex);
  case_records.back().skip_reasons.insert(reason);
}

void note_sweep(bool took_mesh) {
  const std::scoped_lock lock(case_records_mutex);
  case_records.back().swept = true;
  if (took_mesh) case_records.back().swept_a_mesh = true;
}

int report_outcomes() {
  constexpr int skip_status = 77;
  if (!cases_were_run) return EXIT_SUCCESS;
  if (processes()) agree_on_outcomes();
  const auto passes = count_cases(case_outcome::passed);
  const auto skips = count_cases(case_outcome::skipped);
  const auto failures = std::ssize(case_records) - passes - skips;
  if (gs::detail::speaks_for_the_job()) {
    std::ranges::for_each(case_records, print_case);
    if (case_records.empty()) std::cout << "FAILED: no case matches the filters\n";
    std::cout << passes << " passed, " << skips << " skipped, " << failures << " failed\n" << std::flush;
  }
  if (failures > 0 || case_records.empty()) return EXIT_FAILURE;
  return passes > 0 ? EXIT_SUCCESS : skip_status;
}

}  // namespace test
