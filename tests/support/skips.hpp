#pragma once

// A case that cannot run, or cannot run whole, says why. The program lists those reasons after its last case.

#include <string>

namespace test {

/// Records why the running case leaves something out; the caller still has to return. Any thread may call it. The case
/// counts as skipped if it asserts nothing, and as partly skipped otherwise.
void skip(const std::string& reason);

/// Records whether a sweep took one of its meshes. A case whose sweeps took none is skipped.
void note_sweep(bool took_mesh);

/// Prints the skipped cases and the totals, and gives the program's exit status, which is 77 if every case was skipped.
/// A case that asserted nothing and gave no reason is a failure. Under a launcher it is a collective.
int report_outcomes();

}  // namespace test
