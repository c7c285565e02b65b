"""Sharding is certain or stated."""

import itertools
import json
import subprocess

import pytest
import torch
from torch.utils import data

from fastvision import ranks
from fastvision.loaders import Loader
from tests.loaders.common import Draws, flat, indices, pairs
from tests.scripts import finish, run, start


class Stream(data.IterableDataset):
    def __iter__(self):
        return ((index, 0.0) for index in range(12))


class OwnDistributed(data.DistributedSampler):
    pass


@pytest.fixture
def as_rank(monkeypatch):
    def become(rank, world_size=2):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world_size))

    return become


UNSETTLED = {
    "unshuffled": lambda **options: Loader(Draws(12), 4, **options),
    "sequential": lambda **options: Loader(Draws(12), 4, sampler=data.SequentialSampler(range(12)), **options),
    "list": lambda **options: Loader(Draws(12), 4, sampler=list(range(12)), **options),
    "subclass": lambda **options: Loader(Draws(12), 4, sampler=OwnDistributed(range(12), 1, 0, False), **options),
    "batches": lambda **options: Loader(Draws(12), batch_sampler=[[i, i + 1] for i in range(0, 12, 2)], **options),
    "stream": lambda **options: Loader(Stream(), 4, **options),
}


@pytest.mark.parametrize("kind", UNSETTLED)
def test_what_is_not_known_raises_and_each_choice_settles_it(kind, as_rank):
    make = UNSETTLED[kind]
    as_rank(1)
    with pytest.raises(ValueError, match=r"(?s)shards_itself=False.*rank=1, world_size=2.*=True.*rank=0, world_size=1"):
        next(iter(make()))
    for whole in ({"shards_itself": True}, {"rank": 0, "world_size": 1}):
        assert flat(indices(make(num_workers=0, **whole))) == list(range(12))
    own = flat(indices(make(num_workers=0, shards_itself=False)))
    assert sorted(own + flat(indices(make(num_workers=0, rank=0, world_size=2)))) == list(range(12))


@pytest.mark.parametrize("kind", UNSETTLED)
def test_a_trainer_settles_plain_loaders_only(kind):
    view = UNSETTLED[kind](num_workers=0).for_rank(1, 2)
    if kind in ("unshuffled", "sequential"):
        assert flat(indices(view)) == list(range(1, 12, 2))
    else:
        with pytest.raises(ValueError, match="shards_itself"):
            next(iter(view))


def test_a_trainers_views_divide_one_processs_batches_and_share_its_progress():
    def make():
        return Loader(Draws(11), 5, True, seed=1, num_workers=0)

    alone = pairs(make())
    parts = [pairs(make().for_rank(rank, 3, "parts")) for rank in range(3)]
    assert [flat(step) for step in zip(*parts, strict=True)] == alone
    assert [pairs(make().for_rank(rank, 2, "batches")) for rank in range(2)] == [alone[::2], alone[1::2]]
    loader = make()
    view = loader.for_rank(0, 2)
    assert [(len(view.batch_indices), loader.batch_weight) for _ in view] == [(5, 10 / 9), (1, 1)]
    assert (loader.state_dict()["epoch"], loader.statistics.batches) == (1, 2)


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 3, "shuffle": True}, {"batch_sampler": data.BatchSampler(data.RandomSampler(range(37)), 3, False)}],
)
def test_ranks_without_a_group_follow_their_seeds_and_stay_disjoint(options, as_rank):
    def shards(seeds):
        found = []
        for rank, seed in enumerate(seeds):
            as_rank(rank, 3)
            torch.manual_seed(seed)
            found.append(pairs(Loader(Draws(37), num_workers=0, **options)))
        assert sorted(index for index, _ in flat(flat(found))) == list(range(37))
        return [[index for index, _ in batch] for batch in found[0]], {draw for _, draw in flat(found[0])}

    assert shards([1, 1, 1]) == shards([1, 1, 1]) == shards([1, 2, 3])
    assert shards([1, 1, 1])[0] != shards([2, 2, 2])[0]
    assert not shards([1, 1, 1])[1] & shards([2, 2, 2])[1]


def test_a_state_from_ranks_without_a_group_resumes_on_others():
    before = []
    for rank in range(2):
        torch.manual_seed(4)
        before.append(Loader(Draws(41), 4, True, rank=rank, world_size=2, num_workers=0))
    seen = [indices(itertools.islice(loader, 2)) for loader in before]
    assert before[0].state_dict() == before[1].state_dict()
    for rank in range(3):
        after = Loader(Draws(41), 4, True, rank=rank, world_size=3, num_workers=0)
        after.load_state_dict(before[0].state_dict())
        seen.append(indices(after))
    assert sorted(flat(flat(seen))) == list(range(41))


def test_first_batches_of_one_pass_after_another_still_differ():
    loader = Loader(Draws(40), 4, True, seed=0, rank=0, world_size=2, num_workers=0)
    assert len({tuple(next(iter(loader))[0].tolist()) for _ in range(6)}) == 5


SRUN = {"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "3"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"RANK": "1", "WORLD_SIZE": "3"}, [1, 4]),
        (SRUN, [2, 5]),
        (SRUN | {"SLURM_PTY_PORT": "1"}, [2, 5]),
        (SRUN | {"SLURM_PTY_PORT": "1", "SLURM_PROCID": "0"}, [0, 1, 2, 3, 4, 5]),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "3"}, [0, 1, 2, 3, 4, 5]),
        (
            {"TF_CONFIG": json.dumps({"cluster": {"chief": [""], "worker": [""]}, "task": {"type": "worker"}})},
            [1, 3, 5],
        ),
    ],
)
def test_the_rank_comes_from_the_launcher(environment, expected, monkeypatch):
    loader = Loader(Draws(6), 6, shards_itself=False, num_workers=0)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert indices(loader) == [expected]


@pytest.mark.parametrize(("has_terminal", "world_size"), [(True, 1), (False, 3)])
def test_srun_inside_an_interactive_shell_starts_real_ranks(has_terminal, world_size, tmp_path):
    code = """
        import pty, subprocess, sys
        open("/proc/self/comm", "w").write("slurmstepd")
        program = "from fastvision import ranks; print(ranks.current_place().world_size)"
        task = ["sh", "-c", '"$0" -c "$1"; :', sys.executable, program]
        pty.spawn(task) if sys.argv[1] == "True" else subprocess.run(task, start_new_session=True)
    """
    environment = SRUN | {"SLURM_PTY_PORT": "1", "SLURM_PROCID": "0"}
    assert int(run(code, tmp_path, has_terminal, environment=environment, stdin=subprocess.DEVNULL)) == world_size


def test_the_ranks_of_stock_lightning_share_the_cores(monkeypatch):
    alone = Loader(Draws(4)).num_workers
    for name, value in {"LOCAL_RANK": "1", "WORLD_SIZE": "2", "NODE_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert ranks.local_place() == (1, 2)
    assert Loader(Draws(4)).num_workers <= max((alone + 1) // 2, 1)


IN_A_GROUP = """
    import os, sys, torch
    from torch import distributed
    from torch.utils import data
    import accelerate, lightning_fabric
    from fastvision.loaders import Loader

    rank = int(os.environ["RANK"])
    distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)

    def gathered(value):
        values = [None, None]
        distributed.all_gather_object(values, value)
        return values

    def read(loader):
        return [index for batch in loader for index in batch.tolist()]

    def error_of(action):
        try:
            action()
        except (ValueError, TypeError, TimeoutError) as error:
            return str(error)

    # Rank 0's seed decides, however the others were seeded, and they see what one process would.
    for seed in (1, 2):
        torch.manual_seed(seed)
        alone = read(Loader(range(20), 4, True, rank=0, world_size=1, num_workers=0))
        torch.manual_seed(seed + 100 * rank)
        loader = Loader(range(20), 2, True, num_workers=0)
        assert read(loader) == alone[rank::2]
        first, second = gathered(loader.state_dict())
        assert first == second
    generator = torch.Generator().manual_seed(rank)
    sampler = data.RandomSampler(range(20), generator=generator)
    for options in ({"seed": rank, "shuffle": True}, {"generator": generator, "shuffle": True}, {"sampler": sampler}):
        loader = Loader(range(20), 3, num_workers=0, **options)
        for _ in range(2):
            assert sorted(sum(gathered(read(loader)), [])) == list(range(20))

    # Rank 0 may look at batches alone, of its own loader or of the common one.
    if rank == 0:
        next(iter(Loader(range(20), 3, True)))
    loader = Loader(range(20), 3, True, num_workers=0)
    for _ in range(2):
        if rank == 0:
            next(iter(loader))
        assert sorted(sum(gathered(read(loader)), [])) == list(range(20))
    own_part = Loader(range(20), 3, sampler=data.SubsetRandomSampler(range(rank, 20, 2)), num_workers=0)
    assert "shards_itself=True" in gathered(error_of(lambda: read(own_part)))[1]

    class Stream(data.IterableDataset):
        def __init__(self, *lengths):
            self.length = lengths[rank]

        def __iter__(self):
            return iter(range(self.length))

    def train(loader):
        steps = 0
        for _ in loader:
            distributed.all_reduce(torch.ones(1))
            steps += 1
        return steps

    even = Loader(Stream(16, 15), 4, shards_itself=True)
    if rank == 0:
        next(iter(even))
    assert train(even) == train(even) == 4
    assert "differ in length" in error_of(lambda: train(Loader(Stream(16, 8), 4, shards_itself=True)))
    assert train(Loader(Stream(16, 8), 4, shards_itself=True, drop_last=True)) == 2
    assert len(read(Loader(Stream(16, 8), 4, rank=0, world_size=1))) == (16, 8)[rank]
    if rank == 1:
        assert "rank=0, world_size=1" in error_of(lambda: read(Loader(range(9), 7, True, timeout=0.2)))

    # Accelerate passes a Loader through, and Fabric refuses it.
    accelerator = accelerate.Accelerator(cpu=True)
    assert "shards_itself" in error_of(lambda: read(accelerator.prepare(Loader(range(9), 2))))
    loader = accelerator.prepare(Loader(range(9), 2, shards_itself=False, device=accelerator.device))
    seen = [index for batch in loader for index in accelerator.gather_for_metrics(batch.tolist(), True)]
    assert sorted(seen) == list(range(9))
    fabric = lightning_fabric.Fabric(accelerator="cpu", devices=2)
    fabric.launch()
    assert "Only PyTorch DataLoader" in error_of(lambda: fabric.setup_dataloaders(loader))
    loader = Loader(range(9), 2, shards_itself=False, device=fabric.device)
    assert sorted(sum(gathered(read(loader)), [])) == list(range(9))
    distributed.barrier()
"""


@pytest.mark.slow
def test_ranks_in_a_process_group(tmp_path):
    def environment(rank):
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        return place | {"MASTER_ADDR": "127.0.0.1", "TORCHELASTIC_RUN_ID": "test"}

    job = [start(IN_A_GROUP, tmp_path / rank, tmp_path / "store", environment=environment(rank)) for rank in "01"]
    try:
        for process in job:
            finish(process)
    finally:
        for process in job:
            process.kill()
