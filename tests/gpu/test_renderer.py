"""Tensors' types and layouts, memory, and what happens where the kernels cannot run."""

import dataclasses
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
import torch

from fastvision.image import _native, decode_image, defer, gpu
from fastvision.image.arrays import DeferredTensor, ErasedBox, image_over
from fastvision.image.gpu import cuda, sample
from tests.gpu.common import as_bytes, lowered
from tests.pictures import MEAN, STD, assert_same, encoded, noise, photograph

FLOAT32 = np.dtype(np.float32)


def as_floats(image, is_tensor=True, **options):
    return DeferredTensor(defer(image).plan, is_tensor=is_tensor, dtype=FLOAT32, **options)


def finished(renderer, batch, *form):
    rendering = renderer.render(batch, *form)
    assert rendering.wait() == {}
    return [tensor.cpu() for tensor in rendering.tensors]


def conversions(seed):
    image, random = noise(37, 21, seed), np.random.default_rng(seed)
    statistics = np.float32(MEAN) + seed, np.float32(STD)
    erased = (
        ErasedBox(2, 3, 10, 20, random.normal(size=(3, 10, 20)).astype(np.float32)),
        ErasedBox(8, seed, 13, 9, np.float32([1, 2, 3]).reshape(3, 1, 1)),
        ErasedBox(0, 36, 1, 1, np.float32([[[-7]]])),
    )
    return [
        as_floats(image),
        as_floats(image, statistics=statistics),
        as_floats(image, statistics=statistics, multiplies=True, erased=erased[seed:]),
        as_floats(image, is_tensor=False, statistics=statistics),
        as_floats(image.convert("L"), statistics=(statistics[0][:1], statistics[1][:1])),
        DeferredTensor(defer(image).plan, is_tensor=True, dtype=np.dtype(np.uint8)),
        as_bytes(image.convert("L")),
    ]


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_types_and_layouts(renderer, dtype, channels_last):
    samples = [conversions(seed) for seed in range(4)]
    tensors = finished(renderer, lowered(samples), dtype, channels_last)
    for tensor, images in zip(tensors, zip(*samples, strict=True), strict=True):
        expected = torch.from_numpy(np.stack([image.array() for image in images]))
        expected = expected.to(getattr(torch, dtype)) if dtype and expected.is_floating_point() else expected
        torch.testing.assert_close(tensor, expected, rtol=0, atol=0)
        is_last = channels_last and images[0].is_tensor
        assert tensor.is_contiguous(memory_format=torch.channels_last if is_last else torch.contiguous_format)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_round_as_torchs_do(renderer, dtype):
    """Every exponent, with the bits around each point at which rounding turns."""
    high, low = (
        np.arange(1 << 16, dtype=np.uint32) << 16,
        np.uint32([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x8000, 0x8001]),
    )
    values = (high[:, None] | low).view(np.float32).reshape(1, 512, 1024)
    image = as_floats(noise(1024, 512).convert("L"), erased=(ErasedBox(0, 0, 512, 1024, values),))
    (ours,), theirs = (
        finished(renderer, lowered([[image]]), dtype)[0],
        torch.from_numpy(values).to(getattr(torch, dtype)),
    )
    assert torch.equal(ours.isnan(), theirs.isnan())
    assert torch.equal(ours.view(torch.int16)[~ours.isnan()], theirs.view(torch.int16)[~ours.isnan()])


def test_a_sample_that_fails_leaves_no_trace(renderer, unseen):
    data = encoded(photograph(200, 150), quality=95)
    broken = encoded(photograph(200, 150), progressive=True)[:2000]
    lowering = gpu.Lowering(np.empty, 1)  # so that its memory also has to grow
    with pytest.raises(OSError, match=r"broken\.jpg"):
        lowering.add([as_bytes(decode_image(data)), as_bytes(decode_image(broken, "broken.jpg"))])
    for _ in range(5):
        lowering.add([as_bytes(decode_image(data).resize((8, 6)))])
    with pytest.raises(
        ValueError, match=r"uint8 image of shape \(6, 8, 3\).*float image of shape \(3, 6, 9\).*one size"
    ):
        lowering.add([as_floats(decode_image(data).resize((9, 6)))])
    batch = lowering.finish()
    assert len(batch.surveyed) == 5
    assert_same(finished(renderer, batch)[0], np.stack([decode_image(data).resize((8, 6))] * 5))


@pytest.mark.parametrize("shape", [(64, 48, 3), (64, 48)])
def test_kept_images_are_not_uploaded(renderer, shape):
    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    arrays = [*images[::-1], images[3, :, 1:], images[4].copy()]  # the last two have to be uploaded

    def view(array):
        return as_bytes(image_over(array).crop((3, 5, 47, 64)).resize((20, 20)))

    lowering = gpu.Lowering(np.empty, len(arrays), images)
    for array in arrays:
        lowering.add([view(array)])
    batch = lowering.finish()
    assert sum(batch.cpu_reasons.values()) == 2
    assert_same(
        finished(renderer, batch, None, False, renderer.keep(images))[0],
        np.stack([view(array).array() for array in arrays]),
    )
    with pytest.raises(ValueError, match="same array"):
        renderer.render(batch, kept=renderer.keep(images[1:]))


def test_only_small_plain_arrays_are_kept(renderer, monkeypatch):
    monkeypatch.setenv("FASTVISION_GPU_MB", "1")
    images = np.zeros((600, 32, 32), np.uint8)
    assert [renderer.keep(array) for array in (images, images[::2], images[:9].astype(int))] == [None] * 3


def test_an_empty_batch(renderer):
    assert finished(renderer, lowered([])) == []


def test_a_batch_can_move_to_other_memory(renderer):
    batch = lowered([[as_bytes(decode_image(encoded(noise(30, 20))))]] * 256)
    described = pickle.dumps(dataclasses.replace(batch, memory=None))
    assert len(described) < 100 * batch.rows
    memory = np.empty(len(batch.memory) + (1 << 20), np.uint8)[: len(batch.memory)]
    memory[:] = batch.memory
    renderer.pin(memory)
    moved = finished(renderer, dataclasses.replace(pickle.loads(described), memory=memory))
    renderer.unpin(memory)
    assert torch.equal(moved[0], finished(renderer, batch)[0])


def test_it_can_begin_in_inference_mode(renderer):
    with torch.inference_mode():
        fresh = gpu.Renderer(renderer.device)
        fresh.render_now([[as_bytes(noise(9, 9))]])
    assert_same(fresh.render_now([[as_bytes(noise(9, 9, 1))]])[0][0].cpu(), np.asarray(noise(9, 9, 1)))


def test_batches_overlap(renderer):
    files = [encoded(noise(40 + 50 * number, 50, number)) for number in range(4)]
    renderings = [renderer.render(lowered([[as_bytes(decode_image(data))]])) for data in files]
    for data, rendering in zip(files, renderings, strict=True):
        assert rendering.wait() == {}
        assert_same(rendering.tensors[0][0].cpu(), np.asarray(decode_image(data)))


@pytest.mark.parametrize(
    ("size", "rows", "left_to_cpu"), [((200, 150), 24, False), ((200, 150), 150, True), ((800, 600), 2, True)]
)
def test_memory_is_bounded(renderer, monkeypatch, size, rows, left_to_cpu):
    monkeypatch.setenv("FASTVISION_GPU_MB", "4")
    data = encoded(photograph(*size), quality=90)

    def image(row):
        return decode_image(data).crop((row % 9, 0, *size)).resize((8, 8))

    batch = lowered([[as_bytes(image(row))] for row in range(rows)])
    assert batch.device_bytes <= 4 << 20
    assert bool(batch.cpu_reasons) == left_to_cpu
    assert all("FASTVISION_GPU_MB" in reason for reason in batch.cpu_reasons)
    assert_same(finished(renderer, batch)[0], np.stack([image(row) for row in range(rows)]))


def test_a_plan_that_swells_on_the_way_is_left_to_the_cpu(renderer, monkeypatch):
    monkeypatch.setenv("FASTVISION_GPU_MB", "4")
    data = encoded(photograph(60, 50))
    batch = lowered([[as_bytes(decode_image(data).resize((900, 900)).resize((9, 9)))]])
    assert batch.device_bytes < 10_000
    assert_same(finished(renderer, batch)[0][0], np.asarray(decode_image(data).resize((900, 900)).resize((9, 9))))


def test_a_large_image_from_the_cpu_is_shrunk_before_it_is_uploaded():
    image = defer(noise(20, 20).resize((1500, 1000))).resize((30, 20))
    assert len(lowered([[as_bytes(image)]]).memory) < 10_000


def test_the_loops_notice_an_access_outside_a_region():
    batch = lowered([[as_bytes(noise(9, 9))]])
    (kernel, blocks, _, tasks_at, *table), memory = next(batch.launches()), batch.memory
    output = np.empty(9 * 9 * 3, np.uint8)
    argument = struct.pack("3Q5q", memory.ctypes.data, output.ctypes.data, 0, tasks_at, *table, 0, 0)
    _native.run_as_loops(kernel, blocks, argument)
    source_size = memory[tasks_at + 32 : tasks_at + 40].view(np.int64)
    assert source_size == output.size
    source_size -= 1
    with pytest.raises(IndexError, match="left its memory"):
        _native.run_as_loops(kernel, blocks, argument)


def test_the_built_in_sample_is_right_by_the_cpus_renderer(renderer):
    for tensor, view in zip(renderer.render_now([sample.views()]), sample.views(), strict=True):
        assert_same(tensor[0].cpu(), view.array())


@pytest.mark.parametrize("fault", ["pixels", "survey"])
def test_it_does_not_run_on_a_mismatch(renderer, monkeypatch, fault):
    monkeypatch.setattr("fastvision.image.gpu.renderer._checked", set())
    if fault == "pixels":
        monkeypatch.setattr(sample, "first_view", lambda right=sample.first_view: right() ^ 1)
    else:
        monkeypatch.setattr("fastvision.image.gpu.renderer._SURVEY_ROUNDS", 1)
    with pytest.raises(gpu.UnavailableError, match="other pixels"):
        gpu.Renderer(renderer.device)


needs_nvrtc = pytest.mark.skipif(not torch.version.cuda, reason="NVRTC comes with torch's CUDA wheels")


@needs_nvrtc
@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_the_kernels_compile(capability):
    cubin = cuda.compiled(*capability)
    assert cubin.startswith(b"\x7fELF")
    assert all(b"kernel_%d" % number in cubin for number in range(8))


@needs_nvrtc
def test_an_unknown_gpu_is_refused():
    with pytest.raises(gpu.UnavailableError, match=r"do not compile for sm_11.*architecture"):
        cuda.compiled(1, 1)


@pytest.mark.parametrize(("version", "cause"), [(None, "not for CUDA"), ("99.0", r"libnvrtc\.so\.99")])
def test_a_missing_compiler_is_named(monkeypatch, version, cause):
    monkeypatch.setattr(torch.version, "cuda", version)
    with pytest.raises(gpu.UnavailableError, match=cause):
        cuda.compiled(9, 0)


def test_lowering_needs_no_torch():
    script = (
        "import sys, numpy; from fastvision.image import gpu; from fastvision.image.gpu import sample\n"
        "lowering = gpu.Lowering(numpy.empty, 1); lowering.add(sample.views())\n"
        "assert lowering.finish().rows == 1 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
