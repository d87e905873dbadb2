"""Nothing waits for ever: a job with a stalled or dead rank ends, and names it."""

import os
import signal
import subprocess
import tempfile
import unittest

from support.programs import BUILD, MPIEXEC, ProgramTest, mostly_waits, needs_mpi, run


def fault(name, ranks=None):
    return run("fault_program", name, ranks=ranks, GSHARD_TIMEOUT="3")


class Threads(ProgramTest):
    def test_no_fault(self):
        self.assertEqual(self.output(fault("none")), "")

    @mostly_waits
    def test_stall(self):
        self.refused(fault("stall"), "rank 3 stalled", "all_reduce of float[4]", "GSHARD_TIMEOUT")

    @mostly_waits
    def test_throw_beside_a_stall(self):
        self.refused(fault("throw-and-stall"), "rank 0 threw: planned", "rank 3 did not return")

    def test_out_of_memory(self):
        self.refused(fault("exhaust"), f"rank 3 threw: zeros: cannot allocate {4 << 55} bytes")

    @unittest.skipUnless(os.environ.get("GSHARD_TEST_GUARDED") == "ON", "only the guarded build stops the host")
    def test_the_guard_stops_the_host_from_touching_a_tensor(self):
        self.assertEqual(fault("touch").returncode, -signal.SIGSEGV)

    def test_bad_settings(self):
        self.refused(run("fault_program", GSHARD_TIMEOUT="soon"), "GSHARD_TIMEOUT is 'soon'")
        self.refused(run("fault_program", GSHARD_THREADS="0"), "GSHARD_THREADS is '0'")

    @mostly_waits
    def test_the_others_wait_for_the_first_rank_past_the_timeout(self):
        self.output(fault("keyboard"))

    def test_tasks_of_srun_that_no_mpi_joins(self):
        self.refused(run("fault_program", SLURM_STEP_NUM_TASKS="4"), "srun started 4", "--mpi=pmix", "GSHARD_MPI=0")
        self.output(run("fault_program", SLURM_STEP_NUM_TASKS="4", GSHARD_MPI="0"))
        self.output(run("fault_program", SLURM_NTASKS="4", SLURM_PROCID="0"))  # as in a batch script


@needs_mpi
class Mpi(ProgramTest):
    @mostly_waits
    def test_stall(self):
        self.refused(fault("stall", 4), "rank 3 stalled", "all_reduce of float[4]")

    @mostly_waits
    def test_throw_beside_a_stall(self):
        self.refused(fault("throw-and-stall", 4), "rank 3 stalled", "rank 0 threw: planned")

    @mostly_waits
    def test_throw_with_a_collective_in_flight(self):
        self.refused(fault("in-flight", 4), "rank 0 threw: planned", "rank 1 stalled")

    def test_no_message_outlives_a_mesh_on_a_borrowed_communicator(self):
        self.assertEqual(self.output(fault("reuse", 3)), "")
        self.assertIn("made different collectives", fault("one-way", 2).stderr)

    def test_death(self):
        done = fault("die", 4)
        self.assertNotEqual(done.returncode, 0)
        self.assertRegex(done.stdout + done.stderr, r"(?i)rank 3|PID \d+ RUNNING AT")  # as Open MPI and MPICH name it

    def test_an_error_is_printed_once(self):
        done = fault("exhaust", 4)
        self.refused(done, "rank 3 threw: zeros")
        self.assertEqual(done.stderr.count("gshard:"), 1)

    def test_a_tensor_outlives_mpi_but_cannot_communicate(self):
        self.assertEqual(self.output(fault("outlive", 4)).count("MPI has ended"), 4)

    def test_wrong_process_count(self):
        done = fault("none", 3)
        self.refused(done, "gshard: mesh: a=2, b=2 needs 4 ranks, but MPI has 3")
        self.assertEqual(done.stderr.count("gshard:"), 1)

    def test_the_launcher_of_another_mpi(self):
        self.refused(run("fault_program", PMI_SIZE="4", PMI_RANK="2"), "MPICH", "PMI_SIZE=4", "that it was built with")

    def test_a_bad_setting_on_one_rank_is_named_at_once(self):
        others = [MPIEXEC, "-n", "3", BUILD / "bin/fault_program", ":", "-n", "1", "env", "GSHARD_THREADS=x"]
        self.refused(run("fault_program", prefix=others), "rank 3 threw: GSHARD_THREADS is 'x'")

    @mostly_waits
    def test_an_error_is_printed_while_the_others_are_busy(self):
        command = [MPIEXEC, "-n", "4", BUILD / "bin/fault_program", "throw-and-stall"]
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | {"GSHARD_TIMEOUT": "60"}
        ) as job:
            self.assertIn("rank 0 threw: planned", next(line for line in job.stderr if "gshard:" in line))
            with self.assertRaises(subprocess.TimeoutExpired):
                job.wait(3)
            job.terminate()

    def test_a_failed_save_fails_a_program_that_owns_mpi(self):
        with tempfile.TemporaryDirectory() as folder:
            self.refused(run("fault_program", "dropped-save", folder, ranks=4), "a save that nothing waited for failed")

    @mostly_waits
    def test_a_borrowed_communicator_leaves_the_abort_to_its_owner(self):
        done = fault("borrowed-stall", 4)
        self.refused(done, "the owner caught: rank 3 stalled")
        self.assertEqual(done.returncode, 7)

    def test_a_throw_on_a_borrowed_communicator_reaches_the_others(self):
        self.refused(run("fault_program", "borrowed-throw", ranks=4), "the owner caught: rank 0 threw")
