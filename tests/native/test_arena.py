import mmap
import multiprocessing
import os

import numpy as np
import pytest
from xxhash import xxh3_128_digest

from fastvision.image import _native
from fastvision.image.arena import Arena
from tests.pictures import encoded, noise


def key(number):
    return xxh3_128_digest(str(number).encode())


def value(number):
    return str(number).encode() * (number % 50)


def test_a_full_arena_keeps_what_it_has():
    memory = mmap.mmap(-1, 1 << 16)
    admitted = [_native.arena_add(memory, key(number), value(number)) for number in range(2000)]
    assert 100 < sum(admitted) < 2000
    for number, kept in enumerate(admitted):
        assert _native.arena_find(memory, key(number)) == (value(number) if kept else None)


def add_many(memory, start):
    os._exit(not all(_native.arena_add(memory, key(number), value(number)) for number in range(start, 40_000, 4)))


def test_processes_add_at_the_same_time():
    memory = mmap.mmap(-1, 16 << 20)
    writers = [multiprocessing.get_context("fork").Process(target=add_many, args=(memory, at)) for at in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert all(_native.arena_find(memory, key(number)) == value(number) for number in range(40_000))


@pytest.mark.parametrize("highest", [4, 256])
def test_a_damaged_arena_finds_nothing(highest):
    memory = mmap.mmap(-1, 1 << 16)
    words = np.random.default_rng(0).integers(0, highest**2, 1 << 14, np.uint32)
    memory[:] = words.tobytes()
    assert all(_native.arena_find(memory, key(number)) is None for number in range(100))
    assert not _native.arena_add(memory, key(0), b"value")


def test_a_changed_file_gets_its_own_index():
    arena = Arena.create(1 << 20)
    first, second = encoded(noise(99, 99, seed=1)), encoded(noise(99, 99, seed=2))
    assert [arena.index_of(data) for data in (first, second)] == [_native.build_index(data) for data in (first, second)]
    used = arena.used_bytes
    assert arena.index_of(first) == _native.build_index(first)
    assert arena.used_bytes == used


def test_an_arena_without_room_still_indexes():
    data = encoded(noise(600, 600), quality=95)
    arena = Arena.create(0)
    assert arena.index_of(data) == _native.build_index(data)
    assert arena.used_bytes == 0
