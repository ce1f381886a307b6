from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from pydantic import ValidationError
from sqlalchemy import delete, select, update

from retinode.console.app import create_app
from retinode.errors import RetinodeError
from retinode.service import accounts, audit, logins
from retinode.service.audit import Actor
from retinode.settings.console import ConsoleSettings
from retinode.store.console_tables import Access, AccountRow, AttemptRow, LoginRow
from retinode.store.tables import now
from tests.support.console import PASSWORD, open_console, text_of
from tests.support.instances import changed

OPEN = {
    *("GET /healthz", "GET /readyz", "GET /metrics", "GET /static/{name}"),
    *("GET /login", "POST /login", "GET /idle"),
}
LEAST_ROLES = {
    Access.VIEWER: {
        *("GET /", "POST /search", "GET /status", "GET /status/model", "GET /accuracy"),
        *("GET /password", "POST /password", "POST /logout"),
        *("GET /studies/{study}", "GET /studies/{study}/revisions/{number}"),
        "GET /studies/{study}/revisions/{number}/files/{name}",
        "GET /studies/{study}/revisions/{number}/positions/{eye}",
    },
    Access.REVIEWER: {
        f"POST /studies/{{study}}/{action}"
        for action in ("release", "reject", "retract", "confirm", "unconfirm")
    },
    Access.ADMIN: {
        *(f"POST /studies/{{study}}/{action}" for action in ("resend", "rerun", "settle", "set-aside")),
        *("GET /audit", "GET /accounts", "POST /accuracy/cohort"),
        *(f"POST /accounts/{action}" for action in ("add", "change", "remove")),
    },
}
FORM = {"revision": 1, "grounds": "quality", "gene": "ABCA4", "destination": "pacs", "done": "true"}
FORM |= {"name": "another", "role": "admin", "password": PASSWORD}
SECRETS = {"PatientName": "Secretname^Given", "PatientID": "PHANTOM-0", "AccessionNumber": "SECRET77"}


def request(client, route, **form):
    method, path = route.split()
    path = path.format(
        study=1, number=1, eye="R", name="console.css" if "static" in path else "findings.json"
    )
    return client.request(
        method, path, data=FORM | form if method == "POST" else None, follow_redirects=False
    )


def csrf_of(client, page="/password"):
    return client.get(page).text.split('name="csrf" value="')[1].split('"')[0]


def state(console):
    return console.site.study(1), accounts.list_accounts(console.store)


def test_every_route_is_closed_to_those_below_its_role_and_to_forms_from_elsewhere(console, image):
    paths = create_app(console.site.settings, console.store).openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert routes == OPEN.union(*LEAST_ROLES.values())
    console.site.work(changed(image, **SECRETS))
    before = state(console)

    stranger = console.client()
    token = csrf_of(stranger, "/login")
    for route in routes:
        answer = request(stranger, route, csrf=token)
        if route not in OPEN:
            assert (answer.status_code, answer.headers["location"][:6]) == (303, "/login"), route
        shown = f"{answer.headers} {answer.text}"
        assert not any(value.split("^")[0] in shown for value in (*SECRETS.values(), "ABCA4")), route

    for role in Access:
        client = console.client(role)
        token = csrf_of(client)
        for least, guarded in LEAST_ROLES.items():
            for route in guarded:
                if not role.includes(least):
                    assert request(client, route, csrf=token).status_code == 403, (role, route)
                elif route.startswith("POST"):
                    assert request(client, route, csrf=csrf_of(stranger, "/login")).status_code == 403, route
                else:
                    answer = request(client, route)
                    assert (answer.status_code, answer.headers["cache-control"]) == (200, "no-store"), route
                    assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert state(console) == before


def test_a_name_that_does_not_exist_fails_and_locks_like_one_that_does(console):
    client = console.client()
    answers = {
        name: [client.log_in(name, "wrong") for _ in range(logins.MOST_ATTEMPTS + 1)]
        for name in ("admin", "nobody")
    }
    known, unknown = ([(each.status_code, each.text) for each in tries] for tries in answers.values())
    assert known == unknown
    assert [status for status, _ in known] == [403] * logins.MOST_ATTEMPTS + [429]
    assert client.log_in("ADMIN ").status_code == 429
    assert "nobody" not in str(audit.trail(console.store))
    with console.store.writing() as session:
        session.execute(update(AttemptRow).values(at=now() - timedelta(minutes=logins.LOCK_MINUTES + 1)))
    assert client.log_in("admin").url.path == "/"


def test_guesses_at_once_do_not_pass_the_limit(console):
    def guess(_):
        with pytest.raises(RetinodeError) as refusal:
            logins.log_in(console.store, "admin", "wrong", "test")
        return str(refusal.value)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(guess, range(16))).count(logins.WRONG) <= logins.MOST_ATTEMPTS


@pytest.mark.parametrize("ending", ["idle", "old", "logout", "password", "removal"])
def test_a_session_ends(console, ending):
    client, actor = console.client("viewer"), Actor.at_terminal()
    cookies = dict(client.cookies)
    ages = {"idle": {"last_seen_at": timedelta(minutes=16)}, "old": {"started_at": timedelta(hours=13)}}
    if ending in ages:
        with console.store.writing() as session:
            session.execute(update(LoginRow).values({key: now() - age for key, age in ages[ending].items()}))
    elif ending == "logout":
        client.submit("/logout")
    elif ending == "password":
        accounts.set_password(console.store, actor, "viewer", "another set of words")
    else:
        accounts.remove(console.store, actor, "viewer")
    client.cookies = cookies
    assert client.get("/").url.path == "/login"


def test_logging_in_replaces_the_cookie_and_stays_on_this_site(console):
    client = console.client()
    client.get("/login")
    [before] = client.cookies.values()
    answer = client.log_in("viewer", next="//127.0.0.1:1/")
    [after] = client.cookies.values()
    assert (answer.history[0].headers["location"], after != before) == ("/", True)
    assert "HttpOnly" in answer.history[0].headers["set-cookie"]
    with console.store.reading() as session:
        assert after not in session.scalars(select(LoginRow.token_hash)).all()
    assert client.log_in("viewer", next="/status").url.path == "/status"


def test_another_host_name_origin_or_a_huge_form_is_refused(console):
    client = console.client("admin")
    assert client.get("/", headers={"Host": "rebound.example"}).status_code == 421
    assert client.get("/healthz", headers={"Host": "rebound.example"}).status_code == 200
    form = {"csrf": csrf_of(client)}
    assert client.post("/search", data=form, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert client.post("/search", data=form | {"search": "x" * 20_000}).status_code == 413
    for path, status in [("/studies/9", 404), ("/studies/" + "9" * 30, 400), ("/?view=%C3%A9", 200)]:
        assert client.get(path).status_code == status


def test_plain_http_leaves_loopback_only_behind_a_declared_proxy(tmp_path, models, image):
    for refused in (
        {"host": "0.0.0.0"},
        {"tls_proxy": "http://a.example"},
        {"tls_proxy": "https://a.example/b"},
    ):
        with pytest.raises(ValidationError):
            ConsoleSettings(**refused)
    with open_console(tmp_path, models, image, tls_proxy="https://Retinode.example/") as console:
        answer = console.client().get("/login", headers={"Host": "retinode.example"})
    assert answer.headers["set-cookie"].startswith("__Host-")
    assert "Secure" in answer.headers["set-cookie"]


def test_without_accounts_the_console_says_how_to_make_one(console):
    with console.store.writing() as session:
        session.execute(delete(AccountRow))
    assert "retinode accounts add" in text_of(console.client().get("/"))


def test_an_admin_manages_accounts_and_anyone_their_own_password(console):
    admin = console.client("admin")
    assert "12 to 256" in text_of(admin.submit("/accounts/add", name="new", role="viewer", password="short"))
    admin.submit("/accounts/add", name="New", role="viewer", password=PASSWORD)
    assert "Another admin" in text_of(admin.submit("/accounts/remove", name="ADMIN"))
    new = console.client("new")
    assert new.get("/audit").status_code == 403
    admin.submit("/accounts/change", name="new", role="admin")
    assert new.get("/audit").status_code == 200
    change = {"password": "some other words", "again": "some other words"}
    assert new.submit("/password", current="wrong", **change).status_code == 400
    assert "It is changed" in text_of(new.submit("/password", current=PASSWORD, **change))
    assert console.client().log_in("new").status_code == 403
