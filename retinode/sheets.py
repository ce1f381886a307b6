"""Tables as people save them: CSV with any usual separator, or an Excel workbook."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path

from charset_normalizer import from_bytes
from dateutil import parser
from python_calamine import CalamineError, CalamineWorkbook

from retinode.errors import RetinodeError

MAX_BYTES = 256 * 2**20
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TITLE_ROWS = 30
_BLANKS = {"na", "n/a", "#n/a", "nan", "null", "-", "–", "—"}
_EXCEL_DAY_ZERO = date(1899, 12, 30)

Grid = list[tuple[int, list[str]]]  # rows, with the numbers that a spreadsheet program shows
Aliases = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Row:
    number: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


@dataclass
class Sheet:
    """Readers `complain` about each row that is wrong, and `check` then lists all problems at once."""

    path: Path
    columns: tuple[str, ...]
    rows: list[Row] = field(default_factory=list)
    problems: list[tuple[int, str]] = field(default_factory=list)

    def complain(self, row: int, problem: str) -> None:
        self.problems.append((row, problem))

    def check(self) -> None:
        if problems := sorted(set(self.problems)):
            lines = "".join(f"\n  row {number}: {problem}" for number, problem in problems)
            raise RetinodeError(f"Correct {self.path}:{lines}")

    def identifier(self, row: Row, column: str) -> str:
        value = row[column]
        if not value:
            self.complain(row.number, f"{column} is empty.")
        elif re.fullmatch(r"\d[.,]\d+E\+\d+", value, re.IGNORECASE):
            self.complain(row.number, f"{column} {value} was rounded by a spreadsheet. Store IDs as text.")
        return value

    def dates(self, column: str) -> dict[int, date]:
        """By row number. The column as a whole must show whether the day or the month comes first."""
        readings = {row.number: _readings(row[column]) for row in self.rows if row[column]}
        orders = {order for each in readings.values() if len(each) == 1 for order in each} - {"either"}
        dates = {}
        for row in (row for row in self.rows if row[column]):
            found = readings[row.number]
            choices = {
                day for order, day in found.items() if len(orders) != 1 or order in {*orders, "either"}
            }
            if not found:
                self.complain(row.number, f"{column} {row[column]!r} is not a date. Write it as 2024-03-31.")
            elif len(choices) > 1:
                self.complain(
                    row.number, f"{column} {row[column]} may be day or month first. Write it as 2024-03-31."
                )
            else:
                dates[row.number] = choices.pop()
        return dates


def read_sheet(path: Path, required: Sequence[str], aliases: Aliases | None = None) -> Sheet:
    """Columns are named in lower case with underscores, and an alias stands in for a missing name."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RetinodeError(f"{path} is larger than {MAX_BYTES // 2**20} MiB.")
        is_workbook = path.suffix.lower() in _WORKBOOKS
        grids = _worksheets(path) if is_workbook else _separated(path)
        sheets = [sheet for grid in grids if (sheet := _below_header(path, grid, required, aliases or {}))]
    except OSError as error:
        raise RetinodeError(f"{path} cannot be read: {error.strerror or error}.") from error
    except (CalamineError, csv.Error) as error:
        raise RetinodeError(f"{path} cannot be read as a table: {error}.") from error
    if not sheets:
        raise RetinodeError(f"{path} has no header row with the columns {', '.join(required)}.")
    if is_workbook and len(sheets) > 1:
        raise RetinodeError(f"{path} has {len(sheets)} worksheets with these columns. Keep only one.")
    sheet = max(sheets, key=lambda each: len(each.columns))
    if not sheet.rows:
        raise RetinodeError(f"{path} has no rows below its header.")
    return sheet


def column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def as_plain_text(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_sheet` drops."""
    return re.sub(r"^(?=[=+\-@\t\r])", "'", cell)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for row in (columns, *rows):
            writer.writerow(as_plain_text(cell) if isinstance(cell, str) else cell for cell in row)


def _worksheets(path: Path) -> Iterator[Grid]:
    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
            rows = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:  # such as one family ID beside its members
                    row[left : left + 1] = rows[top][left : left + 1]
            yield [(number, [_clean(str(cell)) for cell in row]) for number, row in enumerate(rows, 1)]


def _separated(path: Path) -> Iterator[Grid]:
    """The file as each separator that it holds would split it."""
    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise RetinodeError(f"{path} is not text. Save it as CSV UTF-8, or as an Excel workbook.")
    content = str(text)
    for separator in [each for each in ",;\t|" if each in content] or ",":
        rows = csv.reader(io.StringIO(content, newline=""), delimiter=separator, skipinitialspace=True)
        yield [(number, [_clean(cell) for cell in row]) for number, row in enumerate(rows, 1)]


def _clean(cell: str) -> str:
    text = re.sub(r"^'(?=[=+\-@\d])|[\ufeff\u200b]", "", cell.strip())
    text = re.sub(r'^="(.*)"$', r"\1", text)  # how exports keep leading zeros
    text = re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)  # a whole number that passed through a float
    return "" if text.casefold() in _BLANKS else text


def _below_header(path: Path, grid: Grid, required: Sequence[str], aliases: Aliases) -> Sheet | None:
    filled = [(number, cells) for number, cells in grid if any(cells)]
    for index, (number, header) in enumerate(filled[:_TITLE_ROWS]):
        names = _names(header, aliases)
        if set(required) <= set(names):
            sheet = Sheet(path, tuple(dict.fromkeys(filter(None, names))))
            for name in (name for name in sheet.columns if names.count(name) > 1):
                sheet.complain(number, f"Two columns mean {name}. Keep one.")
            for number, cells in filled[index + 1 :]:
                if any(cells[len(names) :]):
                    sheet.complain(number, "It has more cells than the header. Quote text with separators.")
                elif cells != header:
                    sheet.rows.append(Row(number, {n: c for n, c in zip(names, cells, strict=False) if n}))
            return sheet
    return None


def _names(header: Sequence[str], aliases: Aliases) -> list[str]:
    names = [column_name(unicodedata.normalize("NFC", cell)) for cell in header]
    for name, others in aliases.items():
        spellings = [name, name.replace("_", ""), *others]
        if found := next((spelling for spelling in spellings if spelling in names), None):
            names = [name if each == found else each for each in names]
    return names


def _readings(text: str) -> dict[str, date]:
    """What a date could mean, by whether the day or the month is taken to come first."""
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return {"either": _EXCEL_DAY_ZERO + timedelta(days=int(text[:5]))}
    numbers = re.match(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b", text)
    if numbers is None:
        return {"either": day} if (day := _whole_date(text)) else {}
    first, separator, second, year = numbers.groups()
    orders = {"day": f"{first} {second} {year}", "month": f"{second} {first} {year}"}
    readings = {}
    for order in ["day"] if separator == "." else orders:
        try:
            parsed = datetime.strptime(orders[order], "%d %m %Y" if len(year) == 4 else "%d %m %y")  # noqa: DTZ007
        except ValueError:
            continue
        readings[order] = parsed.date()
    return readings


def _whole_date(text: str) -> date | None:
    """dateutil fills in what is missing, so a whole date is one that no default changes."""
    try:
        days = {parser.parse(text, default=datetime(2000 + n, n, n), ignoretz=True).date() for n in (1, 2)}  # noqa: DTZ001
    except (ValueError, OverflowError):
        return None
    return days.pop() if len(days) == 1 else None
