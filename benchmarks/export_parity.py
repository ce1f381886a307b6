"""Do exported and imported networks give Keras's answers on real images?

    python -m benchmarks.export_parity [IMAGES, at least 8]

Reads kermany-oct and spectralis from the folder that SAMPLE_DATA names. Fails beyond 1e-4 in probability.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from pydicom import dcmread

from retinode.findings import Modality
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.preparation import resize
from retinode.inference.engine import Engine
from retinode.manifest import ImagePreparation
from retinode.training.export import TOLERANCE, export_image_classifier
from retinode.training.framework import keras
from retinode.training.importing import import_eye2gene
from retinode.training.networks import Classifier, backbone
from tests.support.eye2gene import disturb, library_network, preprocessed, save
from tests.support.outside import SAMPLE_DATA

BATCH = 8
PRETRAINED = "timm/tf_efficientnet_b0.ns_jft_in1k"


def real_images(count):
    """Two en-face images, and B-scans spread evenly over the classes."""
    names = ("ir30_localizer.dcm", "blue_reflectance_30.dcm")
    en_face = [dcmread(SAMPLE_DATA / "spectralis" / name).pixel_array for name in names]
    paths = sorted((SAMPLE_DATA / "kermany-oct" / "images").glob("*/*.jpeg"))
    chosen = np.linspace(0, len(paths) - 1, count - len(en_face), dtype=int)
    return en_face + [np.asarray(Image.open(paths[index]).convert("L")) for index in chosen]


def make_decisive(softmax, features):
    """Random weights give near-even probabilities, which any graph would match. Spread the logits by 3."""
    kernel, _ = softmax.get_weights()
    logits = np.asarray(features) @ kernel
    gain = 3 / logits.std(axis=0)
    softmax.set_weights([kernel * gain, -logits.mean(axis=0) * gain])


def imported(images):
    """Keras reads the library's own network through the Eye2Gene code's preprocessing."""
    network, colours = library_network(256, len(EYE2GENE_CLASSES)), preprocessed(images, 256)
    sample = colours[:: len(images) // BATCH]
    disturb(network, sample)
    make_decisive(network.layers[-1], keras.Model(network.input, network.layers[-1].input)(sample))
    with TemporaryDirectory() as scratch:
        path = save(network, Path(scratch, "network.h5"), EYE2GENE_CLASSES)
        bundle = import_eye2gene({Modality.OCT: [path]}, Path(scratch, "bundle"))
        genes = bundle.manifest.genes
        graph = bundle.read(genes.ensembles[Modality.OCT].graphs[0])
    return network, colours, graph, np.stack([resize(image, genes.preparation) for image in images])


def exported(images, name, size, weights=None):
    pixels = np.stack([resize(image, ImagePreparation(size=size)) for image in images]).astype(np.float32)
    sample, body = pixels[:: len(images) // BATCH], backbone(name, (size, size), weights)
    if not weights:
        disturb(body, sample, seed=1)
    softmax = keras.layers.Dense(len(EYE2GENE_CLASSES), activation="softmax")
    head = keras.Sequential([keras.Input(body.outputs[0].shape[1:]), softmax])
    make_decisive(softmax, body(sample)[0])
    network = Classifier(body, head, keras.Model(body.input, head(body.outputs[0])))
    return network.model, pixels, export_image_classifier(network, sample[:2]), pixels


def in_batches(predict, inputs):
    return np.concatenate([predict(inputs[first : first + BATCH]) for first in range(0, len(inputs), BATCH)])


def compare(label, model, inputs, graph, pixels):
    network = Engine().load(graph)
    expected = in_batches(model.predict_on_batch, inputs)
    served = in_batches(lambda batch: network(batch)["probabilities"][:, 0], pixels)
    error = np.abs(served - expected).max()
    print(
        f"{label}: largest difference {error:.1e}, "
        f"{np.sum(served.argmax(1) != expected.argmax(1))} top classes changed, "
        f"median top probability {np.median(expected.max(1)):.2f}",
        flush=True,
    )
    return error


def main():
    keras.utils.set_random_seed(0)
    images = real_images(int(sys.argv[1]) if sys.argv[1:] else 48)
    print(f"{len(images)} real images, {Engine().name}")
    errors = [
        compare("Imported CoAtNet0, 256 px", *imported(images)),
        compare("Exported CoAtNet0, 256 px", *exported(images, "coatnet0", 256)),
        compare("Exported EfficientNet-B0, 384 px", *exported(images, "efficientnet-b0", 384, PRETRAINED)),
    ]
    if not np.max(errors) <= TOLERANCE:
        sys.exit(f"A graph is more than {TOLERANCE} away from Keras.")


if __name__ == "__main__":
    main()
