"""Operations through each interface, beside the peers, on one thread.

python benchmarks/operations_speed.py [small] [checks] [large] [interfaces] [scaling]
"""

import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from tables import HERE, table  # first, since it sets the number of threads

# isort: split
import torch
import torch.nn.functional as F
from timing import check, command, growth, medians, run_in_scratch, shown, timed

import backcheck
from candidates.kernels import sound
from support import checked


def fused_layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def fused_rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def fused_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def attention(q, k, v):
    return sound.attention(q, k, v, True)


def detached_rms_norm(x, weight):
    return x * torch.rsqrt(x.detach().pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def leaves(shapes):
    return tuple(torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)


def small():
    subjects = {
        "layer norm, 8 × 33": (fused_layer_norm, sound.layer_norm, [(8, 33), 33, 33]),
        "attention, 1 × 2 × 9 × 16": (fused_attention, attention, [(1, 2, 9, 16)] * 3),
    }
    rows = []
    cases = 100
    for name, (fused, plain, shapes) in subjects.items():
        inputs = leaves(shapes)
        run, slow, fast = medians(
            partial(check, backcheck.kernel(fused, plain, inputs=inputs), cases=cases),
            partial(torch.autograd.gradcheck, fused, inputs),
            partial(torch.autograd.gradcheck, fused, inputs, fast_mode=True),
        )
        ours = run / cases
        rows.append([name, shown(ours), *(f"{shown(t)}, {t / ours:.2g}x" for t in (slow, fast))])
    table("A small case", ["case", "backcheck", "gradcheck", "its fast mode"], rows)


def checks():
    def default(name):
        return str(checked(sound.make(name, "float32"), seed=1))

    names = ("fused layer norm", "flash-style attention", "a transformer block", "JAX layer norm")
    rows = [[name, shown(*medians(partial(default, name), rounds=3))] for name in names]
    table("A default check with its report, imports aside", ["kernel", "time"], rows)


def rms_at(n, d, function=fused_rms_norm):
    keys = {"inputs": {"x": "n d", "weight": "d"}, "axes": {"n": n, "d": d}}
    return backcheck.kernel(function, sound.rms_norm, dtype="float32", **keys)


def attention_at(b, h, t, d):
    keys = {"inputs": dict.fromkeys("qkv", "b h t d"), "axes": {"b": b, "h": h, "t": t, "d": d}}
    return backcheck.kernel(fused_attention, attention, dtype="float32", **keys)


LARGE = {
    "RMS norm, 4,096 × 4,096": (sound.rms_norm, [(4096, 4096), 4096], partial(rms_at, 4096, 4096)),
    "attention, 1 × 8 × 1,024 × 64": (
        attention,
        [(1, 8, 1024, 64)] * 3,
        partial(attention_at, 1, 8, 1024, 64),
    ),
}


def _autograd(plain, shapes):
    inputs = leaves(shapes)
    output = plain(*inputs)
    torch.autograd.grad(output, inputs, torch.randn_like(output))


def _peak():
    """In GB, on Linux. The peak in getrusage would be inherited from the parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def _time_and_peak(name, ours):
    """In a process of its own, whose peak then grows by this work alone."""
    plain, shapes, make = LARGE[name]
    check(rms_at(2, 2), cases=1)  # for the imports
    before = _peak()
    seconds = timed(partial(check, make(), cases=1) if ours else partial(_autograd, plain, shapes))
    return seconds, _peak() - before


def large():
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in LARGE:
            ours, peer = pool.map(_time_and_peak, [name] * 2, [True, False])
            cells = [f"{shown(seconds)}, {peak:.2g} GB" for seconds, peak in (ours, peer)]
            rows.append([name, *cells, *(f"{a / b:.1f}x" for a, b in zip(ours, peer))])
    table("One large case", ["case", "backcheck", "float64 autograd", "time", "memory"], rows)
    seconds = timed(lambda: str(checked(rms_at(4096, 4096, detached_rms_norm))))
    print(f"\nA faulty RMS norm at 4,096 × 4,096, found, shrunk and reported: {shown(seconds)}")


def interfaces():
    examples = HERE.parent / "examples"
    command("backcheck init python --operation layer_norm")()
    command("backcheck init js --operation layer_norm")()
    command(f"backcheck check {examples}/rms_norm.py:faulty", 1)()
    [saved] = Path(".backcheck").rglob("*.json")
    lines = {
        "check, NumPy": "check adapter.py",
        "check, C through ctypes": f"check {examples}/c_layers.py:layer_norm",
        "check, a program in JavaScript": "check -- node adapter.js",
        "check, a PyTorch kernel": f"check {examples}/rms_norm.py:right",
        "check, failing and shrinking": f"check {examples}/rms_norm.py:faulty --no-corpus",
        "export": "export adapter.py -o suite.jsonl",
        "record": "record adapter.py -o baseline.jsonl",
        "explain, one case": f"explain {saved}",
    }
    works = [command(f"backcheck {line}", int(":faulty" in line)) for line in lines.values()]
    rows = zip(lines, map(shown, medians(*works, rounds=3)))
    table("A norm, from a cold start", ["command", "time"], rows)


def scaling():
    norm = sound.make("fused RMS norm", "float32")
    pairs = {
        "0.4 to 4 million entries, 3 cases": [
            partial(check, rms_at(n, 1000), cases=3) for n in (400, 4000)
        ],
        "200 to 2,000 cases": [partial(check, norm, cases=n) for n in (200, 2000)],
    }
    growth("Ten times the work, on an RMS norm", pairs, rounds=1)


if __name__ == "__main__":
    run_in_scratch([small, checks, large, interfaces, scaling], __doc__)
