"""Where reports go."""

from typing import Annotated

from pydantic import Field

from retinode.settings.ehr import FhirDestination
from retinode.settings.pacs import PacsDestination

Destination = Annotated[PacsDestination | FhirDestination, Field(discriminator="kind")]
