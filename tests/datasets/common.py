from tests.pictures import assert_same


def assert_same_samples(dataset, expected):
    assert len(dataset) == len(expected)
    for index in (*reversed(range(len(expected))), -1):
        assert_same(dataset[index][0], expected[index][0])
        assert_same(dataset[index][1], expected[index][1])


def flip_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)
