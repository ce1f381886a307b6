"""The console on a loopback port, before a node whose jobs are run by hand."""

import html
import re
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
from argon2 import PasswordHasher
from pydicom.uid import generate_uid

from retinode.console.serving import answering
from retinode.service.roles import Role
from retinode.store.console_tables import Access, AccountRow
from tests.support.instances import changed
from tests.support.outside import free_port
from tests.support.site import open_site

PASSWORD = "four plain words together"
_CHEAP_HASH = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(PASSWORD)


class Client(httpx.Client):
    """Sends the forms' token, as a browser does."""

    def submit(self, path, *, page="/password", **form):
        token = re.search('name="csrf" value="(.*?)"', self.get(page).text)[1]
        return self.post(path, data={"csrf": token, **form})

    def log_in(self, name, password=PASSWORD, **form):
        return self.submit("/login", page="/login", name=name, password=password, **form)


def text_of(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def study_of(image, **attributes):
    return changed(image, StudyInstanceUID=generate_uid(), SOPInstanceUID=generate_uid(), **attributes)


@contextmanager
def open_console(folder, models, image, **console):
    """It has an account named for each role."""
    console = {"port": free_port(), **console}
    with ExitStack() as stack:
        site = stack.enter_context(
            open_site(SimpleNamespace(clinical=models), image, data_dir=folder, console=console)
        )
        with site.store.writing() as session:
            session.add_all(AccountRow(name=role, role=role, password_hash=_CHEAP_HASH) for role in Access)
        stack.enter_context(answering(site.settings, site.store, [Role.CONSOLE]))
        url = f"http://127.0.0.1:{console['port']}"

        def client(name=None):
            made = Client(base_url=url, follow_redirects=True, trust_env=False, verify=False, timeout=60)
            stack.enter_context(made)
            if name:
                assert made.log_in(name).url.path == "/"
            return made

        yield SimpleNamespace(site=site, store=site.store, url=url, client=client)
