"""The TFRecord container and the `tf.train.Example` message, without TensorFlow.

A record is its length (8 bytes), the length's checksum (4), the content, and the content's checksum (4).
"""

import functools
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import google_crc32c

from fastvision.datasets.storage import File, Stream
from fastvision.image.limits import MAX_RECORD_BYTES

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")


def checksum(content: bytes) -> int:
    """TFRecord's masked CRC-32C of `content`."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def framed(content: bytes) -> tuple[bytes, int]:
    """The record that holds `content`, and that content's checksum."""
    crc = checksum(content)
    return HEADER.pack(len(content), checksum(len(content).to_bytes(8, "little"))) + content + FOOTER.pack(crc), crc


def scan(file: File) -> Iterator[tuple[int, int, int]]:
    """The offset of each record in `file`, and its content's size and checksum."""
    stream, offset = Stream(file), 0
    while header := stream.read(HEADER.size):
        size, crc = HEADER.unpack(header.ljust(HEADER.size))
        if crc != checksum(header[:8]):
            raise file.damage(
                offset, "a record's header is damaged" if offset else "it is no uncompressed TFRecord file"
            )
        end = offset + HEADER.size + size + FOOTER.size
        if size > MAX_RECORD_BYTES or end > file.size:
            problem = f"the limit is {MAX_RECORD_BYTES}" if size > MAX_RECORD_BYTES else "the file ends sooner"
            raise file.damage(offset, f"a record claims {size} bytes, but {problem}")
        stream.seek(end - FOOTER.size)
        yield offset, size, FOOTER.unpack(stream.read(FOOTER.size))[0]
        offset = end


def read_features(file: File, offset: int, size: int, crc: int) -> Mapping[str, Any]:
    """The features of the record in `file` whose `offset`, `size` and `crc` came from `scan`."""
    content = file.read(offset + HEADER.size, size)
    if checksum(content) != crc:
        raise file.damage(offset, "the record's checksum is wrong")
    try:
        return _example_class().FromString(content).features.feature
    except Exception:
        raise file.damage(offset, "the record is not a tf.train.Example") from None


def values_of(feature: Any) -> Any:
    """The list in `feature`, of whichever type."""
    return feature.bytes_list.value or feature.int64_list.value or feature.float_list.value


def example(features: Mapping[str, bytes | int]) -> bytes:
    """A serialised `tf.train.Example` with one value for each of the `features`."""
    message = _example_class()()
    for key, value in features.items():
        feature = message.features.feature[key]
        (feature.bytes_list if isinstance(value, bytes) else feature.int64_list).value.append(value)
    return message.SerializeToString(deterministic=True)


@functools.cache
def _example_class() -> Any:
    """In a pool of its own, so that it cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="example", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto

    def add(messages: Any, name: str, repeated: bool = False, **fields: Any) -> Any:
        message = messages.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            typed = {"type": kinds.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(
                name=field, number=number, label=kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL, **typed
            )
        return message

    for name, kind in (("Bytes", kinds.TYPE_BYTES), ("Floats", kinds.TYPE_FLOAT), ("Integers", kinds.TYPE_INT64)):
        add(file.message_type, name, True, value=kind)
    add(file.message_type, "Feature", bytes_list=".Bytes", float_list=".Floats", int64_list=".Integers")
    features = add(file.message_type, "Features", True, feature=".Features.FeatureEntry")
    add(features.nested_type, "FeatureEntry", key=kinds.TYPE_STRING, value=".Feature").options.map_entry = True
    add(file.message_type, "Example", features=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
