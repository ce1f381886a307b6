"""The Studies Service of DICOMweb (PS3.18 chapter 10): QIDO-RS, WADO-RS and STOW-RS."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from email.message import Message
from http import HTTPStatus
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO
from urllib.parse import quote, urlencode
from uuid import uuid4

from pydicom import Dataset
from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.dicom import check_stored
from retinode.peers.http import Answer, HttpPeer
from retinode.peers.matches import Matches

DICOM_JSON = {"Accept": "application/dicom+json"}
DICOM_PARTS = 'multipart/related; type="application/dicom"'
NEEDS_ENCODING = re.compile(r"[^\w.~*?-]+", re.ASCII)
PAGE_SIZE = 1000
PROCESSING_FAILURE = 0x0110


def _data_sets(answer: Answer) -> list[Dataset] | None:
    """None unless the answer is DICOM JSON."""
    try:
        content = json.loads(answer.body)
        return [Dataset.from_json(item) for item in (content if isinstance(content, list) else [content])]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return None


def search_page(peer: HttpPeer, path: str, parameters: Mapping[str, object]) -> list[Dataset]:
    query = urlencode(parameters, safe="*?,", quote_via=quote)
    answer = peer.request("GET", f"{path}?{query}", headers=DICOM_JSON)
    if not answer.succeeded:
        raise peer.refusal(answer, "QIDO-RS")
    if (page := [] if answer.status == HTTPStatus.NO_CONTENT else _data_sets(answer)) is None:
        raise HoldError(f"{peer.name} answered QIDO-RS with no DICOM JSON. Check its url.")
    return page


def _decodes_queries(peer: HttpPeer) -> bool:
    """Some builds of Orthanc take percent-encoding literally, so match nothing. They refuse this limit."""
    answer = peer.request("GET", "studies?StudyInstanceUID=2.999&limit=%31", headers=DICOM_JSON)
    return answer.status != HTTPStatus.BAD_REQUEST


def search(peer: HttpPeer, level: str, keys: Mapping[str, str]) -> Matches:
    """Pages are read until one has nothing new, since a short page may only be the server's limit.

    It may give more than matches the keys.
    """
    matching = {keyword: value for keyword, value in keys.items() if value}
    if any(map(NEEDS_ENCODING.search, matching.values())) and not _decodes_queries(peer):
        matching = {keyword: NEEDS_ENCODING.sub("*", value) for keyword, value in matching.items()}
    parameters = {"includefield": ",".join(keyword for keyword in keys if keyword not in matching)}
    path, unique_key = "studies", "StudyInstanceUID"
    if level == "SERIES":
        path, unique_key = (
            f"{_path({'StudyInstanceUID': matching.pop(unique_key)})}/series",
            "SeriesInstanceUID",
        )
    found: dict[str, Dataset] = {}
    offset = 0
    while True:
        page = search_page(peer, path, {**matching, **parameters, "limit": PAGE_SIZE, "offset": offset})
        matches = {str(match.get(unique_key)): match for match in page}
        if matches.keys() <= found.keys():
            return Matches(list(found.values()), is_cut_short=False)
        found |= matches
        offset += len(page)


def _path(keys: Mapping[str, str]) -> str:
    resources = {"studies": keys["StudyInstanceUID"], "series": keys.get("SeriesInstanceUID")}
    return "/".join(f"{resource}/{quote(uid, safe='')}" for resource, uid in resources.items() if uid)


def retrieve(peer: HttpPeer, keys: Mapping[str, str], folder: Path) -> Iterator[Path]:
    """The instances of a study or series, in the syntax that they are stored in."""
    with peer.stream("GET", _path(keys), headers={"Accept": f"{DICOM_PARTS}; transfer-syntax=*"}) as stream:
        if stream.status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise HoldError(f"{peer.name} has nothing of the study to send.")
        if not stream.succeeded:
            raise peer.refusal(stream, "WADO-RS")
        if stream.status == HTTPStatus.PARTIAL_CONTENT:
            raise PassingFaultError(f"{peer.name} failed to send some instances by WADO-RS.")
        head = Message()
        head["Content-Type"] = stream.headers.get("Content-Type", "")
        if not (boundary := head.get_boundary()):
            raise HoldError(f"{peer.name} answered WADO-RS with no DICOM files. Check its url.")
        try:
            yield from _write_parts(stream.chunks, boundary, folder)
        except (MultipartParseError, EOFError):
            raise PassingFaultError(f"{peer.name} did not finish answering WADO-RS.") from None


def _write_parts(chunks: Iterable[bytes], boundary: str, folder: Path) -> Iterator[Path]:
    """Each part as a file, once it is whole. Those not handed over are removed."""
    files: list[IO[bytes]] = []
    ends: list[bool] = []

    def begin() -> None:
        files.append(opened.enter_context(NamedTemporaryFile(dir=folder, suffix=".dcm", delete=False)))  # noqa: SIM115

    def write(content: bytes, start: int, end: int) -> None:
        files[-1].write(content[start:end])

    parser = MultipartParser(
        boundary,
        {
            "on_headers_finished": begin,
            "on_part_data": write,
            "on_part_end": lambda: files[-1].close(),
            "on_end": lambda: ends.append(True),
        },
    )
    try:
        with ExitStack() as opened:
            for chunk in chunks:
                parser.write(chunk)
                while files and files[0].closed:
                    yield Path(files.pop(0).name)
    finally:
        for file in files:
            Path(file.name).unlink()
    if not ends:
        raise EOFError


def store(peer: HttpPeer, instance: Dataset, file: bytes) -> None:
    """Return once the server lists the instance as stored. `file` is the instance, encoded."""
    kind, boundary = instance.SOPClassUID.name, uuid4().hex
    body = b"--%b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--%b--\r\n" % (
        boundary.encode(),
        file,
        boundary.encode(),
    )
    answer = peer.request("POST", "studies", body, f"{DICOM_PARTS}; boundary={boundary}", DICOM_JSON)
    receipt, *_ = _data_sets(answer) or [Dataset()]
    failures = [*receipt.get("FailedSOPSequence", ()), *receipt.get("OtherFailuresSequence", ())]
    for failure in failures:
        check_stored(failure.get("FailureReason") or PROCESSING_FAILURE, instance)
    if not (failures or answer.succeeded):
        raise peer.refusal(answer, kind)
    listed = [*failures, *receipt.get("ReferencedSOPSequence", ())]
    if all(item.get("ReferencedSOPInstanceUID") != instance.SOPInstanceUID for item in listed):
        raise HoldError(f"Its answer to {kind} does not list it as stored. Check its url.")
