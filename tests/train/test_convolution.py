"""Winograd's convolutions give torch's results, in torch's layouts, and leave the rest to it."""

import copy
from itertools import product

import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.data import DataLoader, TensorDataset

from fastvision import train
from fastvision.image.kernels.compiling import cpu_features
from fastvision.train.convolution import operators, tensors
from tests.scripts import run
from tests.train.common import QUIET, lightnings_hints

is_possible = hasattr(torch.library, "get_kernel") and {"avx2", "fma"} <= cpu_features()
pytestmark = [lightnings_hints, pytest.mark.skipif(not is_possible, reason="needs torch 2.9 and AVX2")]

LAYOUTS = torch.contiguous_format, torch.channels_last


@pytest.fixture
def calls(monkeypatch):
    """The kernels that ran."""
    names = []
    for name in ("convolve", "weight_gradient"):
        kernel = getattr(tensors, name)
        monkeypatch.setattr(tensors, name, lambda *given, n=name, k=kernel: names.append(n) or k(*given))
    return names


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def batch(*shape, layout=torch.channels_last):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).contiguous(memory_format=layout)


def both_ways(layer, images):
    """The output, and the gradients of the input and the parameters."""
    images = images.detach().requires_grad_()
    outputs = layer(images)
    gradients = batch(*outputs.shape, layout=torch.contiguous_format).to(outputs.dtype)
    return outputs, *torch.autograd.grad(outputs, [images, *layer.parameters()], gradients)


def error(values, exact):
    return float((values.detach() - exact.detach()).norm() / exact.detach().norm())


@pytest.mark.parametrize("thread_count", [1, 2, 7])
@pytest.mark.parametrize(
    ("shape", "channels", "padding"),
    [
        ((9, 64, 15, 12), 64, 1),
        ((5, 32, 23, 31), 96, 0),
        ((1, 160, 5, 77), 64, "same"),
        ((3, 512, 7, 7), 256, 1),  # one step
        ((6, 288, 19, 20), 256, 1),  # several, with too many weights to keep
    ],
)
def test_results_are_as_exact_as_torchs(shape, channels, padding, thread_count, threads, calls):
    threads(thread_count)
    layer, images = nn.Conv2d(shape[1], channels, 3, padding=padding), batch(*shape)
    exact, stock = both_ways(copy.deepcopy(layer).double(), images.double()), both_ways(layer, images)
    with train.winograd_convolutions(layer):
        ours, again = both_ways(layer, images), both_ways(layer, images)
    assert calls == ["convolve", "convolve", "weight_gradient"] * 2
    for own, repeated, theirs, truth in zip(ours, again, stock, exact, strict=True):
        assert error(own, truth) < max(2 * error(theirs, truth), 1e-6)
        assert own.equal(repeated)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(("of_images", "of_weights"), list(product(LAYOUTS, LAYOUTS)))
def test_results_have_torchs_strides(of_images, of_weights, thread_count, threads, calls):
    threads(thread_count)
    layer, images = (
        nn.Conv2d(128, 128, 3, padding=1).to(memory_format=of_weights),
        batch(1, 128, 30, 29, layout=of_images),
    )
    stock = both_ways(layer, images)
    with train.winograd_convolutions(layer):
        ours = both_ways(layer, images)
    assert len(calls) == 3
    for own, theirs in zip(ours, stock, strict=True):
        assert own.stride() == theirs.stride()
        assert error(own, theirs) < 1e-5
    assert all(each.untyped_storage().resizable() for each in (*ours, images, layer.weight))


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": (1, 0)}, {"padding": 2}, {"dtype": torch.float64}],
    ids=str,
)
def test_other_convolutions_are_torchs_own(options, calls):
    images = batch(8, 64, 24, 24).to(options.get("dtype"))
    for layer in (nn.Conv2d(64, 64, 3, **options), nn.ConvTranspose2d(64, 64, 3, dtype=images.dtype)):
        stock = both_ways(layer, images)
        with train.winograd_convolutions(nn.Conv2d(64, 64, 3)):
            assert all(map(torch.equal, both_ways(layer, images), stock))
    assert not calls


def test_torchs_errors_and_settings_stand(calls):
    layer, images = nn.Conv2d(64, 64, 3), batch(8, 64, 24, 24)
    with train.winograd_convolutions(layer):
        with pytest.raises(RuntimeError, match="to have 64 channels, but got 32"):
            layer(batch(8, 32, 24, 24))
        with pytest.raises(RuntimeError, match="bias"):
            torch.conv2d(images, layer.weight, layer.bias[:5])
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            layer(images)
        with torch.autocast("cpu"):
            assert layer(images).dtype == torch.bfloat16
        assert layer(images[:0]).shape == (0, 64, 22, 22)
    assert not calls


def test_a_bad_pixel_reaches_only_the_outputs_that_read_it(calls):
    layer, images = nn.Conv2d(64, 64, 3, padding=1), batch(8, 64, 13, 13)
    images[0, 3, 5, 6] = images[1, 0, 12, 12] = images[7, 9, 0, 1] = torch.nan
    with train.winograd_convolutions(layer):
        ours = layer(images)
    assert calls
    assert ours.isnan().equal(layer(images).isnan())


def penalty_gradient(layer, images):
    images = images.detach().requires_grad_()
    (slope,) = torch.autograd.grad(layer(images).tanh().sum(), images, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), layer.weight)[0]


def gradients_of_samples(layer, images):
    def loss(weight, image):
        return torch.conv2d(image[None], weight).tanh().sum()

    return torch.func.vmap(torch.func.grad(loss), (None, 0))(layer.weight, images)


def inferred(layer, images):
    with torch.inference_mode():
        return layer(images.clone())


def compiled(layer, images):
    return torch.compile(lambda given: layer(given).relu(), backend="aot_eager")(images)


@pytest.mark.parametrize("program", [penalty_gradient, gradients_of_samples, inferred, compiled])
def test_what_is_built_on_the_operators_works(program, calls):
    layer, images = nn.Conv2d(128, 128, 3), batch(4, 128, 14, 14)
    with train.winograd_convolutions(layer):
        ours = program(layer, images)
    assert calls
    assert error(ours, program(layer, images)) < 1e-5


def test_it_ends_with_the_outermost_block(calls):
    layer, images = nn.Conv2d(64, 64, 3), batch(8, 64, 24, 24)
    with pytest.raises(KeyError), train.winograd_convolutions(layer):
        with train.winograd_convolutions(layer):
            layer(images)
        layer(images)
        raise KeyError
    layer(images)
    assert len(calls) == 2


def test_a_kernel_that_the_program_has_registered_stays(calls):
    layer, library = nn.Conv2d(64, 64, 3), torch.library.Library("aten", "IMPL")
    library.impl("convolution_backward", lambda *_: pytest.fail("not asked for"), "CPU")
    with train.winograd_convolutions(layer):
        layer(batch(8, 64, 24, 24))
    del library
    assert not calls and not operators._libraries


class Wide(pl.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 64, 3), nn.Tanh(), nn.Conv2d(64, 64, 3), nn.AdaptiveAvgPool2d(1))

    def training_step(self, samples):
        return nn.functional.cross_entropy(self.layers(samples[0]).flatten(1), samples[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)


@pytest.mark.parametrize("winograd", [True, False])
def test_fit_learns_what_lightning_does(winograd, calls):
    samples = TensorDataset(batch(32, 3, 20, 20, layout=torch.contiguous_format), torch.arange(32) % 5)
    start, stock, ours = Wide(), Wide(), Wide()
    train.fit(ours, DataLoader(samples, 8), max_epochs=2, winograd=winograd, **QUIET)
    pl.Trainer(max_epochs=2, **QUIET).fit(stock, DataLoader(samples, 8))
    assert calls.count("weight_gradient") == (8 if winograd else 0)
    for own, theirs, first in zip(ours.parameters(), stock.parameters(), start.parameters(), strict=True):
        assert error(own - first, theirs - first) < 1e-4


@pytest.mark.slow
def test_the_blocks_for_cpus_without_avx512(tmp_path):
    features = ",".join(
        f"+{name}" for name in cpu_features() if not name.startswith(("avx512", "avx10", "evex", "amx"))
    )
    environment = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    script = """
        import torch
        from fastvision import train
        from fastvision.train.convolution import blocks
        layer = torch.nn.Conv2d(128, 160, 3, padding=1)
        images = torch.randn(5, 128, 15, 9, requires_grad=True)
        def results():
            return torch.autograd.grad(layer(images).square().sum(), [images, layer.weight])
        with train.winograd_convolutions(layer):
            ours = results()
        print(blocks.COLUMNS, [bool(0 < (a - b).norm() < 1e-5 * b.norm()) for a, b in zip(ours, results())])
    """
    assert run(script, tmp_path, environment=environment).splitlines()[-1] == "16 [True, True]"


def test_a_subclass_of_tensor_sees_the_same_calls():
    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            seen.append(function)
            return super().__torch_function__(function, types, arguments, options)

    def calls_seen():
        seen.clear()
        layer(batch(8, 64, 24, 24).as_subclass(Watched)).sum().backward()
        return list(seen)

    layer, seen = nn.Conv2d(64, 64, 3), []
    with train.winograd_convolutions(layer):
        ours = calls_seen()
    assert torch.conv2d in ours
    assert ours == calls_seen()


def exported(layer, images):
    return torch.export.export(layer, (images,)).module()


@pytest.mark.filterwarnings("ignore::FutureWarning", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize("capture", [torch.jit.trace, exported, lambda layer, images: make_fx(layer)(images)])
def test_a_model_that_is_captured_meanwhile_works_afterwards(capture):
    layer, images = nn.Conv2d(128, 128, 3), batch(4, 128, 14, 14)
    with train.winograd_convolutions(layer):
        captured = capture(layer, images)
    assert captured(-images).equal(layer(-images))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("compile_layer", [torch.compile, torch.jit.script])
def test_compiled_models_take_the_results(compile_layer, calls):
    layer, images = nn.Conv2d(128, 128, 3), batch(4, 128, 14, 14)
    with train.winograd_convolutions(layer):
        ours = both_ways(compile_layer(layer), images)
    assert len(calls) == 3
    assert all(error(own, theirs) < 1e-5 for own, theirs in zip(ours, both_ways(layer, images), strict=True))
