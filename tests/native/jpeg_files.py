"""JPEG files of every structure: from Pillow's encoder, and written here from coefficients."""

import struct

import numpy as np

from tests.pictures import encoded, noise, photograph, stripes

AC_SYMBOLS = [0x00, 0xF0, *(run << 4 | size for run in range(16) for size in range(1, 11))]


def random_encoded(random, largest=260, **options):
    """As real encoders write them."""
    width, height = (int(random.choice([random.integers(5, 40), random.integers(5, largest)])) for _ in range(2))
    image = [photograph(width, height, random.integers(99)), noise(width, height), stripes(width, height)][
        random.choice(3, p=[0.5, 0.35, 0.15])
    ]
    options |= {"quality": int(random.choice([20, 75, 90, 100])), "optimize": bool(random.integers(2))}
    options |= [{}, {}, {"restart_marker_rows": 1}, {"restart_marker_blocks": int(random.integers(1, 30))}][
        random.integers(4)
    ]
    if random.random() < 0.15:
        return encoded(image.convert("L"), **options)
    return encoded(image, subsampling=int(random.integers(3)), **options)


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def random_table(random, symbols):
    """Codes of any length up to 16, given to symbols at random. Returns the DHT body and each symbol's bits."""
    lengths, room = [], 2**16 - 1
    for left in reversed(range(len(symbols))):
        length = int(random.integers(1, 17))
        while 2 ** (16 - length) > room - left:
            length += 1
        lengths.append(length)
        room -= 2 ** (16 - length)
    symbols, lengths = random.permutation(symbols).tolist(), sorted(lengths)
    codes, position = {}, 0
    for symbol, length in zip(symbols, lengths, strict=True):
        codes[symbol] = format(position >> (16 - length), f"0{length}b")
        position += 2 ** (16 - length)
    return bytes([lengths.count(length) for length in range(1, 17)] + symbols), codes


def value_bits(value):
    size = abs(value).bit_length()
    return format(value if value > 0 else value + 2**size - 1, f"0{size}b") if size else ""


def _random_block(random, difference, dc_codes, ac_codes, largest):
    bits, position, density = [dc_codes[len(value_bits(difference))], value_bits(difference)], 1, random.random()
    while position < 64:  # a last run may overshoot the block, which libjpeg tolerates
        if random.random() > density**0.3:
            return "".join([*bits, ac_codes[0x00]])
        run = min(int(random.geometric(0.4)) - 1, 15)
        value = value_bits(int(random.integers(-largest, largest + 1)) if run < 12 else 0)
        if value or run >= 12:
            run = run if value else 15
            bits += [ac_codes[run << 4 | len(value)], value]
            position += run + 1
    return "".join(bits)


def stuffed(bits):
    bits += "1" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00")


def synthetic(random, width, height, factors, restart_interval=0, largest=20, interleaved=True, fill=b""):
    """Random coefficients up to `largest` under random Huffman tables. `factors` is each component's (across, down)."""
    count = len(factors)
    file = b"\xff\xd8" + b"".join(segment(0xDB, [slot, *random.integers(1, 6, 64)]) for slot in range(count))
    fields = [field for slot, (across, down) in enumerate(factors) for field in (slot + 1, across << 4 | down, slot)]
    file += segment(0xC1, struct.pack(">BHHB", 8, height, width, count) + bytes(fields))
    codes = []
    for slot in range(count):
        (dc_table, dc_codes), (ac_table, ac_codes) = random_table(random, range(12)), random_table(random, AC_SYMBOLS)
        file += segment(0xC4, bytes([slot]) + dc_table + bytes([16 + slot]) + ac_table)
        codes.append((dc_codes, ac_codes))
    if restart_interval:
        file += segment(0xDD, struct.pack(">H", restart_interval))

    for components in [range(count)] if interleaved else [[slot] for slot in range(count)]:
        file += segment(0xDA, [len(components), *(f for slot in components for f in (slot + 1, slot * 17)), 0, 63, 0])
        shapes = {slot: factors[slot] if len(components) > 1 else (1, 1) for slot in components}
        across, down = np.max(list(shapes.values()), 0) * 8
        bits, predictors = [], [0] * count
        for mcu in range(-(-width // across) * -(-height // down)):
            if restart_interval and mcu and mcu % restart_interval == 0:
                file += stuffed("".join(bits)) + fill + bytes([0xFF, 0xD0 + (mcu // restart_interval - 1) % 8])
                bits, predictors = [], [0] * count
            for slot in np.repeat(components, [across * down for across, down in shapes.values()]):
                dc = int(random.integers(-200, 200))
                bits.append(_random_block(random, dc - predictors[slot], *codes[slot], largest))
                predictors[slot] = dc
        file += stuffed("".join(bits))
    return file + fill + b"\xff\xd9"


def random_box(random, width, height):
    """Often at an edge, and often thin."""

    def span(size):
        start = int(random.choice([0, random.integers(size), random.integers(size), size - 1]))
        return start, int(random.choice([size, start + 1, *random.integers(start + 1, size + 1, 2)]))

    (left, right), (top, bottom) = span(width), span(height)
    return left, top, right, bottom
