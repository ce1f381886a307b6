"""The node as a whole: its status, its model card, and its accuracy on confirmed results."""

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from markdown_it import MarkdownIt
from markupsafe import Markup

from retinode.bundle import Bundle
from retinode.console.accuracy import CAUTION, shares
from retinode.console.browser import Admin, Viewer
from retinode.console.confirmed import zipped_cohort
from retinode.errors import RetinodeError
from retinode.service.confirmations import tallies
from retinode.service.overview import last_model
from retinode.service.status import node_status
from retinode.training.evaluation.card import card_text

_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink"])  # that preset allows no HTML

router = APIRouter()


@router.get("/status")
def status(visitor: Viewer) -> Response:
    settings, manifest, fault = visitor.settings, None, None
    try:
        manifest = Bundle.open(settings.bundle).manifest
    except RetinodeError as error:  # a console's machine may lack the bundle
        fault = str(error)
    found = node_status(visitor.store, settings)
    return visitor.page(
        "status.html",
        node=found,
        model=last_model(visitor.store),
        settings=settings,
        manifest=manifest,
        bundle_fault=fault,
    )


@router.get("/status/model")
def model_card(visitor: Viewer) -> Response:
    card = card_text(Bundle.open(visitor.settings.bundle).manifest)
    return visitor.page("model_card.html", card=Markup(_MARKDOWN.render(card)))


@router.get("/accuracy")
def accuracy(visitor: Viewer) -> Response:
    bundles = [(tally, shares(tally)) for tally in tallies(visitor.store)]
    return visitor.page("accuracy.html", bundles=bundles, caution=CAUTION)


@router.post("/accuracy/cohort")
def export_cohort(visitor: Admin) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="confirmed-cohort.zip"'}
    return StreamingResponse(
        zipped_cohort(visitor.desk.cohort()), media_type="application/zip", headers=headers
    )
