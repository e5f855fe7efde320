"""Several devices, in one process and in several."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).with_name("sharded.py"))
MPIEXEC = str(Path(sys.prefix, "bin", "mpiexec"))


def launch(processes, devices, what, **variables):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1] if processes > 1 else 0
    launcher = [MPIEXEC, "-n", str(processes)] if port else []
    environment = (
        os.environ | {"JAX_PLATFORMS": "luffer,cpu", "LUFFER_NO_CACHE": "1", "LUFFER_THREADS": "1"} | variables
    )
    command = [*launcher, sys.executable, SCRIPT, str(port), str(devices), str(what)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240, check=False)


@pytest.mark.parametrize(("processes", "devices", "count"), [(1, 8, 40), (2, 1, 20), (2, 2, 20), (4, 1, 10)])
def test_random_programs_with_random_shardings_give_the_results_of_one_device(processes, devices, count):
    job = launch(processes, devices, count, LUFFER_LOG_GATHERS="1")
    assert job.stdout.count("done") == processes, job.stderr[-3000:]
    assert (" gathers f64[" in job.stderr) == (processes > 1)


@pytest.mark.parametrize(("what", "cause"), [("differ", "runs program"), ("leave", "is ending"), ("die", "")])
def test_a_process_that_goes_its_own_way_ends_the_job(what, cause):
    job = launch(2, 1, what)
    assert job.returncode != 0
    assert cause in job.stderr


def test_without_mpi_the_error_says_how_to_launch():
    job = launch(2, 1, "sum", LUFFER_MPI_LIBRARY="/nowhere/libmpi.so")
    assert job.returncode != 0
    assert "none of /nowhere/libmpi.so loads" in job.stderr
    assert "mpiexec -n" in job.stderr
