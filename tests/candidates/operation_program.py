"""Speaks the protocol for a built-in operation. Arguments: the declaration, and perhaps a fault."""

import json
import sys

import numpy as np

from candidates.kernels import by_hand


def unpacked(value):
    if isinstance(value, list):
        return list(map(unpacked, value))
    return np.array(value["data"]).reshape(value["shape"])


def packed(value):
    if isinstance(value, list):
        return list(map(packed, value))
    return {"shape": list(np.shape(value)), "data": np.ravel(value).tolist()}


def reply(request, fault=None):
    inputs = {name: unpacked(each) for name, each in request["inputs"].items()}
    passes = getattr(by_hand, request["operation"])
    own = None if fault == "assigns" else fault
    outputs, found = passes(own, unpacked(request["upstream"]), **inputs, **request["settings"])
    if fault != "assigns":
        found |= {k: found[k] + unpacked(each) for k, each in request.get("buffers", {}).items()}
    gradients = {name: packed(each) for name, each in found.items() if name in inputs}
    return {"id": request["id"], "outputs": packed(outputs), "gradients": gradients}


if __name__ == "__main__":
    print(sys.argv[1], flush=True)
    for line in sys.stdin:
        print(json.dumps(reply(json.loads(line), *sys.argv[2:])), flush=True)
