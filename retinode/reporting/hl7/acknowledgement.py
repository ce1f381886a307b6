"""Reading an ACK, in original or enhanced mode (v2.5.1 2.9). Its free text may name the patient."""

import re
from dataclasses import dataclass

CODES = {  # table 0008
    "AA": "accepted",
    "AE": "application error",
    "AR": "rejected",
    "CA": "accepted",
    "CE": "commit error",
    "CR": "rejected",
}
ERRORS = {  # table 0357
    "100": "segment sequence error",
    "101": "required field missing",
    "102": "data type error",
    "103": "table value not found",
    "200": "unsupported message type",
    "201": "unsupported event code",
    "202": "unsupported processing ID",
    "203": "unsupported version",
    "204": "unknown key identifier",
    "205": "duplicate key identifier",
    "206": "record locked",
    "207": "internal error",
}


@dataclass(frozen=True)
class Acknowledgement:
    code: str
    control_id: str
    errors: frozenset[str]

    @property
    def accepts(self) -> bool:
        return self.code in ("AA", "CA")

    @property
    def may_pass(self) -> bool:
        """The refusal is about the receiver's state, not the message. Receivers use AE 207 for anything."""
        passing = {"206"} if self.code == "AE" else {"206", "207"}
        return self.errors <= passing and (bool(self.errors) or self.code == "CE")

    def __str__(self) -> str:
        meanings = [CODES[self.code], *(f"{error} {ERRORS[error]}" for error in sorted(self.errors))]
        return f"{self.code} ({'; '.join(meanings)})"


def read_acknowledgement(content: bytes) -> Acknowledgement | None:
    text = content.decode("latin-1").lstrip()  # all that is read of it is ASCII
    if not re.match(r"MSH\W{5}", text):
        return None
    field, component, subcomponent = text[3], text[4], text[7]
    segments = [[*line.split(field), "", "", ""] for line in re.split(r"[\r\n]+", text)]
    answer = next((each for each in segments if each[0] == "MSA"), None)
    if not answer or answer[1] not in CODES:
        return None
    errors = set()
    for fields in (each for each in segments if each[0] == "ERR"):
        before_2_5 = [*fields[1].split(component), "", "", ""][3].split(subcomponent)[0]
        errors.add(fields[3].split(component)[0] or before_2_5)
    return Acknowledgement(answer[1], answer[2], frozenset(errors & ERRORS.keys()))
