"""torchvision.transforms.v2.functional. The functions that compute an image's pixels use our kernels."""

import functools
from typing import TYPE_CHECKING, Any

from PIL import Image as _Image
from torchvision.transforms.v2 import functional as _theirs

from fastvision.transforms import functional as _v1
from fastvision.transforms.v2 import _kernels


def _accelerated(original: Any) -> Any:
    @functools.wraps(original)
    def function(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        return _kernels.call(original, original, inpt, *args, **kwargs)

    function.__module__ = __name__  # where pickle finds it
    vars(function)["__prepare_scriptable__"] = lambda: original
    return function


_ours = {original: _accelerated(original) for original in _kernels.ACCELERATED}
for _name, _value in vars(_theirs).items():
    if _name[0] != "_":
        globals()[_name] = _ours.get(_value, _value)

pil_to_tensor = _v1.pil_to_tensor


def to_image(inpt: Any) -> Any:
    """A `tv_tensors.Image` from a PIL image, an array or a tensor."""
    return _theirs.to_image(pil_to_tensor(inpt) if isinstance(inpt, _Image.Image) else inpt)


def register_kernel(functional: Any, tv_tensor_cls: type) -> Any:
    """A decorator that makes a kernel the functional's version for a TVTensor class of your own."""
    return _theirs.register_kernel(getattr(functional, "__wrapped__", functional), tv_tensor_cls)


if TYPE_CHECKING:  # torchvision's names arrive at run time

    def __getattr__(name: str) -> Any: ...
