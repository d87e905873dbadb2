#pragma once

// What started this process, as its environment tells.

#include <array>
#include <cstdlib>
#include <optional>

#include "gshard/base/impl/environment.hpp"

namespace gshard::detail {

struct job_launcher {
  const char* name;
  const char* size_variable;  // empty if it has none
  const char* rank_variable;
};

/// In this order, because mpirun's processes inherit the variables of the Slurm step that started its daemons.
inline std::optional<job_launcher> mpi_launcher() {
  constexpr std::array<job_launcher, 6> known{{
      {"Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
      {"a PMI launcher, such as MPICH's mpiexec or srun --mpi=pmi2", "PMI_SIZE", "PMI_RANK"},
      {"MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"},
      {"MPICH's mpiexec", "", "PMI_ID"},
      {"Cray's PALS", "", "PALS_RANKID"},
      {"a PMIx launcher, such as srun --mpi=pmix", "", "PMIX_RANK"},
  }};
  for (const job_launcher& launcher : known) {
    if (environment(launcher.size_variable) != nullptr || environment(launcher.rank_variable) != nullptr)
      return launcher;
  }
  return std::nullopt;
}

inline bool under_mpi_launcher() { return switch_setting("GSHARD_MPI").value_or(mpi_launcher().has_value()); }

inline long launcher_number(const char* variable) {
  const char* value = environment(variable);
  return value != nullptr ? std::strtol(value, nullptr, 10) : 0;
}

/// A process that is one of several, but cannot reach the others, would run the whole job by itself, over their files.
/// `processes` is how many MPI has, or 1 without it.
inline void check_launcher(int processes) {
  constexpr const char* slurm_tasks = "SLURM_STEP_NUM_TASKS";  // unlike SLURM_NTASKS, only srun's tasks have it
  constexpr const char* to_run_alone = ". If each process should run a job of its own, set GSHARD_MPI=0";
  if (processes > 1 || switch_setting("GSHARD_MPI") == false) return;
  const std::optional<job_launcher> launcher = mpi_launcher();
  const bool has_no_size = !launcher || environment(launcher->size_variable) == nullptr;
  if (has_no_size && launcher_number(slurm_tasks) > 1) {
    fail(error_kind::mesh, "mesh: srun started ", launcher_number(slurm_tasks),
         " tasks, but MPI does not join them; give srun --mpi=pmix or --mpi=pmi2, whichever this program's MPI speaks",
         to_run_alone);
  }
  if (!launcher || (launcher_number(launcher->size_variable) <= 1 && launcher_number(launcher->rank_variable) == 0))
    return;
  const char* variable =
      launcher_number(launcher->size_variable) > 1 ? launcher->size_variable : launcher->rank_variable;
  fail(error_kind::mesh, "mesh: ", launcher->name, " started several processes (", variable, '=',
       launcher_number(variable),
       "), but this program's MPI sees only one; start it with the mpirun of the MPI that it was built with",
       to_run_alone);
}

}  // namespace gshard::detail
