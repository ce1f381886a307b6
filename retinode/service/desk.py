"""An operator's actions, audited. The console and the commands both go through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from retinode.errors import RetinodeError
from retinode.service import actions, audit, confirmations, rejection
from retinode.service.audit import Actor
from retinode.service.grounds import Grounds
from retinode.settings.node import Settings, load_settings
from retinode.store.database import Store


@dataclass(frozen=True)
class Desk:
    """Each action returns a sentence on what it did."""

    store: Store
    settings: Settings
    actor: Actor

    @classmethod
    @contextmanager
    def at_terminal(
        cls, config: Path | None, name: str | None = None, *, create: bool = False
    ) -> Iterator[Self]:
        settings = load_settings(config)
        with Store.open(settings, create=create) as store:
            yield cls(store, settings, Actor.at_terminal(name))

    def release(self, study: str, revision: int) -> str:
        with self._audited("release", study, f"Revision {revision}."):
            destinations = actions.release(self.store, study, revision, self.actor.name)
        return f"Revision {revision} is queued for {', '.join(destinations)}."

    def reject(self, study: str, revision: int, grounds: Grounds) -> str:
        with self._audited("reject", study, f"Revision {revision}."):
            reached = rejection.reject(self.store, study, revision, self.actor.name, grounds)
        rest = f"It already went to {', '.join(reached)}: retract it to withdraw it there." if reached else ""
        return f"Revision {revision} is rejected. {rest}".rstrip()

    def resend(self, study: str, destination: str, revision: int | None) -> str:
        with self._audited("resend", study, self._naming(destination)):
            state, reason = actions.resend(self.store, self.settings, study, destination, revision)
        return f"Its delivery to {destination} is {state}. {reason}".rstrip()

    def settle(self, study: str, destination: str, *, is_done: bool) -> str:
        with self._audited("settle", study, self._naming(destination)):
            actions.settle(self.store, study, destination, self.actor.name, is_done=is_done)
        return f"It is recorded as done at {destination}." if is_done else f"It is queued for {destination}."

    def retract(self, study: str) -> str:
        with self._audited("retract", study):
            reached = actions.retract(self.store, study, self.actor.name)
        where = f"It is being withdrawn from {', '.join(reached)}" if reached else "No destination has it"
        return f"The study is retracted. {where}."

    def set_aside(self, study: str, keep_patient: str | None) -> str:
        with self._audited("set aside", study):
            aside, kept = actions.set_aside(self.store, study, keep_patient)
        return f"Images set aside: {aside}. Kept: {kept}. Sending an image again brings it back."

    def rerun(self, study: str) -> str:
        with self._audited("rerun", study):
            return f"Study {actions.rerun(self.store, study)} is queued."

    def rerun_held(self) -> str:
        queued = actions.rerun_held(self.store)
        with self.store.writing() as session:
            session.add_all(audit.entry(self.actor, "rerun", study_id) for study_id in queued)
        return "\n".join(f"Study {study_id} is queued." for study_id in queued) or "No study is held."

    def confirm(self, study: str, gene: str, revision: int | None = None) -> str:
        with self._audited("confirm", study):
            confirmations.confirm(self.store, study, gene, self.actor.name, revision)
        return f"{gene} is recorded as the confirmed result."

    def unconfirm(self, study: str) -> str:
        with self._audited("unconfirm", study):
            confirmations.unconfirm(self.store, study, self.actor.name)
        return "The confirmed result is removed."

    def cohort(self) -> confirmations.Cohort:
        cohort = confirmations.cohort(self.store)
        with self.store.writing() as session:
            session.add_all(audit.entry(self.actor, "export", study_id) for study_id in cohort.studies)
        return cohort

    def _naming(self, destination: str) -> str:
        """Only a configured name, since what was typed could be anything."""
        return f"Destination {destination}." if self.settings.destination(destination) else ""

    @contextmanager
    def _audited(self, action: str, study_name: str, detail: str = "") -> Iterator[None]:
        with self.store.reading() as session:
            study_id = actions.find_study(session, study_name).id
        try:
            yield
        except RetinodeError:
            audit.record(self.store, self.actor, f"{action} refused", study_id, detail)
            raise
        audit.record(self.store, self.actor, action, study_id, detail)
