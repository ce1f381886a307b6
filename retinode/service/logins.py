"""Logging in, with a limit on failed attempts, and the sessions that follow."""

import secrets
from datetime import timedelta

from sqlalchemy import delete, func, select, update

from retinode.errors import RetinodeError
from retinode.service import audit
from retinode.service.accounts import Account, canonical, digest, is_password_of
from retinode.service.audit import Actor
from retinode.store.console_tables import AccountRow, AttemptRow, LoginRow
from retinode.store.database import Store
from retinode.store.tables import now

MOST_ATTEMPTS = 5
LOCK_MINUTES = 15
LONGEST_SESSION = timedelta(hours=12)
_TOUCH_AFTER = timedelta(seconds=10)  # so that a page and its pictures need one write
WRONG = "The name or the password is wrong."
LOCKED = f"Too many failed attempts. Wait {LOCK_MINUTES} minutes, or ask an admin for a new password."


def new_token() -> str:
    return secrets.token_urlsafe(32)


def check_password(store: Store, name: str, password: str, source: str) -> AccountRow:
    """A name that does not exist fails, and locks, exactly as one that does."""
    name = canonical(name)
    # Counted before it is checked, so that guesses in parallel cannot pass the limit.
    attempt = AttemptRow(name_hash=digest(name), at=now())
    with store.writing() as session:
        session.execute(delete(AttemptRow).where(AttemptRow.at < now() - timedelta(minutes=LOCK_MINUTES)))
        session.add(attempt)
    with store.reading() as session:
        attempts = session.scalar(select(func.count()).where(AttemptRow.name_hash == attempt.name_hash))
        account = session.scalar(select(AccountRow).filter_by(name=name))
    is_locked = (attempts or 0) > MOST_ATTEMPTS
    is_right = not is_locked and is_password_of(account, password)
    with store.writing() as session:
        if account and is_right:
            session.execute(delete(AttemptRow).filter_by(name_hash=attempt.name_hash))
            return account
        if is_locked:  # or trying would prolong it
            session.execute(delete(AttemptRow).filter_by(id=attempt.id))
        # An unknown name may be a password, typed in the wrong box.
        actor = Actor(account.name if account else "unknown name", source)
        session.add(audit.entry(actor, "locked out" if is_locked else "failed login"))
    raise RetinodeError(LOCKED if is_locked else WRONG)


def log_in(store: Store, name: str, password: str, source: str) -> str:
    """Returns the new session's token."""
    account, token = check_password(store, name, password, source), new_token()
    with store.writing() as session:
        unchanged = select(AccountRow).filter_by(id=account.id, password_hash=account.password_hash)
        if not session.scalar(unchanged.with_for_update()):
            raise RetinodeError(WRONG)
        session.execute(delete(LoginRow).where(LoginRow.started_at < now() - LONGEST_SESSION))
        session.add(
            LoginRow(account_id=account.id, token_hash=digest(token), started_at=now(), last_seen_at=now())
        )
        session.add(audit.entry(Actor(account.name, source), "logged in"))
    return token


def logged_in(store: Store, token: str, idle_minutes: int) -> Account | None:
    """Whose session this is, if it is still alive. Asking keeps it alive."""
    with store.reading() as session:
        login = session.scalar(
            select(LoginRow).where(
                LoginRow.token_hash == digest(token),
                LoginRow.last_seen_at > now() - timedelta(minutes=idle_minutes),
                LoginRow.started_at > now() - LONGEST_SESSION,
            )
        )
    if login is None:
        return None
    if login.last_seen_at < now() - _TOUCH_AFTER:
        with store.writing() as session:
            session.execute(update(LoginRow).filter_by(id=login.id).values(last_seen_at=now()))
    return Account.model_validate(login.account, from_attributes=True)


def log_out(store: Store, actor: Actor, token: str) -> None:
    with store.writing() as session:
        session.execute(delete(LoginRow).filter_by(token_hash=digest(token)))
        session.add(audit.entry(actor, "logged out"))
