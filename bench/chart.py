"""The chart of docs/performance.md, as SVG: each workload's share of the ceiling."""

from dataclasses import dataclass
from html import escape

LEFT, SCALE, BAR, GROUP, TOP, WIDTH = 80, 440, 16, 50, 52, 800
THEIRS, OURS, INK = "#9aa3ad", "#1f6fb2", "#24292f"


@dataclass(frozen=True)
class Row:
    """Seconds a step."""

    name: str
    floor: float
    pytorch: float
    weft: float


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def bar(y: float, share: float, colour: str, words: str) -> str:
    shape = f'<rect x="{LEFT}" y="{y}" width="{share * SCALE:.0f}" height="{BAR}" fill="{colour}"/>'
    return shape + text(LEFT + share * SCALE + 6, y + BAR - 4, words)


def draw(title: str, rows: list[Row]) -> str:
    bottom = TOP + GROUP * len(rows) - 8
    parts = [text(12, 24, title, 'font-size="15" font-weight="bold"')]
    for percent in range(0, 101, 25):
        x = LEFT + SCALE * percent / 100
        parts.append(f'<path d="M{x:.0f} {TOP - 8}V{bottom}" stroke="#e1e4e8"/>')
        parts.append(text(x, bottom + 16, f"{percent}%", 'text-anchor="middle"'))
    for index, row in enumerate(rows):
        y, ratio = TOP + GROUP * index, row.pytorch / row.weft
        parts += [
            text(LEFT - 8, y + BAR + 4, row.name, 'text-anchor="end"'),
            bar(y, row.floor / row.pytorch, THEIRS, f"PyTorch, {1000 * row.pytorch:.1f} ms"),
            bar(
                y + BAR + 2,
                row.floor / row.weft,
                OURS,
                f"weft, {1000 * row.weft:.1f} ms, {ratio:.1f} times as fast",
            ),
        ]
    head = '<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="12"'
    head += f' viewBox="0 0 {WIDTH} {bottom + 28}" width="{WIDTH}" fill="{INK}">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
