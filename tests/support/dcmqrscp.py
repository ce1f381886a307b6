"""DCMTK's archive as a second PACS, for C-FIND, C-MOVE and C-GET."""

import socket
import subprocess
from contextlib import contextmanager

from retinode.settings.pacs import DicomDestination
from tests.support.outside import eventually, free_port, require_tool

CONFIGURATION = """
NetworkTCPPort = {port}
MaxPDUSize = 131072
MaxAssociations = 16
HostTable BEGIN
node = (RETINODE, 127.0.0.1, {move_port})
retrieval = ({move_title}, 127.0.0.1, {move_port})
HostTable END
VendorTable BEGIN
VendorTable END
AETable BEGIN
PACS {folder} RW (500, 1024mb) ANY
AETable END
"""


@contextmanager
def serving(command, port, log):
    """A DCMTK server, from when it takes connections."""

    def is_up():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            eventually(is_up)
            yield
        finally:
            process.kill()


@contextmanager
def dcmqrscp(folder, files, *, move_to=("RETINODE_PRIOR", 104)):
    """The destination, called PACS, of an archive with these files. `move_to` is an (AE title, port)."""
    folder.mkdir(parents=True, exist_ok=True)
    port, (move_title, move_port) = free_port(), move_to
    configuration = folder / "dcmqrscp.cfg"
    configuration.write_text(
        CONFIGURATION.format(port=port, move_title=move_title, move_port=move_port, folder=folder)
    )
    subprocess.run([require_tool("dcmqridx"), folder, *files], check=True, capture_output=True)
    with serving([require_tool("dcmqrscp"), "-c", configuration], port, folder / "dcmqrscp.log"):
        yield DicomDestination(name="pacs", kind="dicom", host="127.0.0.1", port=port, ae_title="PACS")
