"""Other launchers, several machines, and what a job shows to the network."""

import sys

import psutil
import pytest
import torch

from fastvision.loaders import Loader
from fastvision.train import fit
from tests.hosts import two_hosts
from tests.scripts import finish, start
from tests.train.common import QUIET, Small, listening_addresses, small_set

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pytorch_lightning", "ignore:.*LeafSpec")

SCRIPT = """
    import os, sys, time, torch, fastvision
    from tests.train.common import QUIET, Small, small_set

    class Pausing(Small):
        def on_train_end(self):
            if self.global_rank == 0 and len(sys.argv) > 3:
                print("paused", flush=True)
                while not os.path.exists(sys.argv[3]):
                    time.sleep(0.05)
            self.trainer.strategy.barrier()

    model, loader = Pausing(), fastvision.loaders.Loader(small_set(sys.argv[1]), 4, True, seed=0)
    fastvision.train.fit(model, loader, max_epochs=1, num_processes=int(sys.argv[2]), **QUIET)
    torch.save(model.state_dict(), f"weights-{fastvision.ranks.current_place().rank}")
"""


def assert_trained_as_in_one_process(image_folder, *paths):
    model = Small()
    fit(model, Loader(small_set(image_folder), 8, True, seed=0), max_epochs=1, **QUIET)
    for path in paths:
        torch.testing.assert_close(torch.load(path), model.state_dict(), rtol=0, atol=1e-5)


def test_two_jobs_at_once_listen_on_loopback_only(image_folder, tmp_path):
    runner = sys.executable, "-m", "fastvision", "run", "-n", "2"
    jobs = [
        start(SCRIPT, tmp_path / "fit", image_folder, 2, tmp_path / "go"),
        start(SCRIPT, tmp_path / "run", image_folder, 1, tmp_path / "go", command=runner),
    ]
    for job in jobs:
        assert "paused\n" in iter(job.stdout.readline, "")
        assert listening_addresses(psutil.Process(job.pid)) == {"127.0.0.1"}
    (tmp_path / "go").touch()
    for job in jobs:
        finish(job)
    assert_trained_as_in_one_process(image_folder, tmp_path / "fit/weights-0", tmp_path / "run/weights-1")


def test_run_passes_on_arguments_settings_and_failures(tmp_path):
    code = "import os, sys; print(sys.argv[1:], os.environ['TF_ENABLE_ONEDNN_OPTS'], __name__); exec(sys.argv[2])"
    for ending, status, text in (
        ("sys.exit(0)", 0, "['-n', 'sys.exit(0)'] 1 __main__"),
        ("sys.exit(3)", 3, ""),
        ("1 / 0", 1, "ZeroDivisionError"),
    ):
        process = start(code, tmp_path, "-n", ending, command=(sys.executable, "-m", "fastvision", "run"))
        assert text in process.communicate()[0]
        assert process.returncode == status


def test_two_hosts_under_torchrun(image_folder, tmp_path):
    with two_hosts() as hosts:
        jobs = []
        for number, (prefix, _) in enumerate(hosts):
            options = f"-m torch.distributed.run --nnodes 2 --node-rank {number} --master-addr {hosts[0][1]}".split()
            environment = {"GLOO_SOCKET_IFNAME": "wire"}
            jobs.append(
                start(
                    SCRIPT,
                    tmp_path / str(number),
                    image_folder,
                    1,
                    command=[*prefix, sys.executable, *options],
                    environment=environment,
                )
            )
        outputs = list(map(finish, jobs))
    assert ["training in 2 process(es)" in output for output in outputs] == [True, False]
    assert_trained_as_in_one_process(image_folder, tmp_path / "0/weights-0", tmp_path / "1/weights-1")


def test_two_tasks_with_sruns_variables(image_folder, tmp_path):
    with two_hosts() as hosts:
        shared = {
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_STEP_TASKS_PER_NODE": "1(x2)",
            "SLURM_LOCALID": "0",
            "SLURM_JOB_ID": "7",
        }
        shared |= {"SLURM_NODELIST": ",".join(address for _, address in hosts), "GLOO_SOCKET_IFNAME": "wire"}
        jobs = [
            start(
                SCRIPT,
                tmp_path / task,
                image_folder,
                1,
                command=[*prefix, sys.executable],
                environment=shared | {"SLURM_PROCID": task, "SLURM_NODEID": task},
            )
            for task, (prefix, _) in zip("01", hosts, strict=True)
        ]
        list(map(finish, jobs))
    assert_trained_as_in_one_process(image_folder, tmp_path / "0/weights-0", tmp_path / "1/weights-1")
