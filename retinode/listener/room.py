"""Images are turned away before the disk is full, so that those already taken can still be reported."""

import shutil
from pathlib import Path

from retinode.errors import PassingFaultError
from retinode.settings.listener import ListenerSettings


def require_room(folder: Path, options: ListenerSettings) -> None:
    if shutil.disk_usage(folder).free < options.disk_reserve_gb * 1e9:
        raise PassingFaultError("The node's disk has less than disk_reserve_gb free.")
