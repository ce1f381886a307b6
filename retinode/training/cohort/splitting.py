"""Splitting patients so that no family is on two sides."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pydantic import Field

from retinode.training.cohort.listing import Role
from retinode.training.cohort.prepared import Cohort
from retinode.values import Value


class SplitRules(Value):
    """The defaults are the Eye2Gene paper's."""

    min_patients: int = Field(default=10, ge=1)  # a gene with fewer is left out
    min_test_patients: int = Field(default=3, ge=0)  # per class
    test: float = Field(default=0.15, ge=0, lt=0.5)
    validation: float = Field(default=0.185, gt=0, lt=0.5)
    seed: int = 0


def split_patients(
    cohort: Cohort, classes: Sequence[str], rules: SplitRules, seen: Mapping[str, Role]
) -> dict[str, Role]:
    """Keeps the sheet's split and the roles in `seen`, and draws the rest class by class."""
    family_of, strata = cohort.family_of, strata_of(cohort, classes)
    roles = _given_roles(cohort, seen)
    listed = {entry.source.role for entry in cohort.entries} - {None}
    if listed and Role.VALIDATION not in listed:  # so it is drawn from the training patients
        kept = {family_of[patient] for patient in seen}
        roles = {family: role for family, role in roles.items() if role is Role.TEST or family in kept}
    members: dict[str, Counter[str]] = defaultdict(Counter)
    for patient, stratum in strata.items():
        members[family_of[patient]][stratum] += 1
    for stratum, size in sorted(Counter(strata.values()).items(), key=lambda item: (item[1], item[0])):
        families = shuffled([family for family in members if members[family][stratum]], rules.seed)
        wanted = {
            Role.TEST: 0 if listed else max(rules.min_test_patients, round(rules.test * size)),
            Role.VALIDATION: max(1, round(rules.validation * size)),
        }
        for role, count in wanted.items():
            count -= sum(members[family][stratum] for family in families if roles.get(family) is role)
            free = [family for family in families if family not in roles]
            is_trained = any(roles.get(family) is Role.TRAIN for family in families)
            for family in free if is_trained else free[:-1]:
                if count > 0:
                    roles[family] = role
                    count -= members[family][stratum]
        roles = dict.fromkeys(families, Role.TRAIN) | roles
    return {patient: roles[family_of[patient]] for patient in strata}


def strata_of(cohort: Cohort, classes: Sequence[str]) -> dict[str, str]:
    """Each patient's class; where their scans differ, the last in order. Empty for one with none."""
    rank = {name: index for index, name in enumerate(classes)}
    entries = sorted(cohort.entries, key=lambda entry: rank.get(entry.label, -1))
    return {entry.patient: entry.label if entry.label in rank else "" for entry in entries}


def shuffled(names: Sequence[str], seed: int) -> list[str]:
    """An order in which a name keeps its place among the others when more are added."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())


def _given_roles(cohort: Cohort, seen: Mapping[str, Role]) -> dict[str, Role]:
    roles = {cohort.family_of[patient]: role for patient, role in seen.items()}
    first_rows: dict[str, int] = {}
    for source in {entry.patient: entry.source for entry in reversed(cohort.entries)}.values():
        family = cohort.family_of[source.patient]
        if source.role is None:
            continue
        if source.patient in seen:
            if (source.role is Role.TEST) != (seen[source.patient] is Role.TEST):
                problem = f"has the split {seen[source.patient]} in another of the bundle's tasks."
                cohort.sheet.complain(source.row, f"Patient {source.patient} {problem}")
        elif roles.setdefault(family, source.role) is not source.role:
            problem = (
                f"shares a family, a DICOM ID or an image with row {first_rows[family]}, in another split."
            )
            cohort.sheet.complain(source.row, f"Patient {source.patient} {problem}")
        first_rows.setdefault(family, source.row)
    cohort.sheet.check()
    return roles
