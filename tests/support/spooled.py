"""What a listener has kept, and what it is still receiving."""

from sqlalchemy import select

from retinode.store.tables import InstanceRow


def stored(listener, image):
    with listener.store.reading() as session:
        paths = session.scalars(select(InstanceRow.path).filter_by(sop_instance_uid=image.SOPInstanceUID))
        return [listener.store.spool.root / path for path in paths]


def incoming(listener):
    return list(listener.store.spool.incoming.iterdir())
