"""Small samples that are ready in memory give DataLoader's batches."""

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

from fastvision.loaders import Loader

IMAGES, LABELS = torch.rand(23, 3, 6, 5), torch.arange(23)
TENSORS = TensorDataset(IMAGES, LABELS, LABELS > 4, IMAGES[:, 0, 0].bfloat16().contiguous())
DATASETS = {
    "tensors": TENSORS,
    "subsets": Subset(Subset(TENSORS, torch.arange(22, -1, -1)), [4, 4, 9, 0, 17, 2, 21]),
    "from the end": Subset(TENSORS, [-1, 3, -23, 5, 6, 7]),
    "joined": ConcatDataset([TENSORS, TENSORS]),
    "channels last": TensorDataset(IMAGES.contiguous(memory_format=torch.channels_last), LABELS),
    "a list": [{"image": image, "label": int(label), "name": "x"} for image, label in zip(IMAGES, LABELS, strict=True)],
}


def strides(batch):
    return [part.stride() for part in (batch.values() if isinstance(batch, dict) else batch) if torch.is_tensor(part)]


@pytest.mark.parametrize("workers", [None, 2, 5])
@pytest.mark.parametrize("kind", DATASETS)
def test_the_batches_are_dataloaders(kind, workers):
    loader = Loader(DATASETS[kind], 4, num_workers=workers)
    for ours, stock in zip(loader, DataLoader(DATASETS[kind], 4), strict=True):
        assert type(ours) is type(stock)
        assert strides(ours) == strides(stock)
        if kind == "a list":
            assert ours.pop("name") == stock.pop("name")
        torch.testing.assert_close(ours, stock, rtol=0, atol=0)


def test_they_need_no_workers_unless_they_are_large():
    assert Loader(TENSORS, 4).explain().startswith("Workers: none")
    assert not Loader(TensorDataset(torch.zeros(8, 3, 64, 64)), 4).explain().startswith("Workers: none")


def test_a_batch_is_a_copy_in_the_form_that_was_asked_for():
    images, labels = next(iter(Loader(TensorDataset(IMAGES, LABELS), 4, channels_last=True)))
    assert images.is_contiguous(memory_format=torch.channels_last) and images.equal(IMAGES[:4])
    labels += 1
    assert LABELS[0] == 0
    arrays = next(iter(Loader(TensorDataset(IMAGES), 4, output="numpy", channels_last=True)))
    assert (arrays[0] == IMAGES[:4].permute(0, 2, 3, 1).numpy()).all()


def test_a_bad_index_is_named_or_skipped():
    with pytest.raises(IndexError) as raised:
        list(Loader(TENSORS, 2, sampler=[1, 99]))
    assert raised.value.__notes__ == ["While loading sample 99."]
    (batch,) = Loader(TENSORS, 2, sampler=[1, 99], on_error="drop")
    assert batch[1].tolist() == [1]
