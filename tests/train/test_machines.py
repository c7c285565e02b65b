"""Other launchers, several machines, and what a job shows to the network."""

import os
import sys

import lightning_utilities
import psutil
import pytest
import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities import rank_zero_only

from fastvision.cli import main
from fastvision.loaders import Loader
from fastvision.train import fit, launch
from tests.hosts import two_hosts
from tests.scripts import finish, start
from tests.train.common import QUIET, Small, lightnings_hints, listening_addresses, ours, small_set

pytestmark = lightnings_hints
slow = pytest.mark.slow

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


@slow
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


@slow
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


def srun_variables(task, nodes):
    """Those of `srun -n 2`, which sets no SLURM_NTASKS_PER_NODE."""
    per_node = "1(x2)" if len(nodes) == 2 else "2"
    shared = {"JOB_ID": 7, "JOB_NAME": "python", "STEP_ID": os.getpid(), "NNODES": len(nodes), "NTASKS": 2, "NPROCS": 2}
    shared |= {"STEP_NUM_TASKS": 2, "TASKS_PER_NODE": per_node, "STEP_TASKS_PER_NODE": per_node}
    shared |= {"NODELIST": ",".join(nodes), "STEP_NODELIST": ",".join(nodes)}
    own = {"PROCID": task, "NODEID": task % len(nodes), "LOCALID": task // len(nodes)}
    return {f"SLURM_{name}": str(value) for name, value in (shared | own).items()}


@slow
def test_two_tasks_of_srun(image_folder, tmp_path):
    with two_hosts() as hosts:
        nodes = [address for _, address in hosts]
        jobs = [
            start(
                SCRIPT,
                tmp_path / str(task),
                image_folder,
                1,
                command=[*prefix, sys.executable],
                environment=srun_variables(task, nodes) | {"GLOO_SOCKET_IFNAME": "wire"},
            )
            for task, (prefix, _) in enumerate(hosts)
        ]
        list(map(finish, jobs))
    assert_trained_as_in_one_process(image_folder, tmp_path / "0/weights-0", tmp_path / "1/weights-1")


@pytest.mark.parametrize(("visible", "options", "expected"), [(1, {}, 0), (1, {"devices": 2}, 0), (2, {}, 1)])
def test_the_second_task_of_srun_finds_its_gpu(visible, options, expected, monkeypatch, pretend_gpus):
    """With --gpus-per-task=1, each task sees one."""
    for name, value in srun_variables(1, ["127.0.0.1"]).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", 0)  # which the trainer changes
    monkeypatch.setattr(lightning_utilities.core.rank_zero.rank_zero_only, "rank", 0, raising=False)
    pretend_gpus(visible)
    trainer = ours(accelerator="auto", **options)
    assert (trainer.global_rank, trainer.world_size) == (1, 2)
    assert trainer.strategy.root_device == torch.device("cuda", expected)
    assert launch.Rank(1, 2).gpu_index == expected
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "2")
    own = SLURMEnvironment(auto_requeue=False)
    trainer = ours(accelerator="auto", plugins=own, **options)
    assert trainer.strategy.cluster_environment is own
    assert trainer.strategy.root_device == torch.device("cuda", expected)


def test_run_counts_gpus(tmp_path, pretend_gpus, capfd):
    pretend_gpus(3)
    (tmp_path / "script.py").write_text("import os; os.write(1, os.environ['WORLD_SIZE'].encode())")
    main(["run", "-n", "auto", str(tmp_path / "script.py")])
    assert capfd.readouterr().out == "333"
