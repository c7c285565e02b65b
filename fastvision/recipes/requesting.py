"""A client of TF Serving."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastvision.datasets.originals import features_of, untransformed
from fastvision.datasets.tfrecord import IMAGE_KEY
from fastvision.frameworks import require
from fastvision.recipes.exporting import CLASS_ID, CLASS_NAME, INPUT

SERVER = "tensorflow_model_server"


class Report(NamedTuple):
    requests: int
    images: int
    accuracy: float
    images_per_second: float
    latency_ms: dict[int, float]  # by percentile


def send(
    dataset: Any, address: str, model_name: str, batch_size: int, threads: int, requests: int | None, timeout: float
) -> Report:
    """By default the dataset is sent once. With a number of requests, it starts again when it ends."""
    predict, stubs = (
        require(f"tensorflow_serving.apis.{name}") for name in ("predict_pb2", "prediction_service_pb2_grpc")
    )
    grpc, tf, source = require("grpc"), require("tensorflow"), untransformed(dataset)
    names = [os.fsencode(str(name)) for name in getattr(dataset, "classes", ())]
    total = requests * batch_size if requests else len(dataset)

    def ask(start: int) -> tuple[int, float]:
        samples = [source[index % len(source)] for index in range(start, min(start + batch_size, total))]
        request = predict.PredictRequest()
        request.model_spec.name = model_name
        request.inputs[INPUT].CopyFrom(
            tf.make_tensor_proto([features_of(sample, None, None)[IMAGE_KEY] for sample in samples])
        )
        began = time.perf_counter()
        outputs = stub.Predict(request, timeout).outputs
        seconds = time.perf_counter() - began
        # By name where there are names, as a folder that lacks a class numbers the others differently.
        answers = tf.make_ndarray(outputs[CLASS_NAME if names else CLASS_ID])
        truths = [names[label] if names else label for _, label in samples]
        return sum(answer == truth for answer, truth in zip(answers, truths, strict=True)), seconds

    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel, ThreadPoolExecutor(threads) as pool:
        stub = stubs.PredictionServiceStub(channel)
        try:
            grpc.channel_ready_future(channel).result(timeout)
            ask(0)  # a server's first answer is slow
            began = time.perf_counter()
            correct, latencies = zip(*pool.map(ask, range(0, total, batch_size)), strict=True)
        except grpc.FutureTimeoutError:
            raise ConnectionError(f"No server answered at {address} within {timeout:g} s") from None
        except grpc.RpcError as error:
            raise ConnectionError(
                f"The server at {address} answered {error.code().name}: {' '.join(error.details().split())}"
            ) from None
        seconds = time.perf_counter() - began
    percentiles = {share: 1000 * float(np.percentile(latencies, share)) for share in (50, 90, 99)}
    return Report(len(latencies), total, int(sum(correct)) / total, total / seconds, percentiles)


@contextmanager
def own_server(models: Path, model_name: str) -> Iterator[str]:
    """Yields its address, a private Unix socket: its TCP port would be open on every interface."""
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
