"""Kinds of value in the console's addresses and forms."""

from typing import Annotated

from fastapi import Form, Path

from retinode.service.actions import LARGEST_ID

Number = Annotated[int, Path(ge=1, le=LARGEST_ID)]
Typed = Annotated[str, Form()]
Shown = Annotated[int, Form(ge=0, le=LARGEST_ID)]  # the revision that the form's page showed
