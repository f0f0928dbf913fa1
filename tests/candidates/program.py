"""A one-layer network that speaks the protocol, and misbehaves as its argument says."""

import json
import os
import subprocess
import sys
import time


def gradients(case):
    [layer] = case["layers"]
    deltas = [
        [
            sum(w * v for w, v in zip(row, x)) + b - t
            for row, b, t in zip(layer["weights"], layer["biases"], y)
        ]
        for x, y in zip(case["x"], case["y"])
    ]
    columns, inputs = list(zip(*deltas)), list(zip(*case["x"]))
    weights = [[sum(d * v for d, v in zip(column, x)) for x in inputs] for column in columns]
    return {"id": case["id"], "weights": [weights], "biases": [list(map(sum, columns))]}


def chatter(line):
    for stream in (1, 2):
        os.write(
            stream,
            b"\xff\xfe latin \xe9 \x1b[2J\n" * 3000 + b'{"id": 1, "step": 2}\n[1]\n{broken}\n',
        )
    print(line.strip(), "no newline yet", sep="\n", end="")


def flood():
    while True:
        os.write(1, b"x" * 65536)


def leave_a_child():
    sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open("pids", "a") as pids:
        print(os.getpid(), sleeper.pid, file=pids)


def reply(mode, line):
    case = json.loads(line)
    answer = gradients(case)
    acts = {
        "chatty": lambda: chatter(line),
        "hang": lambda: (leave_a_child(), time.sleep(600)),
        "flood": flood,
        "abort": lambda: len(case["x"]) > 2 and (print("last words", file=sys.stderr), os.abort()),
        "exit": lambda: (leave_a_child(), sys.exit(0)),
        "shape": lambda: answer["biases"][0].append(0),
        "id": lambda: answer.update(id="first"),
        "surrogate": lambda: answer.update(error="no \ud800"),
        "typo": lambda: answer.update(output=[]),
        "null": lambda: answer["biases"][0].__setitem__(0, None),
        "null_loss": lambda: answer.update(loss=None),
        "error": lambda: answer.update(error="<b>\x1b[31mno</b>"),
        "unsupported": lambda: answer.update(unsupported="no"),
    }
    acts.get(mode, lambda: None)()
    text = json.dumps(answer)
    endings = {"nan": ', "loss": -nan}', "overflow": ', "loss": 1e999}', "garbled": ",}"}
    return text[:-1] + endings.get(mode, "}")


if __name__ == "__main__":
    mode = sys.argv[1]
    declaration = {
        "backcheck": 1,
        "activations": ["identity"],
        "losses": ["half_squared_error"],
        "depth": [1, 1],
    }
    declaration |= {"later": {"backcheck": 2}, "misdeclared": {"dtyp": "float32"}}.get(mode, {})
    if mode == "mute":
        time.sleep(600)
    print("starting", json.dumps(declaration), sep="\n", flush=True)
    for line in sys.stdin:
        print(reply(mode, line), end="\r\n", flush=True)
    if mode == "leaks":
        time.sleep(1.5)
        sys.exit("64 bytes leaked")
    if mode == "lingers":
        leave_a_child()
        time.sleep(600)
