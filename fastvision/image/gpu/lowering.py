"""From samples' plans to staged nodes. This decides what the GPU does, and has the CPU render the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastvision.image import arena
from fastvision.image.arrays import DeferredTensor
from fastvision.image.files import decode_image
from fastvision.image.geometry import Crop
from fastvision.image.gpu import nodes
from fastvision.image.gpu.staging import MEMORY_VARIABLE, Empty, Field, Lowered, Staging
from fastvision.image.jpeg import Jpeg
from fastvision.image.plan import Held, Plan, Step, Whole

_Kind = tuple[int, int, int, bool, bool]  # a `Field`, which would take longer to make

_MAX_UPLOADED_PIXELS = 1 << 20  # a larger image stays on the CPU for another step, which usually shrinks it
_BYTES_PER_DECODED_PIXEL = 8  # more than enough to upload all of a file's pixels, should the GPU doubt it

_HELD = "it does not come from a baseline JPEG, or a step of the transform read its pixels"
_UNUSUAL = "it is a progressive, damaged or unusual JPEG"
_TOO_LARGE = f"it would not fit in {MEMORY_VARIABLE}"


class UnevenImagesError(ValueError):
    """A sample's images differ from the earlier samples' in number, shape or type."""


class Lowering:
    """Makes one batch for a renderer, a sample at a time. It uses neither torch nor CUDA, so any worker can run it.

    Args:
        empty: Gives memory for a shape and a dtype, as `np.empty` does. Pinned memory uploads without a wait.
        rows: How many samples to expect. More or fewer may be added.
        kept: A dataset's array of images, as it was given to `Renderer.keep`. Images that lie in it are not uploaded.
    """

    def __init__(self, empty: Empty, rows: int, kept: np.ndarray | None = None) -> None:
        self._kept_at, self._kept_bytes = (0, 0) if kept is None else (kept.ctypes.data, kept.nbytes)
        self._staging = Staging(empty, rows)
        self._fields: list[_Kind] = []
        self._numbers: dict[Plan, int | None] = {}  # of the sample's nodes, so that views share their common steps
        self._cpu_reasons: dict[str, int] = {}

    def add(self, images: Sequence[DeferredTensor]) -> None:
        """Makes a sample the next row. If this raises, the error is that sample's, and nothing was added.

        Args:
            images: One for each field of the batch, with the shapes and types of the other samples'.
        """
        staging = self._staging
        fields: list[_Kind] = []
        try:
            for image in images:
                plan = image.plan
                source = self._lower(plan)
                source = self._upload(plan) if source is None else source
                staging.nodes.append(nodes.output_node(image, source, len(fields), staging))
                fields.append((plan.channels, plan.height, plan.width, image.is_tensor, image.dtype.kind == "f"))
            if staging.rows and fields != self._fields:
                raise UnevenImagesError(
                    f"A batch cannot hold both {_described(self._fields)} and {_described(fields)}. "
                    "Resize or crop its images to one size, and convert them in one way."
                )
            if not staging.end_sample(staging.rows):
                self._add_rendered(images)
        except BaseException:
            staging.abandon_sample()
            raise
        finally:
            self._numbers.clear()
        self._fields = fields

    def finish(self) -> Lowered:
        """The batch of all the samples that were added."""
        return self._staging.finish(tuple(map(Field._make, self._fields)), self._cpu_reasons, self._kept_bytes)

    def _add_rendered(self, images: Sequence[DeferredTensor]) -> None:
        for field, image in enumerate(images):
            self._note(_TOO_LARGE)
            self._staging.nodes.append(nodes.output_node(image, self._upload(image.plan), field, self._staging))
        self._staging.end_sample(self._staging.rows)

    def _note(self, reason: str) -> None:
        self._cpu_reasons[reason] = self._cpu_reasons.get(reason, 0) + 1

    def _upload(self, plan: Plan) -> int:
        self._staging.nodes.append(nodes.pixels_node(plan.render(), self._staging))
        self._numbers[plan] = number = len(self._staging.nodes) - 1
        return number

    def _lower(self, plan: Any) -> int | None:
        """The number of the plan's node, or None if it is left to the CPU."""
        numbers, staging, kind = self._numbers, self._staging, type(plan)
        if plan in numbers:
            return numbers[plan]
        lower = nodes.LOWERINGS.get(plan.function if kind is Whole else kind)
        if lower and not plan.is_computed:
            source = self._lower(plan.source)
            if source is None and kind is not Crop and self._is_worth_uploading(plan.source):
                source = self._upload(plan.source)
            if is_lowered := source is not None:
                lower(plan, source, staging)
        elif kind is Jpeg:
            is_lowered = self._lower_file(plan)
        else:
            is_lowered = self._lower_other(plan)
        numbers[plan] = number = len(staging.nodes) - 1 if is_lowered else None
        return number

    def _is_worth_uploading(self, plan: Plan) -> bool:
        area = plan.width * plan.height
        return area <= _MAX_UPLOADED_PIXELS and self._staging.has_room(plan.channels * area)

    def _lower_other(self, plan: Plan) -> bool:
        if self._kept_bytes and type(plan) is Held:
            pixels = plan.render()
            at = pixels.ctypes.data - self._kept_at
            if pixels.flags.c_contiguous and 0 <= at <= self._kept_bytes - pixels.size:
                self._staging.nodes.append(nodes.kept_node(pixels, at))
                return True
        if isinstance(plan, Step) and not plan.is_computed:
            self._note(f"the GPU lacks the step {(plan.function if type(plan) is Whole else type(plan)).__name__}")
        else:
            self._note(_HELD)
        return False

    def _lower_file(self, file: Jpeg) -> bool:
        staging, data = self._staging, file.data
        if file.width * file.height * _BYTES_PER_DECODED_PIXEL > staging.work_limit or not staging.has_room(len(data)):
            self._note(_TOO_LARGE)
            return False
        index, key = file.known_index()
        node = None if index == b"" else nodes.file_node(file, index or b"", key, staging)
        # Restart markers, or anything amiss, take the CPU's indexer.
        if not node and index is None and (index := arena.shared_arena().index_of(data)):
            node = nodes.file_node(file, index, key, staging)
        if not node:
            self._note(_UNUSUAL)
            return False
        staging.nodes.append(node)
        return True


def _described(fields: Sequence[_Kind]) -> str:
    return ", ".join(
        f"a {'float' if is_float else 'uint8'} image of shape {(*sizes,) if is_tensor else (*sizes[1:], sizes[0])}"
        for *sizes, is_tensor, is_float in fields
    )


def decoded_on_cpu(lowered: Lowered, row: int) -> Lowered:
    """One `row` of `lowered` again, with the CPU's pixels in place of its files. A damaged file raises its OSError."""
    staged, sample_nodes = lowered.sample(row)
    staging = Staging(np.empty, 1)
    staging.work_limit = lowered.device_bytes  # it fitted with its files, whatever the limit is here
    staging.put_array(staged)
    for node in sample_nodes:
        if regions := nodes.file_regions(node):
            data, name = (staged[at : at + size].tobytes() for at, size in regions)
            arena.shared_arena().index_of(data)  # for later epochs, if the survey failed
            plan = decode_image(data, name.decode(errors="surrogatepass"), b"").plan
            assert plan
            node = nodes.pixels_node(plan.render(), staging)
        staging.nodes.append(node)
    staging.end_sample(row)
    return staging.finish(lowered.fields, {}, lowered.kept_bytes)


def keep_indexes(lowered: Lowered, flags: np.ndarray, found: bytes) -> None:
    """Stores the indexes that the surveys of `lowered` have `found`, except in rows whose `flags` are set."""
    shared, doubted = arena.shared_arena(), flags.tolist()
    for row, key, at, size in lowered.surveyed:
        if not doubted[row] and shared.find(key) is None:
            shared.add(key, found[at : at + size])
