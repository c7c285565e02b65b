"""Turning an image upright inside a TensorFlow graph, whose decoders ignore the EXIF and XMP tags.

Every read is a `substr` within the file, and every loop moves forward, so a damaged file only gives no orientation.
"""

from collections.abc import Callable

import tensorflow as tf

_ORIENTATION_TAG = 0x0112
_EXIF_PREFIX = b"Exif\0\0"
_JPEG_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_PNG_XMP_PREFIX = b"XML:com.adobe.xmp\0"
_JPEG_SCAN = 0xDA

# Takes the file and a block's offset. Gives the block's type, its content's offset and size, and the next offset.
_BlockReader = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]]


def upright(image: tf.Tensor, file: tf.Tensor) -> tf.Tensor:
    """The image as `PIL.ImageOps.exif_transpose` turns it.

    Args:
        image: HWC pixels, as they are stored.
        file: Its bytes. JPEG, PNG and WebP files can have an orientation.
    """
    code = _orientation(file)

    def is_one_of(*codes: int) -> tf.Tensor:
        return tf.reduce_any(code == codes)

    swapped = tf.cond(is_one_of(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    axes = tf.boolean_mask([0, 1], [is_one_of(3, 4, 7, 8), is_one_of(2, 3, 6, 7)])
    return tf.reverse(swapped, axes)


def _orientation(file: tf.Tensor) -> tf.Tensor:
    def in_jpeg() -> tuple[tf.Tensor, tf.Tensor]:
        exif, xmp = (_block(file, 2, _jpeg_segment, b"\xff\xe1", start) for start in (_EXIF_PREFIX, _JPEG_XMP_PREFIX))
        return exif, xmp

    def in_png() -> tuple[tf.Tensor, tf.Tensor]:
        return _block(file, 8, _png_chunk, b"eXIf"), _block(file, 8, _png_chunk, b"iTXt", _PNG_XMP_PREFIX)

    def in_webp() -> tuple[tf.Tensor, tf.Tensor]:
        return _block(file, 12, _riff_chunk, b"EXIF"), _block(file, 12, _riff_chunk, b"XMP ")

    readers = {b"\xff\xd8": in_jpeg, b"\x89PNG": in_png, b"RIFF": in_webp}
    exif, xmp = tf.case(
        [(_starts_with(file, magic), read) for magic, read in readers.items()],
        lambda: (tf.constant(b""), tf.constant(b"")),
    )
    code = _in_exif(exif)
    return tf.cond(code >= 0, lambda: code, lambda: _in_xmp(xmp))


def _length(data: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(data), tf.int64)


def _bytes(data: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    """Fewer, or none, past the end."""
    start = tf.clip_by_value(tf.cast(start, tf.int64), 0, _length(data))
    return tf.strings.substr(data, start, tf.maximum(tf.cast(size, tf.int64), 0))


def _starts_with(data: tf.Tensor, prefix: bytes) -> tf.Tensor:
    return _bytes(data, 0, len(prefix)) == prefix


def _number(data: tf.Tensor, start: tf.Tensor | int, size: int, is_big_endian: tf.Tensor | bool = True) -> tf.Tensor:
    digits = tf.io.decode_raw(tf.strings.join([_bytes(data, start, size), bytes(size)]), tf.uint8)[:size]
    weights = tf.constant([256**place for place in range(size)], tf.int64)
    return tf.reduce_sum(tf.cast(digits, tf.int64) * tf.where(is_big_endian, weights[::-1], weights))


def _jpeg_segment(file: tf.Tensor, at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    marker, size = _number(file, at + 1, 1), _number(file, at + 2, 2)
    is_padding = (_number(file, at, 1) != 0xFF) | (marker == 0xFF)
    following = tf.where(marker == _JPEG_SCAN, _length(file), at + 2 + size)
    return _bytes(file, at, 2), at + 4, size - 2, tf.where(is_padding, at + 1, following)


def _png_chunk(file: tf.Tensor, at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    size = _number(file, at, 4)
    return _bytes(file, at + 4, 4), at + 8, size, at + 12 + size


def _riff_chunk(file: tf.Tensor, at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    size = _number(file, at + 4, 4, is_big_endian=False)
    return _bytes(file, at, 4), at + 8, size, at + 8 + size + size % 2


def _block(file: tf.Tensor, first: int, read: _BlockReader, kind: bytes, prefix: bytes = b"") -> tf.Tensor:
    """The content of the first block of a kind that begins with `prefix`, or no bytes."""

    def step(at: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        own_kind, start, size, following = read(file, at)
        is_wanted = (own_kind == kind) & (_bytes(file, start, len(prefix)) == prefix)
        return following, _bytes(file, start, size * tf.cast(is_wanted, tf.int64))

    state = tf.constant(first, tf.int64), tf.constant(b"")
    return tf.while_loop(lambda at, found: (at < _length(file)) & (found == b""), step, state)[1]


def _in_exif(exif: tf.Tensor) -> tf.Tensor:
    """-1 if the first directory has no such tag."""
    tiff = _bytes(exif, tf.where(_starts_with(exif, _EXIF_PREFIX), len(_EXIF_PREFIX), 0), _length(exif))
    is_big_endian = _starts_with(tiff, b"MM")
    directory = _number(tiff, 4, 4, is_big_endian)
    end = tf.minimum(directory + 2 + 12 * _number(tiff, directory, 2, is_big_endian), _length(tiff))

    def step(at: tf.Tensor, code: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_long = _number(tiff, at + 2, 2, is_big_endian) == 4  # the standard asks for a short
        value = tf.where(is_long, _number(tiff, at + 8, 4, is_big_endian), _number(tiff, at + 8, 2, is_big_endian))
        return at + 12, tf.where(_number(tiff, at, 2, is_big_endian) == _ORIENTATION_TAG, value, code)

    return tf.while_loop(
        lambda at, code: (at + 12 <= end) & (code < 0), step, (directory + 2, tf.constant(-1, tf.int64))
    )[1]


def _in_xmp(xmp: tf.Tensor) -> tf.Tensor:
    digit = tf.strings.regex_replace(xmp, r'^\C*?tiff:Orientation(?:="|>)(\d)\C*', r"\1", replace_global=False)
    return tf.where(_length(digit) == 1, _number(digit, 0, 1) - ord("0"), 1)
