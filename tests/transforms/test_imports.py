"""Importing torchvision takes two seconds, so v1 transforms never do it: not in the program, and not in a worker."""

import pytest

from tests.scripts import run


@pytest.mark.slow
def test_workers_import_nothing_of_torchvisions(tmp_path):
    code = """
        import sys
        import torch
        from PIL import Image
        from fastvision import transforms as T

        on_tensors = T.RandomApply([T.RandomResizedCrop(9), T.RandomChoice([T.ColorJitter(0.3)])], 1)
        steps = T.Compose([T.ToTensor(), T.Compose([on_tensors]), lambda tensor: T.functional.rotate(tensor, 9)])

        class Samples:
            def __len__(self):
                return 3

            def __getitem__(self, index):
                before = set(sys.modules)
                T.ToTensor()(Image.new("RGBA", (20, 20)))
                tensor = steps(Image.new(("P", "1", "RGB")[index], (20, 20)))
                return tuple(tensor.shape[1:]), [name for name in sys.modules.keys() - before if "vision" in name]

        loader = torch.utils.data.DataLoader(Samples(), None, num_workers=2, collate_fn=tuple)
        print(list(loader), "torchvision" in sys.modules)

        # The real package still loads afterwards, and gives the same result.
        tensor = torch.rand(3, 20, 20)
        result = T.functional.resize(tensor, 9, T.InterpolationMode.BICUBIC)
        from torchvision.transforms import InterpolationMode, functional
        assert result.equal(functional.resize(tensor, 9, InterpolationMode.BICUBIC))
    """
    assert run(code, tmp_path).endswith(f"{[((9, 9), [])] * 3} False\n")
