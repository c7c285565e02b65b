"""A bar chart, as SVG."""

from html import escape

_WIDTH, _NAMES_WIDTH, _BARS_WIDTH, _ROW, _TOP = 760, 290, 410, 26, 44


def bar_chart(title: str, values: dict[str, float]) -> str:
    """The SVG of `values` by name under `title`: longest first, with ours in colour."""
    height = _TOP + _ROW * len(values) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-size="15" font-weight="bold">{escape(title)}</text>',
    ]
    for row, name in enumerate(sorted(values, key=values.__getitem__, reverse=True)):
        y, length = _TOP + _ROW * row, round(_BARS_WIDTH * values[name] / max(values.values()))
        colour = "#1565c0" if name.startswith("fastvision") else "#9e9e9e"
        parts += [
            f'<text x="{_NAMES_WIDTH - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_NAMES_WIDTH}" y="{y}" width="{length}" height="19" fill="{colour}"/>',
            f'<text x="{_NAMES_WIDTH + length + 6}" y="{y + 14}">{values[name]:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])
