"""TLS in both directions against DCMTK, and the list of addresses."""

import socket
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pydantic import ValidationError
from pydicom import dcmread
from sqlalchemy import select

from retinode.errors import HoldError, PassingFaultError
from retinode.peers import dicom
from retinode.reporting.delivery import probe
from retinode.settings.listener import ListenerSettings
from retinode.settings.tls import TlsSettings
from retinode.store.tables import InstanceRow
from tests.support.certificates import authority, dcmtk_options
from tests.support.dcmqrscp import serving
from tests.support.instances import instance
from tests.support.listening import started
from tests.support.outside import free_port, require_tool
from tests.support.running_node import storescu
from tests.support.scripted_dicom import at


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    hospital, other = (authority(tmp_path_factory.mktemp(name)) for name in ("hospital", "other"))
    return SimpleNamespace(
        node=hospital.issue("node"),
        pacs=hospital.issue("pacs"),
        misnamed=hospital.issue("misnamed", "DNS:elsewhere.example"),
        stranger=other.issue("stranger").model_copy(update={"ca_file": hospital.certificate}),
        anonymous=TlsSettings(ca_file=hospital.certificate),
    )


@pytest.fixture(scope="module")
def listener(tmp_path_factory, tls):
    options = {"tls": tls.node, "allowed_callers": ["STORESCU", "ECHOSCU"], "idle_timeout_seconds": 600}
    with started(tmp_path_factory.mktemp("listener"), **options) as listener:
        yield listener


def echoes(listener, *options):
    command = [require_tool("echoscu"), "-ta", "20", "-aec", "RETINODE", "127.0.0.1", str(listener.port)]
    return subprocess.run([*command, *options], capture_output=True, check=False, timeout=30).returncode == 0


def storescp(folder, tls, port):
    command = [require_tool("storescp"), *dcmtk_options(tls), "-od", folder, str(port)]
    return serving(command, port, folder / "log")


def test_dcmtk_sends_an_image_over_tls(listener, tls, tmp_path):
    image = instance(1_000_000)
    image.save_as(tmp_path / "image", enforce_file_format=True)
    storescu(listener.port, [tmp_path / "image"], *dcmtk_options(tls.pacs))
    with listener.store.reading() as session:
        assert dcmread(listener.store.spool.root / session.scalars(select(InstanceRow.path)).one()) == image


def test_a_wrong_or_missing_certificate_plain_text_and_a_wrong_caller_are_refused(listener, tls):
    assert not echoes(listener, *dcmtk_options(tls.stranger))
    assert not echoes(listener, *dcmtk_options(tls.anonymous))
    assert not echoes(listener)
    assert not echoes(listener, *dcmtk_options(tls.pacs), "-aet", "STRANGER")
    assert echoes(listener, *dcmtk_options(tls.pacs))


def test_stalled_handshakes_keep_nobody_out(listener, tls):
    with ExitStack() as stalled:
        for _ in range(70):  # more than there may be associations
            peer = stalled.enter_context(socket.create_connection(("127.0.0.1", listener.port)))
            peer.sendall(b"\x16\x03\x01")
        assert echoes(listener, *dcmtk_options(tls.pacs))


def test_a_stalled_handshake_times_out(tmp_path, tls):
    with (
        started(tmp_path, tls=tls.node, idle_timeout_seconds=0.2) as listener,
        socket.create_connection(("127.0.0.1", listener.port), timeout=20) as peer,
    ):
        assert peer.recv(1) == b""


def test_the_node_sends_to_dcmtk_over_tls_only_when_each_trusts_the_other(tmp_path, tls):
    image, port = instance(1_000_000), free_port()
    with storescp(tmp_path, tls.pacs, port):
        probe(at(port, tls=tls.node))
        with dicom.associate(at(port, tls=tls.node), [image.SOPClassUID]) as association:
            dicom.store(association, image)
        for ours in (tls.stranger, tls.anonymous):
            with pytest.raises(PassingFaultError, match=r"trusts tls\.certificate_file"):
                probe(at(port, tls=ours))
        with pytest.raises(PassingFaultError, match="does not expect TLS"):
            probe(at(port))
    assert [dcmread(path) for path in tmp_path.glob("SC.*")] == [image]


@pytest.mark.parametrize(("theirs", "cause"), [("stranger", "issuer"), ("misnamed", "mismatch")])
def test_the_node_sends_nothing_to_a_pacs_with_a_wrong_certificate(tmp_path, tls, theirs, cause):
    destination = at(free_port(), tls=tls.node)
    with storescp(tmp_path, getattr(tls, theirs), destination.port):
        with (
            pytest.raises(PassingFaultError, match="TLS"),
            dicom.associate(destination, [dicom.VERIFICATION]),
        ):
            pass
        with pytest.raises(HoldError, match=f"not trusted: .*{cause}"):
            probe(destination)


@pytest.mark.parametrize(
    ("addresses", "is_let_in"),
    [(["127.0.0.1"], True), (["127.0.0.0/8"], True), (["192.0.2.0/24", "::1"], False)],
)
def test_only_listed_addresses_get_in(tmp_path, addresses, is_let_in):
    with started(tmp_path, allowed_addresses=addresses) as listener:
        assert echoes(listener) == is_let_in


def test_an_ipv4_caller_is_known_on_an_ipv6_socket():
    options = ListenerSettings(allowed_addresses=["192.0.2.0/24"])
    assert options.allows_address("::ffff:192.0.2.7")
    assert not options.allows_address("::ffff:198.51.100.7")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"allowed_addresses": ["pacs.example"]}, "give an IP address"),
        ({"allowed_addresses": ["192.0.2.7/2"]}, "from its first address"),
        ({"tls": {"certificate_file": "node.pem"}}, "ca_file"),
    ],
)
def test_a_setting_that_would_let_in_others_or_nobody_is_refused(options, advice):
    with pytest.raises(ValidationError, match=advice):
        ListenerSettings(**options)
