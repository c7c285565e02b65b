"""Keeping the loader's epoch in step with that of a user's sampler or stream."""

from typing import Any

from fastvision.loaders.options import SamplingOptions


class _Seen(int):
    """An epoch that the loader knows of. Its identity shows when the user sets the same number again."""

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)


class EpochLink:
    """To the object that has a `set_epoch` of its own, if there is one.

    Only a sampler with a visible `epoch` is moved on by the loader: of anything else it could not tell whether the
    user has set it.
    """

    def __init__(self, options: SamplingOptions) -> None:
        source = options.dataset if options.is_iterable else options.index_source
        candidates = (source,) if options.is_iterable else (source, getattr(source, "sampler", None))
        self._holder: Any = next((each for each in candidates if hasattr(each, "set_epoch")), None)
        self._is_sampler = not options.is_iterable
        self.epoch: int | None = None  # the holder's, as far as it is known

    @property
    def moves_on(self) -> bool:
        return self._is_sampler and self._visible_epoch() is not None

    @property
    def known_epoch(self) -> int | None:
        """`epoch`, as a plain number."""
        return None if self.epoch is None else int(self.epoch)

    def set(self, epoch: int) -> None:
        if self._holder is not None:
            self._holder.set_epoch(epoch)
            self.epoch = epoch
            self.take_note()

    def set_by_user(self) -> int | None:
        """The epoch that the holder was given since `take_note`."""
        theirs = self._visible_epoch()
        is_untouched = theirs is self.epoch if self._is_marked() else theirs == self.epoch
        return None if theirs is None or is_untouched else int(theirs)

    def take_note(self) -> None:
        theirs = self._visible_epoch()
        if theirs is not None:
            self.epoch = _Seen(theirs)
            if self._is_marked():
                self._holder.epoch = self.epoch

    def _visible_epoch(self) -> int | None:
        epoch = getattr(self._holder, "epoch", None)
        return epoch if isinstance(epoch, int) else None

    def _is_marked(self) -> bool:
        return self._is_sampler and "epoch" in getattr(self._holder, "__dict__", ())
