"""What can be done to a study. Each form names the revision that its page showed."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from retinode.console.browser import Admin, Reviewer
from retinode.console.confirmed import read_gene
from retinode.console.fields import Number, Shown, Typed
from retinode.errors import RetinodeError
from retinode.service.grounds import Grounds
from retinode.service.overview import study_history

router = APIRouter(prefix="/studies/{study}")


@router.post("/release")
def release(visitor: Reviewer, study: Number, revision: Shown) -> Response:
    return visitor.act(f"/studies/{study}", lambda: visitor.desk.release(str(study), revision))


@router.post("/reject")
def reject(
    visitor: Reviewer, study: Number, revision: Shown, grounds: Annotated[Grounds, Form()]
) -> Response:
    return visitor.act(f"/studies/{study}", lambda: visitor.desk.reject(str(study), revision, grounds))


@router.post("/retract")
def retract(visitor: Reviewer, study: Number, revision: Shown) -> Response:
    def unless_revised() -> str:
        if any(each.number > revision for each in study_history(visitor.store, str(study)).revisions):
            raise RetinodeError("The study has a newer report. Read that before you retract it.")
        return visitor.desk.retract(str(study))

    return visitor.act(f"/studies/{study}", unless_revised)


@router.post("/confirm")
def confirm(visitor: Reviewer, study: Number, revision: Shown, gene: Typed = "") -> Response:
    return visitor.act(
        f"/studies/{study}", lambda: visitor.desk.confirm(str(study), read_gene(gene), revision)
    )


@router.post("/unconfirm")
def unconfirm(visitor: Reviewer, study: Number) -> Response:
    return visitor.act(f"/studies/{study}", lambda: visitor.desk.unconfirm(str(study)))


@router.post("/resend")
def resend(visitor: Admin, study: Number, revision: Shown, destination: Typed) -> Response:
    return visitor.act(f"/studies/{study}", lambda: visitor.desk.resend(str(study), destination, revision))


@router.post("/rerun")
def rerun(visitor: Admin, study: Number) -> Response:
    return visitor.act(f"/studies/{study}", lambda: visitor.desk.rerun(str(study)))


@router.post("/settle")
def settle(visitor: Admin, study: Number, destination: Typed, done: Annotated[bool, Form()]) -> Response:
    return visitor.act(
        f"/studies/{study}", lambda: visitor.desk.settle(str(study), destination, is_done=done)
    )


@router.post("/set-aside")
def set_aside(visitor: Admin, study: Number, keep_patient: Typed = "") -> Response:
    return visitor.act(f"/studies/{study}", lambda: visitor.desk.set_aside(str(study), keep_patient or None))
