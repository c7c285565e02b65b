"""A stand-in for tensorflow_model_server, on its official stubs, that runs a real SavedModel."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self, models, name):
        self._model = tf.saved_model.load(max(Path(models).iterdir(), key=lambda path: int(path.name)))
        self._name = name

    def Predict(self, request, context):
        if request.model_spec.name != self._name:
            context.abort(grpc.StatusCode.NOT_FOUND, f"Servable not found for request: {request.model_spec.name}")
        inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
        outputs = self._model.signatures["serving_default"](**inputs)
        return predict_pb2.PredictResponse(
            outputs={name: tf.make_tensor_proto(outputs[name].numpy()) for name in outputs}
        )


def start(models, name, address):
    server = grpc.server(ThreadPoolExecutor(2))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(models, name), server)
    port = server.add_insecure_port(address)
    server.start()
    return server, port


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("port", "grpc_socket_path", "model_name", "model_base_path"):
        parser.add_argument(f"--{flag}", required=True)
    flags = parser.parse_args()
    start(flags.model_base_path, flags.model_name, f"unix:{flags.grpc_socket_path}")[0].wait_for_termination()
