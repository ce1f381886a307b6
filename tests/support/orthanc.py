"""A real Orthanc as the PACS."""

import json
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import httpx
from pydicom import dcmread

from retinode.settings.pacs import DicomDestination, DicomWebDestination
from tests.support.outside import eventually, free_port, missing, require_tool

DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
FORWARD_EVERYTHING = """
function OnStoredInstance(instanceId, tags, metadata, origin)
  SendToModality(instanceId, 'forward')
end
"""


@dataclass(frozen=True)
class Orthanc:
    destination: DicomDestination
    http: httpx.Client

    @property
    def web_destination(self):
        url = str(self.http.base_url.join("/dicom-web"))
        return DicomWebDestination(name=self.destination.name, kind="dicomweb", url=url)

    def get(self, path):
        return self.http.get(path).raise_for_status()

    def upload(self, file):
        """Store a DICOM file, given as a path or as bytes."""
        content = file if isinstance(file, bytes) else Path(file).read_bytes()
        self.http.post("/instances", content=content).raise_for_status()

    def files(self, **tags):
        """The stored files whose tags match, as in files(Modality="SR")."""
        found = self.http.post("/tools/find", json={"Level": "Instance", "Query": tags}).raise_for_status()
        return [self.get(f"/instances/{instance}/file").content for instance in found.json()]

    def instances(self, **tags):
        return [dcmread(BytesIO(file)) for file in self.files(**tags)]


@contextmanager
def orthanc(folder, *, forward_to=None, dicomweb=False, dicom_port=None, node_port=104, **settings):
    """Orthanc, called PACS, with its data in `folder`.

    `forward_to` is an (AE title, port) on loopback that gets every stored instance, reports included.
    `node_port` is where it sends C-MOVE's instances and Storage Commitment's answers.
    `settings` are further keys of Orthanc's configuration.
    """
    program = require_tool("Orthanc")
    if dicomweb and not DICOMWEB_PLUGIN.exists():
        missing("Orthanc's DICOMweb plugin (see .ci/install-tools)")
    folder.mkdir(parents=True, exist_ok=True)
    destination = DicomDestination(
        name="pacs", kind="dicom", host="127.0.0.1", port=dicom_port or free_port(), ae_title="PACS"
    )
    configuration = {
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "SyncStorageArea": False,
        "HttpPort": free_port(),
        "HttpThreadsCount": 4,
        "DicomAet": destination.ae_title,
        "DicomPort": destination.port,
        "DicomCheckCalledAet": True,
        # Orthanc binds every interface, so it is told to serve only known callers on loopback.
        "RemoteAccessAllowed": False,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "DicomCheckModalityHost": True,
        "DicomModalities": {
            title: [title, "127.0.0.1", node_port] for title in ("RETINODE", "RETINODE_PRIOR", "STORESCU")
        },
        "Plugins": [str(DICOMWEB_PLUGIN)] if dicomweb else [],
    }
    if forward_to:
        title, port = forward_to
        configuration["DicomModalities"].pop(title, None)
        configuration["DicomModalities"]["forward"] = [title, "127.0.0.1", port]
        (folder / "forward.lua").write_text(FORWARD_EVERYTHING)
        configuration["LuaScripts"] = [str(folder / "forward.lua")]
    configuration |= settings
    (folder / "orthanc.json").write_text(json.dumps(configuration))
    log = folder / "orthanc.log"
    url = f"http://127.0.0.1:{configuration['HttpPort']}"

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return http.get("/system").is_success

    with (
        log.open("w") as output,
        subprocess.Popen([program, folder / "orthanc.json"], stdout=output, stderr=output) as process,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        try:
            eventually(is_up)
            yield Orthanc(destination, http)
        finally:
            process.kill()  # a clean stop takes seconds, and its data is thrown away
