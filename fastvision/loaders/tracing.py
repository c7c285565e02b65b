"""A profiler that knows the pixel layer's functions, for `explain`."""

import time
from collections import defaultdict
from types import FrameType
from typing import Any

from fastvision.image.plan import Step, Whole

_STAGES = {
    "open_image": "read",
    "File.read": "read",
    "Arena.index_of": "seek index",
    "Jpeg._decode_part": "decode",
    "Jpeg._decode_whole": "decode",
    "decode_rgb": "decode",
    "Tiles.pixels": "decode",
    "DeferredTensor.write": "to floats",
    "with_torchvision": "torchvision",
    "Lowering.add": "staging for the GPU",
}
_USE_OURS = "Use fastvision.image.open_image, which takes a path or a file object, or decode_image for bytes."
_OTHER_DECODERS = {
    ("PIL.Image", "open"): f"PIL.Image.open. {_USE_OURS}",
    ("torchvision.io.image", "decode_image"): f"torchvision.io. {_USE_OURS}",
    ("torchvision.io.image", "decode_jpeg"): f"torchvision.io. {_USE_OURS}",
    ("torchvision.io.image", "decode_png"): f"torchvision.io. {_USE_OURS}",
}
_CALLERS_REMEDIES = {
    "datasets": "Hugging Face's datasets. Use fastvision.datasets.from_huggingface.",
    "torchvision": "torchvision's dataset. Use the class of that name in fastvision.datasets.",
}
_NATIVE_DECODERS = ("imread", "imdecode")


class Trace:
    """For `sys.setprofile`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.fused: dict[str, int] = defaultdict(int)
        self.fallbacks: dict[str, int] = defaultdict(int)
        self._open: list[tuple[FrameType, str]] = []
        self._chain: list[str] = []
        self._since = 0.0
        self._whole_file: object = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if decoder := _other_decoder(frame, event, argument):
            self.fallbacks[f"decoded outside fastvision, by {decoder}"] += 1
        if event == "call" and frame.f_code.co_qualname == "Jpeg._decode_whole":
            self._note_whole(frame.f_locals["self"])
        is_end = event == "return" and bool(self._open) and self._open[-1][0] is frame
        stage = self._stage(frame) if event == "call" else None
        if not (is_end or stage):
            return
        if self._open:
            self.seconds[self._open[-1][1]] += time.perf_counter() - self._since
        if stage:
            self._open.append((frame, stage))
        else:
            self._close()
        self._since = time.perf_counter()

    def _note_whole(self, file: Any) -> None:
        if file is not self._whole_file and not file.can_be_cut():
            self._whole_file = file
            self.fallbacks["decoded whole by libjpeg-turbo: tiny, or with a rare layout"] += 1

    def _close(self) -> None:
        _, stage = self._open.pop()
        if stage not in ("read", "seek index") and self._chain[-1:] != [stage]:
            self._chain.append(stage)
        if not self._open:
            if len(self._chain) > 1:
                self.fused[" > ".join(self._chain)] += 1
            self._chain = []

    def _stage(self, frame: FrameType) -> str | None:
        if _package_of(frame) != "fastvision":
            return None
        name, subject = frame.f_code.co_qualname, frame.f_locals.get("self")
        if fallback := _fallback(name, frame):
            self.fallbacks[fallback] += 1
        if isinstance(subject, Step) and frame.f_code.co_name in ("pixels", "compute") and name != "CostlyStep.pixels":
            return subject.function.__name__ if isinstance(subject, Whole) else type(subject).__name__.lower()
        return _STAGES.get(name)


def _package_of(frame: FrameType | None) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""


def _other_decoder(frame: FrameType, event: str, function: Any) -> str | None:
    if event == "c_call" and function.__name__ in _NATIVE_DECODERS and _package_of(frame) != "fastvision":
        return f"OpenCV. {_USE_OURS} np.asarray of its image is RGB."
    decoder = _OTHER_DECODERS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
    if event != "call" or not decoder or _package_of(frame.f_back) == "fastvision":
        return None
    return _CALLERS_REMEDIES.get(_package_of(frame.f_back), decoder) if _package_of(frame) == "PIL" else decoder


def _fallback(name: str, frame: FrameType) -> str | None:
    variables = frame.f_locals
    if name == "decode_rgb":
        is_png = variables["data"].startswith(b"\x89PNG")
        return "decoded whole: a PNG" if is_png else "decoded whole by Pillow: not a JPEG, or a CMYK or irregular one"
    if name == "with_torchvision":
        return f"{variables['name']} ran in torchvision: its input is a tensor, or not 8-bit"
    if name == "DeferredImage.im" and "im" not in variables and variables["self"].plan:
        caller = frame
        while caller.f_back and (caller is frame or caller.f_code.co_name in ("load", "im")):
            caller = caller.f_back
        return f"pixels were copied to Pillow for {caller.f_code.co_qualname}, which cannot be deferred"
    return None
