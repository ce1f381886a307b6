"""Studies, their instances, revisions, deliveries and journals, what was asked of PACS, and upkeep."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _work() -> list[sa.Column[Any]]:
    return [
        *_required(sa.Text, "reason"),
        *_required(sa.Integer, "attempts", "interruptions"),
        *_optional(sa.Text, "job", "worker"),
        *_optional(sa.DateTime, "due_at", "scheduled_at"),
    ]


def _create(table: str, *items: Any, **options: Any) -> None:
    key = sa.PrimaryKeyConstraint("id", name=f"pk_{table}")
    op.create_table(table, *_required(sa.Integer, "id"), key, *items, **options)


def _parent(table: str, column: str, parent: str) -> sa.Column[int]:
    key = sa.ForeignKey(f"{parent}.id", name=f"fk_{table}_{column}", ondelete="CASCADE")
    return sa.Column(column, sa.Integer, key, nullable=False)


def _unique(table: str, *columns: str) -> sa.UniqueConstraint:
    return sa.UniqueConstraint(*columns, name="_".join(("uq", table, *columns)))


def upgrade() -> None:
    _create(
        "studies",
        *_required(
            sa.Text, "uid", "patient_issuer", "patient_id", "patient_name", "date", "accession_number"
        ),
        *_required(sa.String(32), "state", "origin"),
        *_required(sa.Boolean, "rerun_requested", "is_mixed"),
        *_required(sa.Integer, "sendings", "crashes"),
        *_optional(sa.Text, "retracted_from", "scored_job"),
        *_optional(sa.DateTime, "purged_through"),
        *_required(sa.DateTime, "first_received_at", "last_received_at"),
        *_work(),
        _unique("studies", "uid"),
        sqlite_autoincrement=True,
    )
    _create(
        "instances",
        _parent("instances", "study_id", "studies"),
        *_required(sa.Text, "sop_instance_uid", "sop_class_uid", "sha256", "path", "caller"),
        *_required(sa.String(32), "origin"),
        *_required(sa.Integer, "sending"),
        *_required(sa.BigInteger, "size"),
        *_required(sa.JSON, "route", "patient"),
        *_required(sa.DateTime, "received_at"),
        *_optional(sa.DateTime, "replaced_at"),
        _unique("instances", "study_id", "sop_instance_uid", "sha256"),
    )
    _create(
        "revisions",
        _parent("revisions", "study_id", "studies"),
        *_required(sa.Integer, "number"),
        *_required(sa.Text, "fingerprint", "bundle_hash", "folder"),
        *_required(sa.DateTime, "created_at"),
        *_optional(sa.Text, "reviewer"),
        *_optional(sa.DateTime, "released_at", "retracted_at"),
        _unique("revisions", "study_id", "number"),
    )
    _create(
        "deliveries",
        _parent("deliveries", "revision_id", "revisions"),
        *_required(sa.Text, "destination"),
        *_required(sa.String(32), "state"),
        *_required(sa.Boolean, "is_retraction", "may_have_arrived", "in_doubt", "is_unconfirmed"),
        *_optional(sa.DateTime, "sent_at"),
        *_work(),
        _unique("deliveries", "revision_id", "destination", "is_retraction"),
    )
    _create(
        "searches",
        _parent("searches", "study_id", "studies"),
        *_required(sa.Text, "question"),
        *_required(sa.JSON, "patient"),
        *_required(sa.DateTime, "started_at"),
        *_required(sa.Boolean, "is_complete"),
        *_work(),
        _unique("searches", "study_id"),
    )
    _create(
        "requests",
        *_required(sa.Text, "study_uid"),
        *_required(sa.String(32), "origin"),
        *_required(sa.JSON, "patient"),
        *_required(sa.DateTime, "asked_at"),
        *_required(sa.Boolean, "is_complete", "brought_stranger"),
    )
    _create(
        "results",
        _parent("results", "study_id", "studies"),
        *_required(sa.Text, "basis"),
        *_required(sa.JSON, "cells"),
    )
    _create(
        "journal",
        _parent("journal", "study_id", "studies"),
        *_required(sa.DateTime, "at"),
        *_required(sa.Text, "event", "detail"),
        *_optional(sa.Integer, "revision"),
        *_optional(sa.Text, "destination", "person"),
    )
    _create(
        "workers",
        *_required(sa.Text, "name", "host"),
        *_required(sa.BigInteger, "beats"),
        *_required(sa.DateTime, "seen_at"),
        _unique("workers", "name"),
    )
    _create("housekeeping", *_required(sa.DateTime, "began_at", "believed_at"))
    _create("tombstones", *_required(sa.Text, "key"))
    for table, *columns in [
        *((table, "worker") for table in ("studies", "deliveries", "searches")),
        ("tombstones", "key"),
        ("studies", "last_received_at"),
        ("studies", "state"),
        ("studies", "due_at"),
        ("studies", "patient_id", "patient_issuer"),
        ("deliveries", "state"),
        ("deliveries", "due_at"),
        ("searches", "due_at"),
        ("requests", "study_uid"),
        ("results", "study_id"),
        ("journal", "study_id"),
    ]:
        op.create_index("_".join(("ix", table, *columns)), table, columns)
