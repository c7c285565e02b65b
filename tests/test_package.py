import re

import pytest

from fastvision.cli import main
from tests.scripts import run


def test_numpy_batches_need_no_framework(image_folder, tmp_path):
    code = """
        import sys
        import fastvision
        assert not {"numpy", "numba", "PIL"} & set(sys.modules)

        from fastvision import transforms as T
        steps = T.Compose([T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.ToArray(), T.Normalize(0.5, 0.5)])
        images, labels = next(iter(fastvision.loaders.Loader(fastvision.datasets.ImageFolder(sys.argv[1], steps), 4)))
        print(type(images).__name__, images.shape, labels, {"torch", "tensorflow"} & set(sys.modules))

        sys.modules["torch"] = None
        try:
            T.ToTensor()(images[0])
        except ModuleNotFoundError as error:
            print(error)
    """
    output = run(code, tmp_path, image_folder)
    assert "ndarray (4, 32, 32, 3) [0 0 0 0] set()" in output
    assert "pip install '.[torch]'" in output


@pytest.mark.slow
def test_the_demo_learns(capfd):
    main(["demo", "--images", "500", "--epochs", "8"])
    output = capfd.readouterr().out
    assert "fastvision + Loader" in output
    before, after = map(int, re.search(r"(\d+)% before, (\d+)% after", output).groups())
    assert before < 50
    assert after > 70


@pytest.mark.slow
def test_torch_may_first_be_imported_in_loader_threads(image_folder, tmp_path):
    code = """
        import sys
        import fastvision
        from fastvision.transforms import RandomErasing, functional as F

        steps = lambda image: RandomErasing()(F.to_tensor(F.resize(image, (9, 9))))
        dataset = fastvision.datasets.ImageFolder(sys.argv[1], steps)
        loader = fastvision.loaders.Loader(dataset, 4, num_workers=8, worker_type="threads")
        print(sum(len(images) for images, _ in loader))
    """
    assert run(code, tmp_path, image_folder) == "24\n"
