"""What a user may have meant by a name that does not exist."""

import difflib
from collections.abc import Iterable

# What other training tools call our settings and flags, where spelling does not lead to ours.
_SYNONYMS = {
    "learning_rate": ("lr", "base_lr", "lr0", "init_lr", "initial_lr", "max_lr"),
    "num_epochs": ("epoch", "epochs", "max_epochs", "n_epochs", "num_train_epochs"),
    "micro_batch_size": ("batch", "batch_size", "bs", "per_device_train_batch_size"),
    "batch_size": ("bs",),
    "gradient_accumulation": ("accumulate_grad_batches", "grad_accum", "grad_accum_steps", "accum_steps"),
    "max_updates": ("steps", "max_steps", "num_steps", "iterations", "max_iter", "max_iters"),
    "weight_decay": ("wd",),
    "image_size": ("size", "imgsz", "input_size", "resolution", "crop_size", "train_crop_size"),
    "dataset_path": ("data", "data_dir", "data_path", "data_root", "dataset_dir", "train_dir", "root"),
    "output_dir": ("out", "out_dir", "save_dir", "log_dir", "logdir", "work_dir", "checkpoint_dir"),
    "model": ("arch", "architecture", "backbone", "net", "network"),
    "pretrained": ("weights",),
    "num_processes": ("gpus", "num_gpus", "devices", "nproc", "nproc_per_node", "world_size", "workers", "num_workers"),
    "lr_schedule": ("sched", "schedule", "scheduler"),
    "lr_steps": ("milestones",),
    "precision": ("amp", "fp16", "bf16", "dtype"),
    "validation_share": ("val_split", "validation_split", "val_size", "val_fraction", "test_size"),
    "labels_file": ("labels", "class_names"),
    "extends": ("base", "inherit", "inherits", "parent"),
}
_CLOSE, _LOOSE = 0.8, 0.6  # difflib's ratios


def _plain(name: str) -> str:
    return name.lower().replace("-", "_").strip("_")


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that was most likely meant, or None if none is near.

    Args:
        name: What the user wrote. Case, and dashes for underscores, make no difference.
        known: The names that exist.
    """
    wanted = _plain(name)
    spellings = {_plain(candidate): candidate for candidate in sorted(known)}
    synonyms = {synonym: own for plain, own in spellings.items() for synonym in _SYNONYMS.get(plain, ())}
    meanings = synonyms | spellings
    if close := difflib.get_close_matches(wanted, meanings, 1, _CLOSE):
        return meanings[close[0]]
    # A part of a longer name, such as mixup for mixup_alpha.
    longer = [plain for plain in spellings if f"_{wanted}" in f"_{plain}"]
    matches = sorted(longer, key=len) or difflib.get_close_matches(wanted, spellings, 1, _LOOSE)
    return spellings[matches[0]] if matches else None


def unknown(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """The error for a name that does not exist, with a suggestion or else some names that do.

    Args:
        kind: What the name is of, such as "model".
        name: What the user wrote.
        known: The names that exist.
    """
    names = list(known)
    if match := closest(str(name), names):
        return ValueError(f"Unknown {kind} {name!r}. Did you mean {match!r}?")
    return ValueError(f"Unknown {kind} {name!r}. There are {', '.join(names[:8])}{' and more' * (len(names) > 8)}.")
