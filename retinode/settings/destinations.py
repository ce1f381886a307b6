"""Where reports go."""

from typing import Annotated

from pydantic import Field

from retinode.settings.ehr import FhirDestination, FhirDocumentDestination, Hl7Destination
from retinode.settings.folder import FolderDestination
from retinode.settings.pacs import PacsDestination

Destination = Annotated[
    PacsDestination | FhirDestination | FhirDocumentDestination | Hl7Destination | FolderDestination,
    Field(discriminator="kind"),
]
