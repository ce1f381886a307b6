"""The console's accounts. There is no default one."""

import hashlib
import re
from threading import BoundedSemaphore

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from retinode.errors import RetinodeError
from retinode.service import audit
from retinode.service.audit import Actor
from retinode.store.console_tables import Access, AccountRow, AttemptRow, LoginRow
from retinode.store.database import Store
from retinode.values import Value

PASSWORD_LENGTHS = range(12, 257)
_FEWEST_DISTINCT_CHARACTERS = 5

_hasher = PasswordHasher()
_hashing = BoundedSemaphore(2)  # each takes 64 MiB, and anyone can try to log in


class Account(Value):
    name: str
    role: Access


def canonical(name: str) -> str:
    return name.strip().casefold()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def list_accounts(store: Store) -> list[Account]:
    with store.reading() as session:
        rows = session.scalars(select(AccountRow).order_by(AccountRow.name))
        return [Account.model_validate(row, from_attributes=True) for row in rows]


def add(store: Store, actor: Actor, name: str, role: Access, password: str) -> None:
    name = canonical(name)
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise RetinodeError("An account's name is 1 to 64 letters, digits, '_', '-', '.' or '@'.")
    password_hash = _hashed(name, password)
    with store.writing() as session:
        if session.scalar(select(AccountRow).filter_by(name=name)):
            raise RetinodeError(f"There is already an account named {name}.")
        session.add(AccountRow(name=name, role=role, password_hash=password_hash))
        session.add(audit.entry(actor, "added account", detail=f"{name}, as {role}."))


def set_password(store: Store, actor: Actor, name: str, password: str) -> None:
    """Also ends the account's sessions and its lock-out."""
    password_hash = _hashed(canonical(name), password)
    with store.writing() as session:
        account = _find(session, name)
        account.password_hash = password_hash
        session.execute(delete(LoginRow).filter_by(account_id=account.id))
        session.execute(delete(AttemptRow).filter_by(name_hash=digest(account.name)))
        session.add(audit.entry(actor, "set password", detail=f"Of {account.name}."))


def set_role(store: Store, actor: Actor, name: str, role: Access) -> None:
    with store.writing() as session:
        account = _find(session, name)
        account.role = role
        session.add(audit.entry(actor, "set role", detail=f"{account.name}, to {role}."))


def remove(store: Store, actor: Actor, name: str) -> None:
    """Its sessions end with it. The journal and the audit trail keep its name."""
    with store.writing() as session:
        account = _find(session, name)
        session.delete(account)
        session.add(audit.entry(actor, "removed account", detail=f"{account.name}."))


def is_password_of(account: AccountRow | None, password: str) -> bool:
    """Takes as long without an account, so that timing does not tell which names exist."""
    with _hashing:
        if account is None:
            _hasher.hash(password)
            return False
        try:
            return _hasher.verify(account.password_hash, password)
        except VerificationError:
            return False


def _find(session: Session, name: str) -> AccountRow:
    if account := session.scalar(select(AccountRow).filter_by(name=canonical(name)).with_for_update()):
        return account
    raise RetinodeError("There is no such account.")


def _hashed(name: str, password: str) -> str:
    if len(password) not in PASSWORD_LENGTHS:
        raise RetinodeError(f"A password has {PASSWORD_LENGTHS[0]} to {PASSWORD_LENGTHS[-1]} characters.")
    if len(set(password)) < _FEWEST_DISTINCT_CHARACTERS or password.casefold() == name:
        raise RetinodeError("That password is too easy to guess. A few unrelated words make a good one.")
    with _hashing:
        return _hasher.hash(password)
