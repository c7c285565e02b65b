"""A client of TF Serving."""

import io
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from fastvision.datasets import read_layout, shown, untransformed
from fastvision.frameworks import require
from fastvision.image import orientation_of
from fastvision.recipes import data
from fastvision.recipes.config import Config
from fastvision.recipes.data import Subset
from fastvision.recipes.formats import SAVED_MODEL_FORMATS, format_of
from fastvision.recipes.inference import CLASS_ID, CLASS_NAME, INPUT
from fastvision.recipes.runs import Run
from fastvision.recipes.sources import open_sources

SERVER = "tensorflow_model_server"


@dataclass(frozen=True)
class Traffic:
    """Where requests go, and how many.

    Args:
        address: The server's, for gRPC.
        model_name: What the server calls the model.
        batch_size: Images in a request.
        threads: Requests under way at once.
        requests: How many to send, starting again where the images end. None sends each image once.
        timeout: Seconds, for connecting and for each request.
    """

    address: str
    model_name: str
    batch_size: int
    threads: int
    requests: int | None
    timeout: float


class Report(NamedTuple):
    """What the requests showed."""

    requests: int
    images: int
    converted: int  # images that were sent as PNG, as a SavedModel cannot decode their files
    accuracy: float | None  # None without labels
    images_per_second: float
    latency_ms: dict[int, float]  # by percentile


class _Reply(NamedTuple):
    converted: int
    correct: int
    seconds: float


def chosen_images(config: Config, run: Run | None, is_flat: bool) -> tuple[Subset, list[str] | None]:
    """The images to send, and their classes if they have labels.

    Args:
        config: Says where the data is. If that has a part for validation, only it is sent.
        run: If given, the images that this run validates on are sent.
        is_flat: Whether to send every image in the folder, without labels.
    """
    path = str(config.dataset_path)
    if config.dataset == "images":
        split = read_layout(path, "flat" if is_flat else "classes" if config.layout == "classes" else "auto").training
        if not split.has_labels:
            dataset = split.open()
            return Subset(dataset, np.arange(len(dataset)), f"all of {shown(path)}, which has no labels"), None
    if run:
        loaded = data.load(replace(run.config, dataset_path=path, training=False, validation=True), run)
        assert loaded.validation
        return loaded.validation, loaded.classes
    sources = open_sources(config)
    source = sources.validation or sources.training
    name = source.name
    if not sources.validation:
        name = f"all of {name}, with any images that the model was trained on (--run RUN leaves those out)"
    return Subset(source.dataset, np.arange(len(source.dataset)), name), sources.classes


def _file_for(image: Image.Image) -> tuple[bytes, bool]:
    """The bytes to send, and whether they stand in for a file that a SavedModel cannot decode."""
    file = getattr(image, "file", None)
    if file and format_of(file[0]) in SAVED_MODEL_FORMATS:
        return file[0], False
    content, tags = io.BytesIO(), Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation_of(image)
    image.save(content, "PNG", compress_level=1, exif=tags)
    return content.getvalue(), bool(file)


def send(images: Subset, classes: list[str] | None, traffic: Traffic) -> Report:
    """Sends images to a server, and scores its answers.

    Args:
        images: Their files are sent as they are stored.
        classes: The names of their labels, or None if they have none.
        traffic: Where to send them, and how.
    """
    messages = require("tensorflow_serving.apis.predict_pb2")
    services = require("tensorflow_serving.apis.prediction_service_pb2_grpc")
    grpc, tf = require("grpc"), require("tensorflow")
    dataset: Any = untransformed(images.dataset)
    dataset.target_transform = images.dataset.target_transform  # it numbers the classes of shards from 0
    total = traffic.requests * traffic.batch_size if traffic.requests else len(images)
    # By name where there are names, as a folder that lacks a class numbers the others differently.
    has_names = bool(getattr(dataset, "classes", None))
    names = list(map(os.fsencode, classes or ()))

    def ask(start: int) -> _Reply:
        positions = range(start, min(start + traffic.batch_size, total))
        samples = [dataset[int(images.indices[position % len(images)])] for position in positions]
        files, are_converted = zip(*(_file_for(image) for image, _ in samples), strict=True)
        request = messages.PredictRequest()
        request.model_spec.name = traffic.model_name
        request.inputs[INPUT].CopyFrom(tf.make_tensor_proto(list(files)))
        began = time.perf_counter()
        outputs = stub.Predict(request, traffic.timeout).outputs
        seconds = time.perf_counter() - began
        answers = tf.make_ndarray(outputs[CLASS_NAME if has_names else CLASS_ID]).tolist()
        truths = [names[label] if has_names and classes else label for _, label in samples]
        correct = sum(answer == truth for answer, truth in zip(answers, truths, strict=True))
        return _Reply(sum(are_converted), correct, seconds)

    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(traffic.address, options) as channel, ThreadPoolExecutor(traffic.threads) as pool:
        stub = services.PredictionServiceStub(channel)
        try:
            grpc.channel_ready_future(channel).result(traffic.timeout)
            ask(0)  # a server's first answer is slow
            began = time.perf_counter()
            replies = list(pool.map(ask, range(0, total, traffic.batch_size)))
        except grpc.FutureTimeoutError:
            raise ConnectionError(f"No server answered at {traffic.address} within {traffic.timeout:g} s") from None
        except grpc.RpcError as error:
            details = " ".join(error.details().split())
            raise ConnectionError(f"The server at {traffic.address} answered {error.code().name}: {details}") from None
        seconds = time.perf_counter() - began
    latencies = [reply.seconds for reply in replies]
    return Report(
        requests=len(replies),
        images=total,
        converted=sum(reply.converted for reply in replies),
        accuracy=sum(reply.correct for reply in replies) / total if classes else None,
        images_per_second=total / seconds,
        latency_ms={share: 1000 * float(np.percentile(latencies, share)) for share in (50, 90, 99)},
    )


@contextmanager
def own_server(models: Path, model_name: str) -> Iterator[str]:
    """Runs TF Serving for the block, and yields its address: a private socket, as a port would be on every interface.

    Args:
        models: A folder of numbered SavedModels.
        model_name: What the server is to call them.
    """
    if not shutil.which(SERVER):
        raise FileNotFoundError(f"{SERVER} is not on the PATH. Install TF Serving, or give a running one's --host.")
    if not any(models.glob("[0-9]*/saved_model.pb")):
        raise FileNotFoundError(
            f"{models} has no numbered folder with a SavedModel. Make one with `fastvision export`."
        )
    with tempfile.TemporaryDirectory(prefix="fastvision-") as temporary:
        path = Path(temporary, "socket")
        flags = {"port": 0, "grpc_socket_path": path, "model_name": model_name, "model_base_path": models.absolute()}
        with subprocess.Popen([SERVER, *(f"--{name}={value}" for name, value in flags.items())]) as server:
            try:
                while not path.exists():
                    if server.poll() is not None:
                        raise OSError(f"{SERVER} exited with status {server.returncode}")
                    time.sleep(0.1)
                yield f"unix:{path}"
            finally:
                server.kill()
