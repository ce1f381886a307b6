"""Peak resident memory for a cohort of DICOM phantoms, and for one ten times its size. For Linux.

python benchmarks/preparation_memory.py [--patients 100] [--only-preparation]
"""

import argparse
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom.uid import generate_uid

from retinode.findings import Modality, Task
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.sheets import write_csv
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.cohort.uses import CohortFile, for_training
from retinode.training.recipes import GeneRecipe, load_recipe
from retinode.training.train import train

GENES = ("ABCA4", "RHO", "USH2A")
MOST_GROWTH = 2
RECIPE = 'backbone = "tiny"\nepochs = 1\n[preparation]\nsize = 384\n'


def write_patients(folder: Path, count: int) -> list[tuple[str, str, str]]:
    """A FAF image each. Drawing is slow, so they are copies that differ in their IDs and first pixels."""
    drawn = [make_study(Phantom(0, gene), eyes=["R"], modalities=[Modality.FAF]) for gene in GENES]
    rows = []
    for number, (gene, study) in enumerate(islice(cycle(zip(GENES, drawn, strict=True)), count)):
        (image,) = study.values()
        image.PatientID = patient = f"P{number}"
        image.StudyInstanceUID, image.SOPInstanceUID = generate_uid(), generate_uid()
        image.PixelData = number.to_bytes(4) + image.PixelData[4:]
        save_study(study, folder / patient)
        rows.append((patient, patient, gene))
    return rows


def peak_megabytes() -> float:
    """`getrusage` would count the parent's memory too."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def prepare(cohort: Path, recipe: Path, work: Path) -> float:
    """Then reads every prepared image back, as an epoch does."""
    loaded = load_recipe(recipe, Task.GENES, GeneRecipe)
    data = for_training(CohortFile(cohort), Task.GENES, loaded.preparation, loaded.split, work / "none", work)
    examples = data.cohort.examples(Modality.FAF, data.classes)
    assert len(examples) == len(data.cohort.sheet.rows)
    for index in range(len(examples)):
        examples.pixels(index)
    return peak_megabytes()


def train_whole(cohort: Path, recipe: Path, work: Path) -> float:
    train(CohortFile(cohort), Task.GENES, recipe, work / cohort.stem)
    return peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=100)
    parser.add_argument("--only-preparation", action="store_true")
    options = parser.parse_args()
    sizes, growths = (options.patients, 10 * options.patients), []
    jobs = [("Preparation", prepare), ("All of training, with a tiny network", train_whole)]
    with TemporaryDirectory() as folder:
        work = Path(folder)
        os.environ[KEY_VARIABLE] = str(work / "cohort.key")
        (recipe := work / "recipe.toml").write_text(RECIPE)
        rows = write_patients(work, max(sizes))
        for title, job in jobs[:1] if options.only_preparation else jobs:
            peaks = []
            for size in sizes:
                write_csv(work / f"{size}.csv", ["path", "patient_id", "label"], rows[:size])
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    peaks.append(fresh.submit(job, work / f"{size}.csv", recipe, work).result())
            growths.append(peaks[1] / peaks[0])
            each = ", ".join(
                f"{peak:.0f} MB for {size} patients" for peak, size in zip(peaks, sizes, strict=True)
            )
            print(f"{title}: {each}; {growths[-1]:.2f} times", flush=True)
    sys.exit(max(growths) >= MOST_GROWTH)


if __name__ == "__main__":
    main()
