"""The routing rule in config/orthanc, as Orthanc runs it."""

import json
import re
from io import BytesIO

from pydicom import uid
from pynetdicom import evt

from retinode.reporting.report import MANUFACTURER
from tests.support.instances import instance
from tests.support.orthanc import orthanc
from tests.support.outside import ROOT, eventually
from tests.support.scripted_dicom import scripted_dicom

FOLDER = ROOT / "config" / "orthanc"
OP = uid.OphthalmicPhotography8BitImageStorage


def scan(**attributes):
    maker = {"Manufacturer": "Heidelberg Engineering", "ManufacturerModelName": "SPECTRALIS"}
    return instance(**{"SOPClassUID": OP, "Modality": "OP"} | maker | attributes)


def test_each_spectralis_scan_is_sent_once_and_nothing_else_is(tmp_path):
    first, later_visit = scan(), scan()
    same_study = {"StudyInstanceUID": first.StudyInstanceUID}
    late = scan(Modality="OPT", **same_study)
    others = [
        scan(Manufacturer="Other"),
        scan(ManufacturerModelName="Anterion"),
        scan(Modality="DOC", **same_study),
    ]
    report = scan(Manufacturer=MANUFACTURER, ManufacturerModelName=MANUFACTURER, Modality="SR", **same_study)
    taken, statuses = [], [0xA700]  # the node cannot take the first scan at first

    def on_store(event):
        if statuses:
            return statuses.pop()
        taken.append((event.assoc.requestor.primitive.called_ae_title, event.dataset.SOPInstanceUID))
        return 0

    def upload(*datasets):
        for dataset in datasets:
            dataset.save_as(file := BytesIO(), enforce_file_format=True)
            pacs.upload(file.getvalue())

    shipped = json.loads(re.sub(r"(?m)^ *//.*", "", (FOLDER / "orthanc.json").read_text()))
    scripts = [str(FOLDER / path.rpartition("/")[2]) for path in shipped["LuaScripts"]]
    with scripted_dicom([OP], {evt.EVT_C_STORE: on_store}) as node:
        shipped["DicomModalities"]["retinode"][2] = node.port
        with orthanc(tmp_path, **shipped | {"LuaScripts": scripts, "StableAge": 1}) as pacs:
            upload(first)
            eventually(lambda: not statuses)
            upload(*others[:2])
            eventually(lambda: taken)
            upload(others[2], report, first, late)
            eventually(lambda: len(taken) > 1)
            upload(later_visit)
            eventually(lambda: len(taken) > 2)
    assert taken == [("RETINODE", each.SOPInstanceUID) for each in (first, late, later_visit)]
