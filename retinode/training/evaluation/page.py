"""One self-contained HTML page of sections, tables and plots. Only a Block is HTML: all else is text."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import matplotlib
from jinja2 import Environment
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from retinode import __version__
from retinode.training.evaluation.bootstrap import Estimate

Block = Markup
Cell = str | int | float | Estimate | None

COLOURS = ("#1f6f8b", "#d1782b", "#4d9a6a", "#a4508b", "#6b7280", "#c0a12e", "#b5483f", "#62aed1")
MUTED = "#b4bcc6"

_STYLE = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "font.family": ["DejaVu Sans", "sans-serif"],
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "",
    "text.parse_math": False,
}
_TEMPLATE = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
    files(__package__).joinpath("page.html").read_text(encoding="utf-8")
)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_page(path: Path, title: str, subtitle: str, sections: Iterable[Section]) -> None:
    """Sections without blocks are left out."""
    filled = [section for section in sections if section.blocks]
    html = _TEMPLATE.render(title=title, subtitle=subtitle, sections=filled, version=__version__)
    path.write_text(html, encoding="utf-8")


def text(words: str) -> Block:
    return Markup("<p>{}</p>").format(words)


def caution(words: str) -> Block:
    return Markup('<p class="caution">{}</p>').format(words)


def preformatted(lines: Iterable[str]) -> Block:
    return Markup("<pre>{}</pre>").format("\n".join(lines))


def folded(summary: str, *blocks: Block) -> Block:
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, Markup().join(blocks))


def side_by_side(*blocks: Block) -> Block:
    return Markup('<div class="row">{}</div>').format(Markup().join(blocks))


def tiles(figures: Mapping[str, Cell]) -> Block:
    """The few figures to read first."""
    tile = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
    content = Markup().join(tile.format(name, _cell(value)) for name, value in figures.items())
    return Markup('<dl class="tiles">{}</dl>').format(content)


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell]], caption: str = "") -> Block:
    head = Markup().join(Markup("<th>{}</th>").format(column) for column in columns)
    lines = (Markup().join(Markup("<td>{}</td>").format(_cell(cell)) for cell in row) for row in rows)
    body = Markup().join(Markup("<tr>{}</tr>").format(line) for line in lines)
    whole = Markup("<table><thead><tr>{}</tr></thead><tbody>{}</tbody></table>").format(head, body)
    return _captioned(whole, caption)


def plot(draw: Callable[[Axes], object], caption: str, size: tuple[float, float] = (4.6, 3.5)) -> Block:
    """`draw` fills the axes. `size` is in inches; two plots of the default size fit side by side."""
    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(content, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = base64.b64encode(content.getvalue()).decode()
    return _captioned(
        Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(caption, source), caption
    )


def _captioned(content: Block, caption: str) -> Block:
    return Markup("<figure>{}<figcaption>{}</figcaption></figure>").format(content, caption)


def _cell(value: Cell) -> Block:
    match value:
        case Estimate(interval=(low, high)):
            return Markup("{} <small>{}–{}</small>").format(*map(_cell, (value.value, low, high)))
        case Estimate():
            return _cell(value.value)
        case float() if 0 < value < 0.0005:
            return Markup("&lt;0.001")
        case float():
            return Markup("{:.3f}").format(value)
        case _:
            return Markup("{}").format("–" if value is None else value)
