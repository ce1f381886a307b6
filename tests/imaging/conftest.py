import itertools

import pytest

from retinode.imaging.files import read_headers
from retinode.imaging.selection import select
from retinode.settings.selection import SelectionSettings
from tests.support.spectralis import real_study


@pytest.fixture
def study():
    return real_study()


@pytest.fixture
def selected(tmp_path):
    """Saves datasets as files, and selects from those."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def save_and_select(*datasets, **settings):
        folder = next(folders)
        folder.mkdir()
        for number, dataset in enumerate(datasets):
            dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
        files, unreadable = read_headers([folder])
        assert not unreadable
        return select(files, SelectionSettings(**settings))

    return save_and_select
