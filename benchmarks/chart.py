"""The side-by-side figures as an SVG of bars. It has no background, and its mid-tones read on light and dark pages."""

from collections.abc import Iterator

from benchmarks.report import number
from benchmarks.targets import PEER_NAMES, figure
from benchmarks.wire import Json

_PANELS = [
    ("CPU for a send, µs", "send", "cpu_us"),
    ("Added latency, µs", "latency", "added_p50_us"),
    ("CPU for an event in a burst, µs", "stream", "cpu_us"),
    ("CPU for a paced event, µs", "paced", "cpu_us"),
]
_INK, _OURS, _TRANSLATES, _COPIES = "#737d89", "#2f81f7", "#c9792b", "#8b949e"
_COLOURS = dict.fromkeys(("nginx", "envoy", "bare"), _COPIES) | {"gateway": _OURS}
_COLOURS |= dict.fromkeys(("sdk", "litellm"), _TRANSLATES)
_LEGEND = [(_OURS, "Translates, with every check on"), (_TRANSLATES, "Translates"), (_COPIES, "Does not translate")]
_PANEL_WIDTH, _PANEL_HEIGHT, _ROW, _LABELS, _BARS = 420, 190, 24, 100, 250


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{words}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="14" rx="2" fill="{colour}"/>'


def _panel(title: str, values: dict[str, float], left: int, top: int) -> Iterator[str]:
    """A bar that would dwarf all the others is drawn broken."""
    yield _text(left, top, title, ' font-size="15" font-weight="600"')
    longest, second = sorted([*values.values(), 0, 0], reverse=True)[:2]
    full = min(longest, (second or longest) * 1.35) if longest > 2 * second else longest
    x = left + _LABELS
    for row, (name, value) in enumerate(values.items()):
        y, colour, width = top + 14 + row * _ROW, _COLOURS[name], max(1, _BARS * min(value / full, 1))
        bold = f' font-weight="700" fill="{_OURS}"' if name == "gateway" else ""
        yield _text(x - 8, y + 12, PEER_NAMES.get(name, "a2a-gateway"), f' text-anchor="end"{bold}')
        if value > full:
            yield _box(x, y, width - 30, colour)
            yield from (_box(x + width - back, y, 6, colour) for back in (26, 16, 6))
        else:
            yield _box(x, y, width, colour)
        yield _text(x + width + 6, y + 12, number(value), bold)


def draw(results: Json) -> str:
    width, height = 2 * _PANEL_WIDTH, 2 * _PANEL_HEIGHT + 36
    shapes = ["<title>CPU and latency of six proxies; shorter is better</title>"]
    for index, (title, work, key) in enumerate(_PANELS):
        values = {name: value for name in _COLOURS if (value := figure(results, work, name, key))}
        shapes += _panel(title, values, 8 + index % 2 * _PANEL_WIDTH, 20 + index // 2 * _PANEL_HEIGHT)
    for x, (colour, meaning) in zip((8, 268, 388), _LEGEND, strict=True):
        shapes += [_box(x, height - 24, 14, colour), _text(x + 20, height - 12, meaning)]
    shapes.append(_text(width - 8, height - 12, "Shorter is better. A broken bar is cut off.", ' text-anchor="end"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])
